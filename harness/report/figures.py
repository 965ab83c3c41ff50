"""The figures that compare trials: by batch size, precision and profile."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullLocator

from harness.report.main_figure import LATENCY, extent
from harness.report.style import COLOURS, GREY, Panel, Target, column, row_panels, scale_to
from harness.report.trial_styles import TrialStyles, by_machine, finished, labels, panels_of, titled


def _points(axes: Axes, styles: TrialStyles, rows: pl.DataFrame, x: Sequence[str], y: Sequence[str]) -> None:
    """`x` and `y` name a value and the two ends of its interval."""
    for row in rows.iter_rows(named=True):
        bar: dict[str, Any] = {"color": styles.colour(row["model"]), "linewidth": 0.7, "alpha": 0.5}
        if row[x[1]] is not None:
            axes.hlines(row[y[0]], row[x[1]], row[x[2]], **bar)
        if row[y[1]] is not None:
            axes.vlines(row[x[0]], row[y[1]], row[y[2]], **bar)
        axes.plot(row[x[0]], row[y[0]], **styles.of(row))


def _against_batch(rows: pl.DataFrame, name: str, label: str, fewest: int) -> list[Panel]:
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

    return [
        Panel(title, partial(draw, styles, part), styles.legend(part, lines=True), 2.1)
        for title, styles, part, _ in panels_of(finished(rows))
        if part["batch"].n_unique() >= fewest
    ]


def throughput_against_batch(
    rows: pl.DataFrame, *, fewest: int = 1, ax: Target = None, columns: int = 1
) -> Figure | None:
    """A panel is drawn only if it has at least `fewest` batch sizes."""
    return column(_against_batch(rows, "throughput", "Throughput (images/s)", fewest), ax, columns)


def latency_against_batch(
    rows: pl.DataFrame, *, fewest: int = 1, ax: Target = None, columns: int = 1
) -> Figure | None:
    """A panel is drawn only if it has at least `fewest` batch sizes."""
    return column(_against_batch(rows, "latency_p50_ms", LATENCY, fewest), ax, columns)


def speedup_against_loss(changes: pl.DataFrame, *, ax: Target = None, columns: int = 1) -> Figure | None:
    """Take `breakdowns.precision_changes`."""
    x, y = ("speedup", "speedup_low", "speedup_high"), ("ap_lost", "ap_lost_low", "ap_lost_high")

    def draw(styles: TrialStyles, part: pl.DataFrame, axes: Axes) -> None:
        axes.axhline(0, color=GREY, linewidth=0.6)
        axes.axvline(1, color=GREY, linewidth=0.6)
        _points(axes, styles, part, x, y)
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 5, 10]))
        emulated = ", emulated" if part["timer"][0] == "wall_clock" else ""
        axes.set(xlim=extent(part, x, 0.1, 1), ylim=extent(part, y, 0.002, 0))
        axes.set(
            xlabel=f"Speed-up (times{emulated})",
            ylabel=f"COCO {part['ap_title'][0]} lost ({part['images'][0]} images)",
        )

    scored = finished(changes).drop_nulls("ap_lost")
    scored = scored.with_columns(reference="against " + pl.col("reference").str.to_uppercase())
    return column(
        (
            Panel(title, partial(draw, styles, part), styles.legend(part), 2.1)
            for title, styles, part, _ in panels_of(scored, "batch", "reference", "data", "ap_title")
        ),
        ax,
        columns,
    )


def profile_costs(changes: pl.DataFrame, *, ax: Target = None, columns: int = 1) -> Figure | None:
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
        (
            panel
            for title, group in by_machine(finished(changes), "profile")
            for panel in row_panels(
                ". ".join([titled(title, group), *group["note"].drop_nulls().unique()]),
                group,
                labels(group, "model", "precision", "backend", "batch", "plugins"),
                draw,
            )
        ),
        ax,
        columns,
    )
