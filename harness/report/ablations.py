"""AP and time over a grid of thresholds, and over input sizes."""

import math
from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import NullLocator

from harness.experiment.axes import LABELLED
from harness.report.main_figure import extent
from harness.report.style import COLOURS, Panel, Target, column, scale_to, series_colour
from harness.report.tables import chosen_table
from harness.report.text import Table
from harness.report.trial_styles import at_main_thresholds, by_machine, finished, labels, titled
from harness.results.rows import SETTINGS, THRESHOLDS, varies
from harness.results.task_aps import APS

_AXES = {
    "score_threshold": "Score threshold",
    "iou_threshold": "NMS IoU threshold",
    "max_detections": "Most detections an image",
}
_TIMES = {"latency_p50_ms": "Latency (ms)", "postprocess_ms": "Decoding and NMS (ms)"}
_MARKERS = "osD^v<>P"
_MOST_TICKS = 7


def _swept(rows: pl.DataFrame, fields: Sequence[str]) -> tuple[pl.DataFrame, list[str]]:
    """Return the finished trials of the models that vary in any of these fields, and the fields that do."""
    ran = rows.filter(status="ok")
    ran = ran.filter(pl.any_horizontal(map(varies, fields)))
    return ran, [field for field in fields if ran.select(varies(field).any()).item()]


def threshold_table(rows: pl.DataFrame) -> Table | None:
    return _table(*_swept(rows, THRESHOLDS), "ar100")


def size_table(rows: pl.DataFrame) -> Table | None:
    return _table(*_swept(rows.drop_nulls("size"), ["size"]), "ap_small", "gflops")


def _table(ran: pl.DataFrame, swept: list[str], *more: str) -> Table | None:
    if not swept:
        return None
    settings = [name for name in SETTINGS if name == "model" or ran[name].n_unique() > 1]
    measures = (name for name in (*(x.field for x in APS), "ap50", *more, *_TIMES) if ran[name].count())
    return chosen_table(ran, [*settings, *swept, *measures])


def against_thresholds(rows: pl.DataFrame, *, ax: Target = None, columns: int = 1) -> Figure | None:
    """The first of score, IoU and detections that is swept runs along the axis, and the rest give curves."""
    ran, swept = _swept(rows, THRESHOLDS)
    named, panels = finished(ran.drop(THRESHOLDS)).hstack(ran.select(THRESHOLDS)), list[Panel]()
    for title, machine in by_machine(named, "batch", "precision"):
        for group in machine.partition_by("label", "data", maintain_order=True):
            fields = [field for field in swept if group[field].n_unique() > 1]
            if along := next((x for x in fields if x in _AXES and not group[x].null_count()), None):
                rest = [field for field in fields if field != along]
                names = [", ".join(LABELLED[x].named(row[x]) for x in rest) for row in group.to_dicts()]
                points = group.with_columns(
                    x=along, tick=pl.col(along).cast(pl.String), curve=pl.Series(names)
                )
                panels += _panels(f"{group['model'][0]}, {title}", _AXES[along], points, ["postprocess_ms"])
    return column(panels, ax, columns)


def against_size(rows: pl.DataFrame, *, ax: Target = None, columns: int = 1) -> Figure | None:
    ran, _ = _swept(at_main_thresholds(rows).drop_nulls("size"), ["size"])
    sides = [[*map(int, size.split("x"))] for size in ran["size"]]
    named = finished(ran.drop("size")).with_columns(
        x=pl.Series([math.sqrt(math.prod(x)) for x in sides], dtype=pl.Float64),
        tick=pl.Series(["x".join(map(str, dict.fromkeys(x))) for x in sides], dtype=pl.String),
    )
    panels = list[Panel]()
    for title, group in by_machine(named, "batch", "data", "ap_title"):
        names = labels(group, "model", "precision", "backend", "profile", "plugins")
        panels += _panels(
            titled(title, group), "Input size (pixels)", group.with_columns(curve=pl.Series(names)), [*_TIMES]
        )
    return column(panels, ax, columns)


def _panels(title: str, label: str, points: pl.DataFrame, times: Sequence[str]) -> Iterator[Panel]:
    measures = {"own_ap": f"COCO {points['ap_title'][0]}", **{name: _TIMES[name] for name in times}}
    curves = points.sort("x", maintain_order=True).partition_by("curve", maintain_order=True)
    for some in (curves[start : start + len(COLOURS)] for start in range(0, len(curves), len(COLOURS))):
        legend = [(x["curve"][0], Line2D([], [], **_style(n))) for n, x in enumerate(some) if x["curve"][0]]
        for name in (name for name in measures if any(curve[name].count() for curve in some)):
            yield Panel(title, partial(_draw, some, label, name, measures[name]), legend, 1.6)


def _style(number: int) -> dict[str, Any]:
    return {"color": series_colour(number), "marker": _MARKERS[number], "markersize": 3.5, "linewidth": 1}


def _draw(curves: Sequence[pl.DataFrame], label: str, name: str, title: str, axes: Axes) -> None:
    for number, curve in enumerate(curves):
        axes.plot(curve["x"], curve[name], **_style(number))
    points = pl.concat(curves).drop_nulls(name)
    places, ticks = zip(*points.select("x", "tick").unique("x").sort("x").rows(), strict=True)
    if 0 < 10 * places[0] < places[-1]:
        axes.set_xscale("log")
    step = math.ceil(len(places) / _MOST_TICKS)
    axes.set_xticks(places[::step], ticks[::step])
    axes.xaxis.set_minor_locator(NullLocator())
    if name in _TIMES:
        scale_to(axes, "y", 0, max(points[name]))
    else:
        axes.set_ylim(extent(points, [name], 0.005))
    axes.set(xlabel=label, ylabel=title)
