"""The figures that compare trials: by latency, batch size, precision and profile."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator, NullLocator

from harness.report.looks import Looks, by_machine, finished, labels, panels_of, titled
from harness.report.style import COLOURS as COLOURS
from harness.report.style import GREY, Panel, column, row_panel, scale_to
from harness.report.style import STYLE as STYLE
from harness.report.style import save_figure as save_figure

_FRONT: dict[str, Any] = {"color": "#AAAAAA", "linewidth": 1}
LATENCY = "Median latency (ms a batch)"


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the (latency, AP) points that no other point beats on one without losing on the other."""
    front: list[tuple[float, float]] = []
    for latency, ap in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or ap > front[-1][1]:
            front.append((latency, ap))
    return front


def _points(axes: Axes, looks: Looks, rows: pl.DataFrame, x: Sequence[str], y: Sequence[str]) -> None:
    """`x` and `y` name a value and the two ends of its interval."""
    for row in rows.iter_rows(named=True):
        bar: dict[str, Any] = {"color": looks.colour(row["model"]), "linewidth": 0.7, "alpha": 0.5}
        if row[x[1]] is not None:
            axes.hlines(row[y[0]], row[x[1]], row[x[2]], **bar)
        if row[y[1]] is not None:
            axes.vlines(row[x[0]], row[y[1]], row[y[2]], **bar)
        axes.plot(row[x[0]], row[y[0]], **looks.of(row))


def _extent(rows: pl.DataFrame, names: Sequence[str], least: float, *more: float) -> tuple[float, float]:
    """Without a `least` margin, an axis would make rounding look like a gap."""
    values = [*more, *(value for name in names for value in rows[name].drop_nulls())]
    margin = max(least, 0.08 * (max(values) - min(values)))
    return min(values) - margin, max(values) + margin


def accuracy_against_latency(rows: pl.DataFrame) -> Figure | None:
    """One panel for each batch size and data set, since their latencies and APs do not compete."""
    x, y = ("latency_p50_ms", "latency_low_ms", "latency_high_ms"), ("ap", "ap_low", "ap_high")

    def draw(looks: Looks, part: pl.DataFrame, group: pl.DataFrame, axes: Axes) -> None:
        scale_to(axes, "x", min(group[x[0]]), max(group[x[0]]))
        latencies, aps = zip(*pareto_front(group.select(x[0], "ap").rows()), strict=True)
        axes.step([*latencies, axes.get_xlim()[1]], [*aps, aps[-1]], where="post", **_FRONT)
        _points(axes, looks, part, x, y)
        axes.set(
            ylim=_extent(group, y, 0.01), xlabel=LATENCY, ylabel=f"COCO AP ({group['images'][0]} images)"
        )

    front = "Pareto front", Line2D([], [], **_FRONT)
    return column(
        Panel(title, partial(draw, looks, part, group), [*looks.legend(part), front], 2.1)
        for title, looks, part, group in panels_of(finished(rows).drop_nulls("ap"), "batch", "data")
    )


def _against_batch(rows: pl.DataFrame, name: str, label: str) -> Figure | None:
    def draw(looks: Looks, part: pl.DataFrame, axes: Axes) -> None:
        for line in part.partition_by("model", "precision", "variant", maintain_order=True):
            axes.plot(line["batch"], line[name], **looks.of(line.row(0, named=True), lines=True))
        axes.set_xscale("log", base=2)
        ticks, *others = sorted(set(part["batch"]))
        spaced, gap = [ticks], math.log(max(part["batch"]) / ticks) / 8
        for batch in others:
            spaced += [batch] if math.log(batch / spaced[-1]) >= gap else []
        axes.set_xticks(spaced, map(str, spaced))
        axes.xaxis.set_minor_locator(NullLocator())
        scale_to(axes, "y", min(part[name]), max(part[name]))
        axes.set(xlabel="Batch size (images)", ylabel=label)

    return column(
        Panel(title, partial(draw, looks, part), looks.legend(part, lines=True), 2.1)
        for title, looks, part, _ in panels_of(finished(rows))
    )


def throughput_against_batch(rows: pl.DataFrame) -> Figure | None:
    return _against_batch(rows, "throughput", "Throughput (images/s)")


def latency_against_batch(rows: pl.DataFrame) -> Figure | None:
    return _against_batch(rows, "latency_p50_ms", LATENCY)


def speedup_against_loss(changes: pl.DataFrame) -> Figure | None:
    """Take `breakdowns.precision_changes`."""
    x, y = ("speedup", "speedup_low", "speedup_high"), ("ap_lost", "ap_lost_low", "ap_lost_high")

    def draw(looks: Looks, part: pl.DataFrame, axes: Axes) -> None:
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.axvline(1, color=GREY, linewidth=0.6)
        _points(axes, looks, part, x, y)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        emulated = ", emulated" if part["timer"][0] == "wall_clock" else ""
        axes.set(xlim=_extent(part, x, 0.1, 1), ylim=_extent(part, y, 0.002, 0))
        axes.set(xlabel=f"Speed-up (times{emulated})", ylabel=f"COCO AP lost ({part['images'][0]} images)")

    scored = finished(changes).drop_nulls("ap_lost")
    scored = scored.with_columns(reference="against " + pl.col("reference").str.to_uppercase())
    return column(
        Panel(title, partial(draw, looks, part), looks.legend(part), 2.1)
        for title, looks, part, _ in panels_of(scored, "batch", "reference", "data")
    )


def profile_costs(changes: pl.DataFrame) -> Figure | None:
    """Take `breakdowns.profile_changes`."""

    def draw(group: pl.DataFrame, axes: Axes) -> None:
        cost, high, low = (
            100 / group[name].to_numpy() - 100 for name in ("speedup", "speedup_low", "speedup_high")
        )
        axes.barh(range(len(group)), cost, 0.6, color=COLOURS[0])
        axes.hlines(range(len(group)), low, high, color="black", linewidth=0.8)
        axes.axvline(0, color=GREY, linewidth=0.6)
        left, right = axes.get_xlim()
        axes.set(xlim=(min(left, -1), max(right, 5)), xlabel="Latency over static (%)")

    return column(
        row_panel(
            ". ".join([titled(title, group), *group["note"].drop_nulls().unique()]),
            labels(group, "model", "precision", "backend", "batch", "plugins"),
            partial(draw, group),
        )
        for title, group in by_machine(finished(changes), "profile")
    )
