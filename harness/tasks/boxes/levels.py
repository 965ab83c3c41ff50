"""Decoding of an export's last convolutions, in NumPy. This defines the result of `plugins/levels.cu`."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np

from harness.support.arrays import Floats, Indices
from harness.tasks.boxes.head import Detections, Thresholds
from harness.tasks.boxes.nms import find_candidates, selected
from harness.tasks.boxes.rounding import series_exp, series_sigmoid
from harness.tasks.boxes.table import Carried, Column

Coding = Literal["anchors", "distances", "grid"]


@dataclass(frozen=True)
class Plane:
    """The boxes of one level, or of one anchor of it. A `Column` is an output and its first channel there."""

    stride: float
    geometry: Column
    scores: Column
    objectness: Column | None = None
    anchor: tuple[float, float] = (0.0, 0.0)


@dataclass(frozen=True)
class LevelHead:
    """Outputs of [batch, channels, rows, columns], whose scores are logits."""

    shapes: tuple[tuple[int, int, int], ...]
    planes: tuple[Plane, ...]
    """In the order of the export's rows, which breaks ties between scores."""
    classes: int
    coding: Coding
    """YOLOv5's factors for an anchor; distances to the sides; or YOLOX's offsets and log sizes."""
    cell_centre: float = 0.0
    """Where in a cell those start from."""
    bins: int = 1
    """If more than 1, a distance is the mean of a softmax over so many."""
    multi_label: bool | None = None
    """Set if the export itself chooses between every class of a box and its best."""
    top: int | None = None
    """The export keeps only so many candidates."""
    packed: bool = False
    """On the GPU the outputs are FP16 with the channels last, as TensorRT's convolutions write them."""
    carried: Carried | None = None
    bin_values: tuple[float, ...] = ()
    """If not 0, 1, 2 and so on, as when an export's weights were rounded."""

    def grid(self, plane: Plane) -> tuple[int, int]:
        return self.shapes[plane.scores.output][1:]

    @property
    def boxes(self) -> int:
        return sum(math.prod(self.grid(plane)) for plane in self.planes)

    def applied(self, thresholds: Thresholds) -> Thresholds:
        return thresholds if self.multi_label is None else replace(thresholds, multi_label=self.multi_label)


def least_logit(score: float) -> np.float32:
    """Return a logit at or below which no score exceeds this one."""
    lower = score * 0.999
    return np.float32(math.log(lower / (1 - lower)) if lower > 1e-30 else -math.inf)


def level_detections(outputs: Sequence[Floats], head: LevelHead, thresholds: Thresholds) -> Detections:
    """Decode one image's outputs and choose among the boxes."""
    return selected(level_candidates(outputs, head, thresholds)[0], thresholds)


@np.errstate(all="ignore")
def level_candidates(
    outputs: Sequence[Floats], head: LevelHead, thresholds: Thresholds
) -> tuple[Detections, Indices]:
    """Return all that pass, by box and class, or the `top` ones, best first; and their rows."""
    parts = [_decode(outputs, head, plane, least_logit(thresholds.score)) for plane in head.planes]
    boxes, scores, cells = map(np.concatenate, zip(*parts, strict=True))
    firsts = np.cumsum([0, *(math.prod(head.grid(plane)) for plane in head.planes[:-1])])
    rows = cells + firsts.repeat([len(part[2]) for part in parts])
    box, label = find_candidates(boxes, scores, head.applied(thresholds))
    if head.top:
        best = np.argsort(-scores[box, label], kind="stable")[: head.top]
        box, label = box[best], label[best]
    return Detections(boxes[box], scores[box, label], label), rows[box]


def _decode(
    outputs: Sequence[Floats], head: LevelHead, plane: Plane, least: np.float32
) -> tuple[Floats, Floats, Indices]:
    """Return the corners, scores and cells of the boxes whose logits may pass."""

    def read(column: Column, count: int) -> Floats:
        return outputs[column.output][column.first : column.first + count].reshape(count, -1)

    logits = read(plane.scores, head.classes)
    gate = read(plane.objectness, 1) if plane.objectness else logits
    cells = np.flatnonzero((gate > least).any(axis=0))
    logits = logits[:, cells]
    scores, passing = np.full(logits.shape, -np.inf, np.float32), logits > least
    scores[passing] = series_sigmoid(logits[passing])
    if plane.objectness:
        scores *= series_sigmoid(gate[:, cells])

    terms = _box_terms(read(plane.geometry, 4 * head.bins)[:, cells], head)
    first, second, stride = terms[:2], terms[2:], np.float32(plane.stride)
    point = np.array(np.divmod(cells, head.grid(plane)[1])[::-1], np.float32) + np.float32(head.cell_centre)
    if head.coding == "distances":
        return np.concatenate([(point - first) * stride, (point + second) * stride]).T, scores.T, cells
    anchor = np.array(plane.anchor, np.float32)[:, None]
    half = (second * second * anchor if head.coding == "anchors" else second * stride) * np.float32(0.5)
    centre = (point + first) * stride
    return np.concatenate([centre - half, centre + half]).T, scores.T, cells


def _box_terms(values: Floats, head: LevelHead) -> Floats:
    if head.coding == "anchors":
        return series_sigmoid(values) * np.float32(2)
    if head.coding == "grid":
        return np.concatenate([values[:2], series_exp(values[2:])])
    if head.bins == 1:
        return values
    logits = values.reshape(4, head.bins, -1)
    powers = series_exp(logits - logits.max(axis=1, keepdims=True))
    weighted = powers * np.array(head.bin_values or range(head.bins), np.float32)[:, None]
    means: Floats = weighted.cumsum(axis=1)[:, -1] / powers.cumsum(axis=1)[:, -1]  # Summed in order.
    return means
