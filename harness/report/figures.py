"""The comparison figures. Colour is the model, shape the precision, and fill or dashes the profile."""

import math
from collections.abc import Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

import matplotlib
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from harness.results.rows import with_distinct_names

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31")
_MARKERS = {"fp32": "o", "tf32": "D", "fp16": "s", "int8": "^"}
_FILLS = ("full", "none", "left", "bottom", "right", "top")
_DASHES = ("-", "--", ":", "-.")
_GREY = "#555555"
STYLE: dict[Any, Any] = {
    "font.size": 9,
    "axes.titlesize": 9,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#E5E5E5",
    "legend.frameon": False,
    "pdf.fonttype": 42,
    "text.parse_math": False,  # Users' names may hold dollar signs.
}


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the (latency, AP) points that no other point beats on one without losing on the other."""
    front: list[tuple[float, float]] = []
    for latency, ap in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or ap > front[-1][1]:
            front.append((latency, ap))
    return front


class _Looks:
    """Gives each trial the same look in every figure."""

    def __init__(self, rows: pl.DataFrame) -> None:
        models, profiles = (rows[name].unique(maintain_order=True).to_list() for name in ("model", "profile"))
        spread = [matplotlib.colormaps["turbo"](index / len(models)) for index in range(len(models))]
        self._colours: dict[str, Any] = dict(
            zip(models, COLOURS if len(models) <= len(COLOURS) else spread, strict=False)
        )
        self._profiles = dict(zip(profiles, zip(cycle(_FILLS), cycle(_DASHES)), strict=False))

    def of(self, row: dict[str, Any], lines: bool) -> dict[str, Any]:
        return self._look(self._colours[row["model"]], row["precision"], row["profile"], lines)

    def _look(self, colour: Any, precision: str, profile: str, lines: bool) -> dict[str, Any]:
        fill, dashes = self._profiles[profile]
        size = 5 if fill == "full" else 9  # A ring stays visible around a full marker in the same place.
        look = {"color": colour, "marker": _MARKERS[precision], "markersize": size, "fillstyle": fill}
        return {**look, "linestyle": dashes if lines else "none", "linewidth": 1.2}

    def legend(self, figure: Figure, rows: pl.DataFrame, lines: bool, *extra: Line2D) -> None:
        models, precisions, profiles = (
            rows[name].unique(maintain_order=True) for name in ("model", "precision", "profile")
        )
        plain = next(iter(self._profiles))
        entries = [(name, Line2D([], [], color=self._colours[name], linewidth=5)) for name in models]
        entries += [
            (name.upper(), Line2D([], [], **self._look(_GREY, name, plain, False))) for name in precisions
        ]
        entries += [
            (f"profile {name}", Line2D([], [], **self._look(_GREY, precisions[0], name, lines)))
            for name in profiles
        ]
        entries += [(str(line.get_label()), line) for line in extra]
        labels, handles = zip(*entries, strict=True)
        figure.set_figheight(max(figure.get_figheight(), 0.2 * len(entries) + 0.4))
        figure.set_figwidth(figure.get_figwidth() + 0.7 + 0.07 * max(map(len, labels)))
        figure.legend(handles, labels, loc="outside right center", handlelength=2.4)


def _panels(rows: pl.DataFrame, *keys: str) -> tuple[Figure, list[tuple[Axes, pl.DataFrame]]]:
    """Make a panel for each value of the keys. Backends never share one, as their clocks differ."""
    groups = rows.sort("backend", "batch", maintain_order=True).partition_by(
        "backend", *keys, maintain_order=True
    )
    columns = min(len(groups), 3)
    lines = math.ceil(len(groups) / columns)
    figure = Figure((max(4.2, 3.1 * columns), 3.1 * lines), layout="constrained")
    panels = [(figure.add_subplot(lines, columns, index + 1), group) for index, group in enumerate(groups)]
    for axes, group in panels:
        first = group.row(0, named=True)
        kind = " (CPU)" if first["timer"] == "wall_clock" else ""
        axes.set_title(
            f"{first['device']}{kind}\n"
            + ", ".join([first["backend"], *(f"{key} {first[key]}" for key in keys)])
        )
    return figure, panels


@matplotlib.rc_context(STYLE)
def accuracy_against_latency(rows: pl.DataFrame) -> Figure | None:
    """One panel for each batch size, since latencies of different batches do not compete."""
    rows = with_distinct_names(rows)
    scored = rows.filter(pl.col("status") == "ok", pl.col("ap").is_not_null())
    if scored.is_empty():
        return None
    looks = _Looks(rows)
    figure, panels = _panels(scored, "batch")
    low, high = min(scored["ap"]), max(scored["ap"])
    margin = max(0.01, 0.15 * (high - low))  # Without a floor, the axis would make rounding look like a gap.
    for axes, group in panels:
        right = 1.15 * max(group["latency_p50_ms"])
        latencies, aps = zip(*pareto_front(group.select("latency_p50_ms", "ap").rows()), strict=True)
        (front,) = axes.step(
            [*latencies, right],
            [*aps, aps[-1]],
            where="post",
            color="#AAAAAA",
            linewidth=1,
            label="Pareto front",
        )
        for row in group.iter_rows(named=True):
            axes.plot(row["latency_p50_ms"], row["ap"], **looks.of(row, lines=False))
        axes.set(xlim=(0, right), ylim=(low - margin, high + margin), xlabel="Median latency (ms a batch)")
        axes.set_ylabel(f"COCO AP ({group['images'][0]} images)")
    looks.legend(figure, scored, False, front)
    return figure


@matplotlib.rc_context(STYLE)
def throughput_against_batch(rows: pl.DataFrame) -> Figure | None:
    rows = with_distinct_names(rows)
    timed = rows.filter(pl.col("status") == "ok")
    if timed.is_empty():
        return None
    looks = _Looks(rows)
    figure, panels = _panels(timed)
    for axes, group in panels:
        for line in group.partition_by("model", "precision", "profile", "plugins", maintain_order=True):
            axes.plot(line["batch"], line["throughput"], **looks.of(line.row(0, named=True), lines=True))
        batches = sorted(set(group["batch"]))
        axes.set_xscale("log", base=2)
        axes.set_xticks(batches, map(str, batches))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.set(
            xlabel="Batch size (images)",
            ylabel="Throughput (images/s)",
            ylim=(0, 1.08 * max(group["throughput"])),
        )
    looks.legend(figure, timed, True)
    return figure


@matplotlib.rc_context(STYLE)
def save_figure(figure: Figure, stem: Path) -> Path:
    """Write a PDF and a PNG, and return the PNG."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(stem.with_suffix(".pdf"), metadata={"CreationDate": None})
    figure.savefig(stem.with_suffix(".png"), dpi=200)
    return stem.with_suffix(".png")
