"""The figures that explain an INT8 trial."""

from typing import Any

import matplotlib
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness.report.figures import COLOURS, STYLE
from harness.results.quantisation import Quantisation
from harness.results.rows import with_distinct_names

Accounts = dict[str, Quantisation]
"""By the title of their panel."""
_INT8, _FP16 = COLOURS[:2]
_METHOD_MARKERS = {"entropy": "^", "percentile": "D", "minmax": "v", "mse": "s", "tensorrt": "X"}


def _panels(titles: list[str], height: float = 2.1) -> tuple[Figure, list[Axes]]:
    figure = Figure((7, height * len(titles) + 0.3), layout="constrained")
    panels = [
        figure.add_subplot(len(titles), 1, index + 1, title=title) for index, title in enumerate(titles)
    ]
    return figure, panels


def _legend(figure: Figure, panels: list[Axes]) -> Figure:
    entries = {
        label: item for axes in panels for item, label in zip(*axes.get_legend_handles_labels(), strict=True)
    }
    figure.legend(entries.values(), entries.keys(), loc="outside lower center", ncols=4)
    return figure


@matplotlib.rc_context(STYLE)
def error_by_layer(accounts: Accounts) -> Figure | None:
    ranked = {title: item for title, item in accounts.items() if any(layer.error for layer in item.layers)}
    if not ranked:
        return None
    figure, panels = _panels(list(ranked))
    for axes, account in zip(panels, ranked.values(), strict=True):
        total = sum(layer.error or 0 for layer in account.layers)
        shares = [100 * (layer.error or 0) / total for layer in account.layers]
        for int8, label, colour in ((True, "Runs in INT8", _INT8), (False, "Kept in FP16", _FP16)):
            places = [index for index, layer in enumerate(account.layers) if layer.int8 == int8]
            if places:
                axes.bar(places, [shares[index] for index in places], color=colour, label=label)
        worst = shares.index(max(shares))
        side = "left" if 2 * worst < len(shares) else "right"
        axes.text(worst, shares[worst], account.layers[worst].name, ha=side, va="bottom", fontsize=8)
        axes.set(xlabel="Layer, in order", ylabel="Share of the error (%)", ylim=(0, 1.15 * max(shares)))
    return _legend(figure, panels)


@matplotlib.rc_context(STYLE)
def calibration_ranges(accounts: Accounts) -> Figure | None:
    if not accounts:
        return None
    figure, panels = _panels(list(accounts))
    for axes, account in zip(panels, accounts.values(), strict=True):
        peaks, limits = (
            zip(*((layer.peak, layer.limit) for layer in account.layers), strict=True)
            if account.layers
            else ((), ())
        )
        axes.plot(peaks, "o", color="#999999", markersize=3, label="Largest seen")
        axes.plot(limits, "_", color=_INT8, markersize=6, label="INT8 range")
        axes.set(xlabel="Layer, in order", ylabel="Magnitude of its input", yscale="log")
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")
    return _legend(figure, panels)


@matplotlib.rc_context(STYLE)
def accuracy_against_share(rows: pl.DataFrame, accounts: dict[str, Quantisation]) -> Figure | None:
    """Here `accounts` is by trial. Losses are from the same model and backend in FP32, or else in FP16."""
    rows = with_distinct_names(rows.filter(pl.col("status") == "ok"), methods=False)
    groups = [
        x for x in rows.partition_by("model", "backend", maintain_order=True) if "int8" in x["precision"]
    ]
    if not groups:
        return None
    figure, panels = _panels([f"{group['model'][0]}, {group['backend'][0]}" for group in groups], 2.4)
    for axes, group in zip(panels, groups, strict=True):
        floats = (
            group.filter(pl.col("precision") != "int8").drop_nulls("ap").sort(pl.col("precision") == "fp16")
        )
        for row in (
            group.filter(precision="int8").unique("calibration", maintain_order=True).iter_rows(named=True)
        ):
            method = row["calibration"]
            look: dict[str, Any] = {
                "color": COLOURS[list(_METHOD_MARKERS).index(method)],
                "marker": _METHOD_MARKERS[method],
            }
            if (account := accounts.get(row["trial"])) and account.steps:
                points = [(100 * step.int8_mac_share, step.estimated_loss) for step in account.steps]
                axes.plot(
                    *zip(*points, strict=True), ":", **look, fillstyle="none", label=f"{method}, estimated"
                )
            if len(floats) and None not in (row["ap"], row["int8_mac_share"]):
                measured = 100 * row["int8_mac_share"], floats["ap"][0] - row["ap"]
                axes.plot(*measured, linestyle="none", markersize=8, **look, label=f"{method}, measured")
        axes.axhline(0, color="#555555", linewidth=0.8)
        axes.set(xlabel="Multiply-adds in INT8 (%)", ylabel="AP lost")
        axes.set_xlim(min(axes.get_xlim()[0], 65), 101)
    return _legend(figure, panels)
