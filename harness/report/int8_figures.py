"""The figures that explain an INT8 trial."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.ticker import MaxNLocator

from harness.passes.int8.record import FROM_FILE, Quantisation
from harness.passes.precisions import EMULATED_ON_CPU, QUANTISED
from harness.report.style import COLOURS, GREY, Panel, Target, column, plain_logarithms
from harness.results.rows import with_distinct_names
from harness.results.task_aps import with_own_ap

Accounts = dict[str, Quantisation]
"""By the title of their panel."""
_HEIGHT = 1.5
"""Four methods fit a page."""
_Series = tuple[list[tuple[float, float]], dict[str, Any]]
_RUNS = {True: ("Runs in INT8", COLOURS[0]), False: ("Kept in FP16", COLOURS[1])}
_METHOD_MARKERS = {
    "entropy": "^",
    "percentile": "D",
    "minmax": "v",
    "mse": "s",
    "tensorrt": "X",
    FROM_FILE: "P",
}
_PEAK: dict[str, Any] = {"marker": "o", "color": "#999999", "markersize": 2, "linestyle": "none"}
_LIMIT: dict[str, Any] = {"marker": "_", "color": COLOURS[0], "markersize": 4, "linestyle": "none"}


def _by_layer(axes: Axes, label: str) -> None:
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axes.set(xlabel="Layer, in order", ylabel=label)


def error_by_layer(accounts: Accounts, *, ax: Target = None, columns: int = 1) -> Figure | None:
    def draw(account: Quantisation, axes: Axes) -> None:
        total = sum(layer.error or 0 for layer in account.layers)
        shares = [100 * (layer.error or 0) / total for layer in account.layers]
        axes.bar(range(len(shares)), shares, color=[_RUNS[layer.int8][1] for layer in account.layers])
        _by_layer(axes, "Share of the error (%)")

    def panel(title: str, account: Quantisation) -> Panel:
        worst = max(account.layers, key=lambda layer: layer.error or 0).name
        used = {layer.int8 for layer in account.layers}
        legend = [(name, Patch(color=colour)) for int8, (name, colour) in _RUNS.items() if int8 in used]
        return Panel(f"{title}. Worst: {worst}", partial(draw, account), legend, _HEIGHT)

    return column(
        (panel(title, x) for title, x in accounts.items() if any(layer.error for layer in x.layers)),
        ax,
        columns,
    )


def calibration_ranges(accounts: Accounts, *, ax: Target = None, columns: int = 1) -> Figure | None:
    def draw(account: Quantisation, axes: Axes) -> None:
        axes.plot(np.array([layer.peak for layer in account.layers], float), **_PEAK)
        axes.plot(np.array([layer.limit for layer in account.layers], float), **_LIMIT)
        axes.set_yscale("log")
        low, high = axes.get_ylim()
        axes.set_ylim(low / 2, high * 2)
        plain_logarithms(axes.yaxis)
        _by_layer(axes, "Magnitude of its input")

    legend = [("Largest seen", Line2D([], [], **_PEAK)), ("INT8 range", Line2D([], [], **_LIMIT))]
    ranged = {title: item for title, item in accounts.items() if any(layer.limit for layer in item.layers)}
    return column(
        (
            Panel(title, partial(draw, x), legend if any(y.peak for y in x.layers) else legend[1:], _HEIGHT)
            for title, x in ranged.items()
        ),
        ax,
        columns,
    )


def accuracy_against_share(
    rows: pl.DataFrame, accounts: dict[str, Quantisation], *, ax: Target = None, columns: int = 1
) -> Figure | None:
    """Here `accounts` is by trial. Losses are from the same model and backend in FP32, or else in FP16."""

    def draw(series: list[_Series], title: str, axes: Axes) -> None:
        for points, style in series:
            axes.plot([100 * share for share, _ in points], [loss for _, loss in points], **style)
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.set(xlabel="Multiply-adds in INT8 (%)", ylabel=f"COCO {title} lost")
        axes.set_xlim(min(axes.get_xlim()[0], 65), 102)

    panels, quantised = [], pl.col("precision").is_in(QUANTISED)
    rows = with_own_ap(with_distinct_names(rows.filter(status="ok"), methods=False))
    for group in rows.partition_by("model", "backend", maintain_order=True):
        floats = group.filter(~quantised).drop_nulls("ap").sort(pl.col("precision").is_in(EMULATED_ON_CPU))
        series: list[_Series] = []
        for row in (
            group.filter(quantised).unique("calibration", keep="first", maintain_order=True).to_dicts()
        ):
            method = row["calibration"]
            style: dict[str, Any] = {
                "color": COLOURS[list(_METHOD_MARKERS).index(method)],
                "marker": _METHOD_MARKERS[method],
            }
            if (account := accounts.get(row["trial"])) and account.steps:
                points = [(step.int8_mac_share, step.estimated_loss) for step in account.steps]
                series.append(
                    (
                        points,
                        style
                        | {"ls": ":", "lw": 1, "ms": 4, "fillstyle": "none", "label": f"{method}, estimated"},
                    )
                )
            if len(floats) and None not in (row["ap"], row["int8_mac_share"]):
                points = [(row["int8_mac_share"], floats["own_ap"][0] - row["own_ap"])]
                series.append((points, style | {"ls": "none", "ms": 5, "label": f"{method}, measured"}))
        if series:
            legend = [(style["label"], Line2D([], [], **style)) for _, style in series]
            panels.append(
                Panel(
                    f"{group['model'][0]}, {group['backend'][0]}",
                    partial(draw, series, group["ap_title"][0]),
                    legend,
                )
            )
    return column(panels, ax, columns)
