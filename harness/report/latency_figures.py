"""The figures that take latency apart."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from harness.measure.layers import LayerTime
from harness.report.style import COLOURS, Panel, Target, column, row_panels, scale_to
from harness.report.trial_styles import by_machine, finished, labels, titled
from harness.results import store
from harness.results.conditions import read_layer_times
from harness.results.recovery import unless_damaged
from harness.results.rows import STAGES
from harness.results.trials import Results
from harness.tasks.table import TASKS

_STAGE_NAMES = ("Copy in", "Preprocess", "Network", "Post-process", *map(str.capitalize, TASKS), "Copy out")
_STAGE_COLOURS = [COLOURS[index] for index in (5, 4, 0, 1, *range(2, 2 + len(TASKS)), 6)]
_KINDS = {
    "compute": ("Computing", COLOURS[0]),
    "reformat": ("Reformatting", COLOURS[4]),
    "plugin": ("Plugin", COLOURS[1]),
}
_LONGEST_NAME = 44
_KEYS = ("model", "precision", "backend", "profile", "plugins")


def latency_distributions(
    results: Results, rows: pl.DataFrame, *, ax: Target = None, columns: int = 1
) -> Figure | None:
    """Each trial's samples over their median, so that trials of any speed share an axis."""

    def draw(group: pl.DataFrame, axes: Axes) -> None:
        for place, row in enumerate(group.iter_rows(named=True)):
            samples = store.read_samples(results.path(row)).filter(stage="latency")["ms"].to_numpy()
            excess = 100 * samples / row["latency_p50_ms"] - 100
            low, p90, p99 = np.percentile(excess, [1, 90, 99])
            axes.hlines(place, low, p99, color=COLOURS[0], linewidth=0.5)
            if p99 > low:
                counts, edges = np.histogram(excess, min(40, 3 + len(samples) // 10), (low, p99))
                reach = 0.4 * counts / max(counts.max(), 1)
                axes.stairs(place + reach, edges, baseline=place - reach, fill=True, color=COLOURS[0])
            axes.plot(p90, place, "|", color="black", markersize=6)
            if row["latency_p99_ms"] is not None:
                axes.plot(p99, place, "x", color=COLOURS[1], markersize=4)
        axes.set_xlabel("Over the median (%)")

    def panels(title: str, group: pl.DataFrame) -> Iterator[Panel]:
        names = [
            f"{x} ({ms:.3g}\u00a0ms)"
            for x, ms in zip(labels(group, *_KEYS), group["latency_p50_ms"], strict=True)
        ]
        legend = [
            ("Samples", Patch(color=COLOURS[0])),
            ("p90", Line2D([], [], marker="|", color="black", ls="")),
        ]
        legend += (
            [("p99", Line2D([], [], marker="x", color=COLOURS[1], ls=""))]
            if group["latency_p99_ms"].count()
            else []
        )
        return row_panels(titled(title, group), group, names, draw, legend)

    return column(
        (panel for part in by_machine(finished(rows), "batch") for panel in panels(*part)), ax, columns
    )


def latency_stages(rows: pl.DataFrame, *, ax: Target = None, columns: int = 1) -> Figure | None:
    def draw(group: pl.DataFrame, axes: Axes) -> None:
        start = np.zeros(len(group))
        for stage, colour in zip(STAGES, _STAGE_COLOURS, strict=True):
            ms = group[f"{stage}_ms"].fill_null(0).to_numpy()
            axes.barh(range(len(group)), ms, 0.6, start, color=colour)
            start = start + ms
        axes.plot(group["end_to_end_ms"], range(len(group)), "|", color="black", markersize=7)
        scale_to(axes, "x", 0, max(start.max(), *group["end_to_end_ms"]))
        axes.set_xlabel("Median (ms a batch)")

    def panels(title: str, group: pl.DataFrame) -> Iterator[Panel]:
        stages = zip(STAGES, _STAGE_NAMES, _STAGE_COLOURS, strict=True)
        legend = [
            (name, Patch(color=colour)) for stage, name, colour in stages if group[f"{stage}_ms"].count()
        ]
        whole = "End to end", Line2D([], [], marker="|", color="black", ls="")
        return row_panels(titled(title, group), group, labels(group, *_KEYS), draw, [*legend, whole])

    return column(
        (panel for part in by_machine(finished(rows), "batch") for panel in panels(*part)), ax, columns
    )


def layer_name(item: LayerTime) -> str:
    if len(item.layers) > 2:
        return f"{item.layers[0]} to {item.layers[-1]}"
    return " + ".join(item.layers) or item.kernel


def _shortened(name: str) -> str:
    """An export names a layer by its whole path, of which the end says most."""
    first, *others = re.split(r" to | \+ ", name)
    if len(name) <= _LONGEST_NAME:
        return name
    room = _LONGEST_NAME - len(more := " and more" * bool(others))
    return (first if len(first) <= room else f"…{first[1 - room :]}") + more


def slowest_layers(
    results: Results, rows: pl.DataFrame, count: int = 10, *, ax: Target = None, columns: int = 1
) -> Figure | None:
    """One panel for each of the rows, as `finished` names them."""

    def draw(times: list[LayerTime], names: list[str], axes: Axes) -> None:
        start = np.zeros(len(names))
        for kind, (_, colour) in _KINDS.items():
            ms = [sum(x.ms for x in times if x.kind == kind and layer_name(x) == name) for name in names]
            axes.barh(range(len(names)), ms, 0.6, start, color=colour)
            start = start + ms
        scale_to(axes, "x", 0, start.max())
        axes.set_xlabel("Median (ms a batch)")

    panels: list[Panel] = []
    for row in rows.iter_rows(named=True):
        times = unless_damaged(read_layer_times, results.path(row)) or []
        totals = defaultdict[str, float](float)
        for item in times:
            totals[layer_name(item)] += item.ms
        if names := sorted(filter(totals.get, totals), key=lambda name: -totals[name])[:count]:
            kinds = {item.kind for item in times if item.ms and layer_name(item) in names}
            legend = [(name, Patch(color=colour)) for kind, (name, colour) in _KINDS.items() if kind in kinds]
            title = f"{row['label']} on {row['device']}{' (CPU)' if row['timer'] == 'wall_clock' else ''}"
            panels += row_panels(
                title,
                names,
                [*map(_shortened, names)],
                partial(draw, times),
                legend if len(legend) > 1 else (),
            )
    return column(panels, ax, columns)
