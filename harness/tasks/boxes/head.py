"""What a network's raw outputs mean, how boxes are chosen from them, and what comes out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.support.arrays import Floats, Indices, Ints

GridKind = Literal["yolo", "new_coords", "region", "region_softmax", "gaussian"]


@dataclass(frozen=True)
class YoloGrid:
    """One output, [batch, anchors x (box entries + classes), rows, columns]. Sizes are network pixels."""

    rows: int
    columns: int
    cell_width: float
    cell_height: float
    anchors: tuple[tuple[float, float], ...]
    kind: GridKind = "yolo"
    scale_xy: float = 1.0
    to_centre: int = 0
    """1 if the predicted point is a box's top left corner, -1 if it is the bottom right one."""

    @property
    def box_entries(self) -> int:
        """The entries before the classes, of which the last is the objectness."""
        return 9 if self.kind == "gaussian" else 5

    @property
    def boxes(self) -> int:
        return self.rows * self.columns * len(self.anchors)


@dataclass(frozen=True)
class Head:
    grids: tuple[YoloGrid, ...]
    """In the order of the graph's outputs."""
    classes: int
    diou_beta: float | None = None
    """NMS compares IoU - (centre distance² / enclosing diagonal²) ^ beta; None means plain IoU."""
    packed: bool = False
    """On the GPU the outputs are FP16 with the channels last, as TensorRT's convolutions write them."""

    @property
    def boxes(self) -> int:
        return sum(grid.boxes for grid in self.grids)

    @property
    def shapes(self) -> list[tuple[int, int, int]]:
        """The shape of each output, for one image."""
        return [
            (len(grid.anchors) * (grid.box_entries + self.classes), grid.rows, grid.columns)
            for grid in self.grids
        ]


@dataclass(frozen=True)
class Thresholds:
    score: float = 0.001
    iou: float = 0.6
    max_detections: int = 300
    multi_label: bool = True
    """Every class of a box is a candidate; otherwise only its best."""
    class_agnostic: bool = False
    """A box suppresses those of any class; otherwise only those of its own."""


def thresholds_in_use(values: Mapping[str, object]) -> dict[str, object]:
    """Return the fields of `Thresholds` as a reader should see them. An IoU of 1 stands for no NMS."""
    if values.get("iou") != 1:
        return dict(values)
    return {**{key: x for key, x in values.items() if key not in ("iou", "class_agnostic")}, "NMS": "none"}


class Detections(NamedTuple):
    """One image's boxes, best first."""

    boxes: Floats
    """x1, y1, x2, y2 in network pixels from a plugin; x, y, width, height in image pixels from a detector."""
    scores: Floats
    classes: Ints

    def taken(self, rows: Indices) -> "Detections":
        return Detections(self.boxes[rows], self.scores[rows], self.classes[rows])


Details = NDArray[Any]
"""A mask or keypoints for each of some detections, in a form that is their task's."""


class Instances(Detections):
    """Detections of a task that finds more than boxes."""

    details: Details

    def taken(self, rows: Indices) -> "Instances":
        return with_details(super().taken(rows), self.details[rows])


def with_details(found: Detections, details: Details) -> Instances:
    instances = Instances(*found)
    instances.details = details
    return instances


class BatchDetections(NamedTuple):
    """Several images' `Detections` in one set of columns, image after image."""

    counts: Ints
    boxes: Floats
    scores: Floats
    classes: Ints
    details: Details | None = None

    def by_image(self) -> list[Detections]:
        parts = [slice(*ends) for ends in pairwise(accumulate(self.counts.tolist(), initial=0))]
        found = [Detections(self.boxes[x], self.scores[x], self.classes[x]) for x in parts]
        if self.details is None:
            return found
        return [with_details(item, self.details[x]) for item, x in zip(found, parts, strict=True)]


def batch_from_detections(found: Sequence[Detections]) -> BatchDetections:
    counts = np.array([len(item.scores) for item in found], np.int32)
    boxes, scores, classes = map(np.concatenate, zip(*found, strict=True))
    details = [item.details for item in found if isinstance(item, Instances)]
    return BatchDetections(counts, boxes, scores, classes, np.concatenate(details) if details else None)
