"""The figures that take accuracy apart."""

from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from harness.report.style import COLOURS, GREY, Panel, Target, column, row_panels, series_colour
from harness.report.trial_styles import finished, labels, titled
from harness.results.task_aps import BOX_AP
from harness.results.trials import Results
from harness.tasks.boxes.accuracy import Accuracy, ClassAccuracy
from harness.tasks.boxes.bootstrap import RECALLS

_DASHES = {"0.5": "-", "0.75": "--"}


def precision_recall(
    results: Results, rows: pl.DataFrame, *, ax: Target = None, columns: int = 1
) -> Figure | None:
    """Of trials that differ only in batch, profile or plugins, the first stands for all."""

    def draw(accuracies: list[Accuracy], axes: Axes) -> None:
        for number, accuracy in enumerate(accuracies):
            for iou, dashes in _DASHES.items():
                axes.plot(
                    RECALLS, accuracy.precision[iou], dashes, color=series_colour(number), linewidth=0.9
                )
        axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="Recall (0 to 1)", ylabel="Precision (mean of classes)")

    scored = (
        finished(rows)
        .drop_nulls(["ap", "data"])
        .unique(["model", "precision", "backend", "data"], maintain_order=True, keep="first")
    )
    panels = []
    for group in scored.partition_by("data", "ap_title", maintain_order=True):
        named = zip(
            labels(group, "model", "precision", "backend"),
            map(results.accuracy, group.to_dicts()),
            strict=True,
        )
        curves = [(name, accuracy) for name, accuracy in named if accuracy]
        for start in range(0, len(curves), len(COLOURS)):
            some = curves[start : start + len(COLOURS)]
            legend: list[tuple[str, Artist]] = [
                (name, Patch(color=series_colour(number))) for number, (name, _) in enumerate(some)
            ]
            legend += [(f"IoU {iou}", Line2D([], [], color=GREY, ls=x, lw=0.9)) for iou, x in _DASHES.items()]
            title = titled(f"{group['images'][0]} images of {group['dataset'][0]}", group)
            title += "" if group["ap_title"][0] == BOX_AP.title else f", for {group['ap_title'][0]}"
            panels.append(Panel(title, partial(draw, [accuracy for _, accuracy in some]), legend, 2.1))
    return column(panels, ax, columns)


def ap_by_class(
    trials: dict[str, list[ClassAccuracy]],
    count: int = 20,
    title: str = BOX_AP.title,
    *,
    ax: Target = None,
    columns: int = 1,
) -> Figure | None:
    """Take the classes of one or two trials on the same data, and show those with the most objects."""
    first = next(iter(trials.values()), [])
    order = sorted(range(len(first)), key=lambda index: -first[index].objects)[:count]
    if not order:
        return None
    styles: list[dict[str, Any]] = [
        {"color": series_colour(0), "marker": "o"},
        {"color": series_colour(1), "marker": "s"},
    ]

    def draw(shown: list[int], axes: Axes) -> None:
        for number, (classes, style) in enumerate(zip(trials.values(), styles, strict=False)):
            ap, low, high = np.array(
                [(classes[i].ap, classes[i].low, classes[i].high) for i in shown], float
            ).T
            places = np.arange(len(shown)) + 0.36 * (number - (len(trials) - 1) / 2)
            axes.hlines(places, low, high, color=style["color"], linewidth=0.7)
            axes.plot(ap, places, ls="", markersize=3, **style)
        axes.set(xlim=(0, min(1.02, axes.get_xlim()[1])), xlabel=f"COCO {title} (0 to 1)")

    names = [f"{first[index].name} ({first[index].objects})" for index in order]
    legend = [
        (name, Line2D([], [], markersize=3, lw=0.7, **x)) for name, x in zip(trials, styles, strict=False)
    ]
    which = f"The {len(order)} commonest classes" if len(order) < len(first) else "Classes"
    return column(
        row_panels(f"{which}, with their number of objects", order, names, draw, legend), ax, columns
    )
