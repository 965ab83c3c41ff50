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

from harness.report.style import COLOURS, GREY, Panel, column, row_panels, scale_to
from harness.report.trial_styles import TrialStyles, by_machine, finished, labels, panels_of, titled
from harness.results.rows import EMULATED

_FRONT: dict[str, Any] = {"color": "#AAAAAA", "linewidth": 1}
_OTHERS: dict[str, Any] = {"color": "#BBBBBB", "marker": ".", "markersize": 3, "linestyle": "none"}
LATENCY = "Median latency (ms a batch)"


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the (latency, AP) points that no other point beats on one without losing on the other."""
    front: list[tuple[float, float]] = []
    for latency, ap in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or ap > front[-1][1]:
            front.append((latency, ap))
    return front


def _points(axes: Axes, styles: TrialStyles, rows: pl.DataFrame, x: Sequence[str], y: Sequence[str]) -> None:
    """`x` and `y` name a value and the two ends of its interval."""
    for row in rows.iter_rows(named=True):
        bar: dict[str, Any] = {"color": styles.colour(row["model"]), "linewidth": 0.7, "alpha": 0.5}
        if row[x[1]] is not None:
            axes.hlines(row[y[0]], row[x[1]], row[x[2]], **bar)
        if row[y[1]] is not None:
            axes.vlines(row[x[0]], row[y[1]], row[y[2]], **bar)
        axes.plot(row[x[0]], row[y[0]], **styles.of(row))


def _extent(rows: pl.DataFrame, names: Sequence[str], least: float, *more: float) -> tuple[float, float]:
    """Without a `least` margin, an axis would make rounding look like a gap."""
    values = [*more, *(value for name in names for value in rows[name].drop_nulls())]
    margin = max(least, 0.08 * (max(values) - min(values)))
    return min(values) - margin, max(values) + margin


def accuracy_against_latency(rows: pl.DataFrame) -> Figure | None:
    """One panel for each batch size, data set and task, since their latencies and APs do not compete."""
    x, y = ("latency_p50_ms", "latency_low_ms", "latency_high_ms"), ("own_ap", "own_ap_low", "own_ap_high")

    def draw(styles: TrialStyles, part: pl.DataFrame, group: pl.DataFrame, axes: Axes) -> None:
        scale_to(axes, "x", min(group[x[0]]), max(group[x[0]]))
        if points := _front_of(group):
            latencies, aps = zip(*points, strict=True)
            axes.step([*latencies, axes.get_xlim()[1]], [*aps, aps[-1]], where="post", **_FRONT)
        if _is_crowded(group):
            others = group.filter(~pl.col("model").is_in(part["model"].to_list()))
            axes.plot(others[x[0]], others[y[0]], **_OTHERS)
        _points(axes, styles, part, x, y)
        axes.set(
            ylim=_extent(group, y, 0.01),
            xlabel=LATENCY,
            ylabel=f"COCO {group['ap_title'][0]} ({group['images'][0]} images)",
        )

    scored, panels = finished(rows).drop_nulls("own_ap"), []
    models = scored["model"].unique(maintain_order=True).to_list()
    for title, group in by_machine(scored, "batch", "data", "ap_title"):
        more = [("Pareto front", Line2D([], [], **_FRONT))] if _front_of(group) else []
        named = _leading_models(group) if _is_crowded(group) else models
        if _is_crowded(group):
            more.append((f"{group['model'].n_unique() - len(named)} other models", Line2D([], [], **_OTHERS)))
        styles = TrialStyles(group.filter(pl.col("model").is_in(named)), named)
        panels += [
            Panel(title, partial(draw, styles, part, group), [*styles.legend(part), *more], 2.1)
            for part in styles.parts()
        ]
    return column(panels)


def _front_of(group: pl.DataFrame) -> list[tuple[float, float]]:
    return pareto_front(group.filter(~EMULATED).select("latency_p50_ms", "own_ap").rows())


def _is_crowded(group: pl.DataFrame) -> bool:
    """With so many models, a panel for each set of colours would hide which are the best."""
    return group["model"].n_unique() > 2 * len(COLOURS)


def _leading_models(group: pl.DataFrame) -> list[str]:
    """Return as many as there are colours: those on the Pareto front, then the most accurate."""
    front = set(_front_of(group))
    rows = group.select("latency_p50_ms", "own_ap", "model").rows()
    ranked = sorted(rows, key=lambda row: (row[:2] not in front, -row[1]))
    return list(dict.fromkeys(row[2] for row in ranked))[: len(COLOURS)]


def _against_batch(rows: pl.DataFrame, name: str, label: str) -> Figure | None:
    def draw(styles: TrialStyles, part: pl.DataFrame, axes: Axes) -> None:
        for line in part.partition_by("model", "precision", "variant", maintain_order=True):
            axes.plot(line["batch"], line[name], **styles.of(line.row(0, named=True), lines=True))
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
        Panel(title, partial(draw, styles, part), styles.legend(part, lines=True), 2.1)
        for title, styles, part, _ in panels_of(finished(rows))
    )


def throughput_against_batch(rows: pl.DataFrame) -> Figure | None:
    return _against_batch(rows, "throughput", "Throughput (images/s)")


def latency_against_batch(rows: pl.DataFrame) -> Figure | None:
    return _against_batch(rows, "latency_p50_ms", LATENCY)


def speedup_against_loss(changes: pl.DataFrame) -> Figure | None:
    """Take `breakdowns.precision_changes`."""
    x, y = ("speedup", "speedup_low", "speedup_high"), ("ap_lost", "ap_lost_low", "ap_lost_high")

    def draw(styles: TrialStyles, part: pl.DataFrame, axes: Axes) -> None:
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.axvline(1, color=GREY, linewidth=0.6)
        _points(axes, styles, part, x, y)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        emulated = ", emulated" if part["timer"][0] == "wall_clock" else ""
        axes.set(xlim=_extent(part, x, 0.1, 1), ylim=_extent(part, y, 0.002, 0))
        axes.set(
            xlabel=f"Speed-up (times{emulated})",
            ylabel=f"COCO {part['ap_title'][0]} lost ({part['images'][0]} images)",
        )

    scored = finished(changes).drop_nulls("ap_lost")
    scored = scored.with_columns(reference="against " + pl.col("reference").str.to_uppercase())
    return column(
        Panel(title, partial(draw, styles, part), styles.legend(part), 2.1)
        for title, styles, part, _ in panels_of(scored, "batch", "reference", "data", "ap_title")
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
        panel
        for title, group in by_machine(finished(changes), "profile")
        for panel in row_panels(
            ". ".join([titled(title, group), *group["note"].drop_nulls().unique()]),
            group,
            labels(group, "model", "precision", "backend", "batch", "plugins"),
            draw,
        )
    )
