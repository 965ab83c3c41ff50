"""Decoding of outputs with a row for each box, in NumPy. This defines the result of `plugins/table.cu`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from harness.support.arrays import Floats, Indices
from harness.tasks.boxes.head import Detections, Thresholds
from harness.tasks.boxes.nms import find_candidates, selected
from harness.tasks.boxes.rounding import rounded_exp, sigmoid, softmax

BoxFormat = Literal["corners", "centre", "grid"]
Activation = Literal["none", "sigmoid", "softmax"]


class Column(NamedTuple):
    """The place of a value, or of the first of several."""

    output: int
    first: int


class Level(NamedTuple):
    """A grid of cells, with one box each, row by row."""

    stride: int
    rows: int
    columns: int


@dataclass(frozen=True)
class Carried:
    """The values that go with each box, from which a task makes its mask or its keypoints."""

    task: str
    shape: tuple[int, ...]
    """For one box."""
    columns: tuple[Column, ...]
    """Where they start: in a table, or in each plane of a raw head."""
    maps: int | None = None
    """An output of [channels, rows, columns] that all boxes share."""
    extent: tuple[float, float] = (0.0, 0.0)
    """The width and height of the network's input, which a map covers."""
    coding: tuple[float, ...] = ()
    """In a raw head, the task's constants for decoding them."""


@dataclass(frozen=True)
class TableHead:
    """Outputs of [batch, boxes, width], or of [batch, width, boxes] if `transposed`."""

    boxes: int
    shapes: tuple[tuple[int, ...], ...]
    """Of each output, for one image. A width of 1 may be left out."""
    classes: int | None
    """None if the rows have labels, and nothing says how many there are."""
    geometry: Column
    scores: Column
    """One score if there are labels; else one for each class, and with softmax a last one for no object."""
    objectness: Column | None = None
    label: Column | None = None
    transposed: bool = False
    box_format: BoxFormat = "corners"
    """x1, y1, x2, y2; centre x, y, width, height; or YOLOX's offsets and log sizes in the `levels`."""
    unit: tuple[float, float] = (1.0, 1.0)
    """Network pixels in one unit of a box, across and down."""
    levels: tuple[Level, ...] = ()
    activation: Activation = "none"
    nms: bool = True
    """False for a network that is trained to need none."""
    ignored: int = 0
    """Columns that follow the scores, such as one for the background, or those that are carried."""
    carried: Carried | None = None

    def width(self, output: int) -> int:
        return int(np.prod(self.shapes[output])) // self.boxes

    @property
    def score_columns(self) -> int:
        return 1 if self.label else self.width(self.scores.output) - self.scores.first - self.ignored

    @property
    def label_limit(self) -> int:
        """Classes are below this. A row with any other label, such as -1 for padding, is no detection."""
        if self.label:
            return min(2**16, 2**31 // self.boxes - 1)
        return self.score_columns - (self.activation == "softmax")


def table_detections(outputs: Sequence[Floats], head: TableHead, thresholds: Thresholds) -> Detections:
    """Decode one image's outputs and choose among the boxes."""
    return selected(table_candidates(outputs, head, thresholds)[0], thresholds)


@np.errstate(all="ignore")
def table_candidates(
    outputs: Sequence[Floats], head: TableHead, thresholds: Thresholds
) -> tuple[Detections, Indices]:
    """Return all that pass, by box and class, and their rows."""

    def read(column: Column, count: int) -> Floats:
        raw = outputs[column.output]
        table = raw.reshape(-1, head.boxes).T if head.transposed else raw.reshape(head.boxes, -1)
        return table[:, column.first : column.first + count]

    factor = read(head.objectness, 1) if head.objectness else np.ones((head.boxes, 1), np.float32)
    live = factor[:, 0] > np.float32(thresholds.score if head.objectness else 0)
    if head.label:
        labels = np.rint(read(head.label, 1)[:, 0])
        live &= (labels >= 0) & (labels < head.label_limit)
    scores = read(head.scores, head.score_columns)[live]
    if head.activation != "none":
        scores = sigmoid(scores) if head.activation == "sigmoid" else softmax(scores)[:, :-1]
    boxes, scores = _corners(read(head.geometry, 4), head)[live], factor[live] * scores
    box, column = find_candidates(boxes, scores, thresholds)
    classes = labels[live][box].astype(np.int32) if head.label else column
    return Detections(boxes[box], scores[box, column], classes), np.flatnonzero(live)[box]


def _corners(values: Floats, head: TableHead) -> Floats:
    first, second = values[:, :2], values[:, 2:]
    unit = np.array(head.unit, np.float32)
    if head.box_format == "grid":
        cells = [np.indices(level[1:], np.float32).reshape(2, -1)[::-1].T for level in head.levels]
        strides = [
            np.full((level.rows * level.columns, 1), level.stride, np.float32) for level in head.levels
        ]
        first, second, unit = first + np.concatenate(cells), rounded_exp(second), np.concatenate(strides)
    first, second = first * unit, second * unit
    if head.box_format != "corners":
        half = second * np.float32(0.5)
        first, second = first - half, first + half
    return np.concatenate([first, second], axis=1)
