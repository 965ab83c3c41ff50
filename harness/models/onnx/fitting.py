"""Fitting a layout to the shapes of a graph's outputs."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple, cast

from harness.models.layout import Layout
from harness.models.onnx.arrangements import table_shape
from harness.models.onnx.carrying import completed, fit_carried
from harness.models.onnx.evidence import Evidence, find_output
from harness.support.errors import InputError
from harness.tasks.boxes.table import BoxFormat, Column, TableHead

_MANY_COLUMNS = 500
"""More than this, if they also number a grid's cells, show that the table lies the other way."""


class Reading(NamedTuple):
    """One way to read a graph's outputs."""

    family: str | None
    """None for a layout that is not built in."""
    layout: Layout
    outputs: list[str]
    head: TableHead

    @property
    def softmax_in_graph(self) -> bool:
        """The plugin's softmax has the background last, so one that has it first is added to the graph."""
        return self.layout.activation != self.head.activation


def fit(family: str | None, layout: Layout, evidence: Evidence) -> Reading:
    layout = completed(layout, evidence)
    sources = {key: find_output(place, evidence.outputs) for key, place in layout.places.items()}
    outputs = list(dict.fromkeys(sources.values()))
    columns = {key: Column(outputs.index(sources[key]), first) for key, (_, first) in layout.places.items()}
    shapes = tuple(table_shape(evidence.outputs[output]) for output in outputs)
    if not all(len(shape) in (1, 2) and min(shape) > 0 for shape in shapes):
        raise InputError("it needs tables of boxes and columns, or the `strides` of raw heads")
    counts = {shape[-1 if layout.transposed else 0] for shape in shapes}
    if len(counts) > 1:
        raise InputError("they differ in their number of boxes")
    (boxes,) = counts
    carried = fit_carried(layout, evidence, outputs, boxes)
    shapes += tuple(evidence.outputs[output] for output in outputs[len(shapes) :])
    alone = list(sources.values()).count(sources["scores"]) == 1
    background_first = layout.activation == "softmax" and alone and columns["scores"].first == 1
    head = TableHead(
        boxes,
        shapes,
        None,
        columns["boxes"],
        columns["scores"],
        columns.get("objectness"),
        columns.get("label"),
        layout.transposed,
        cast(BoxFormat, layout.box_format),
        (float(evidence.size.width), float(evidence.size.height)) if layout.normalised else (1.0, 1.0),
        evidence.levels(boxes) if layout.box_format == "grid" else (),
        "none" if background_first else layout.activation,
        layout.nms,
        carried=carried,
    )
    head = replace(head, ignored=_behind_scores(head))
    if layout.classes and not head.label:
        head = replace(head, ignored=head.ignored + head.label_limit - layout.classes)
    _check(head, columns, evidence)
    return Reading(
        family, layout, outputs, replace(head, classes=layout.classes if head.label else head.label_limit)
    )


def _behind_scores(head: TableHead) -> int:
    """Return how many carried columns end the scores' output."""
    column = head.carried.columns[0] if head.carried and not head.label else None
    follows = column and column.output == head.scores.output and column.first > head.scores.first
    return head.width(column.output) - column.first if column and follows else 0


def _check(head: TableHead, columns: Mapping[str, Column], evidence: Evidence) -> None:
    """Every column must be accounted for. One may be skipped before the scores: the background's."""
    spans = {"boxes": 4, "scores": head.score_columns + head.ignored - _behind_scores(head)}
    ends, gapless = [0] * len(head.shapes), True
    if carried := head.carried:
        columns, spans["carried"] = {**columns, "carried": carried.columns[0]}, math.prod(carried.shape)
        if carried.maps is not None:
            ends[carried.maps] = head.width(carried.maps)
    for (output, first), key in sorted((column, key) for key, column in columns.items()):
        may_skip = key == "scores" and not head.label and head.activation != "softmax"
        gapless &= first - ends[output] in (0, may_skip)
        ends[output] = first + spans.get(key, 1)
    if (
        not gapless
        or ends != list(map(head.width, range(len(ends))))
        or head.label_limit < 1
        or head.ignored < _behind_scores(head)
    ):
        raise InputError("they have too many or too few columns")
    width = head.width(head.scores.output)
    if width > max(head.boxes, _MANY_COLUMNS) and evidence.has_grids(width):
        raise InputError(f"that would make {head.boxes} boxes of {width} columns")
    if head.box_format == "grid" and not head.levels:
        raise InputError(f"{head.boxes} boxes are not the cells of strides 8, 16 and 32 at {evidence.size}")
