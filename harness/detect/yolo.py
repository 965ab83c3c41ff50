"""YOLO post-processing in NumPy. This defines the result of `plugins/yolo.cu`, bit for bit.

Arithmetic is float32, one rounding an operation. Exponentials are worked out in float64 and then rounded,
because the float32 ones of NumPy and CUDA differ in the last bit, which would reorder close scores.
"""

from collections.abc import Sequence

import numpy as np

from harness.arrays import Floats
from harness.detect.head import Detections, Head, Thresholds, YoloGrid
from harness.detect.nms import select


def yolo_detections(outputs: Sequence[Floats], head: Head, thresholds: Thresholds) -> Detections:
    """Decode one image's raw outputs and run NMS, with every class of a box as a candidate."""
    threshold = np.float32(thresholds.score)
    with np.errstate(over="ignore", invalid="ignore"):
        decoded = [_decode(raw, grid, threshold) for raw, grid in zip(outputs, head.grids, strict=True)]
    boxes, scores = (np.concatenate(part) for part in zip(*decoded, strict=True))
    box, label = np.nonzero((scores > threshold) & np.isfinite(scores))
    return select(
        Detections(boxes[box], scores[box, label], label.astype(np.int32)), thresholds, head.diou_beta
    )


def _decode(raw: Floats, grid: YoloGrid, threshold: np.float32) -> tuple[Floats, Floats]:
    """Return the corners and class scores of the finite boxes whose objectness passes.

    They come in Darknet's order, by row, column and anchor, which later breaks ties between scores.
    """
    activate = np.asarray if grid.new_coords else _sigmoid
    entries = raw.reshape(len(grid.anchors), -1, grid.rows, grid.columns).transpose(2, 3, 0, 1)
    objectness = activate(entries[..., 4])
    row, column, anchor = passing = np.nonzero(objectness > threshold)
    values = entries[passing]

    scale = np.float32(grid.scale_xy)
    offset = activate(values[:, :2]) * scale - (scale - np.float32(1)) * np.float32(0.5)
    cell = np.stack([column, row], axis=1).astype(np.float32)
    centre = (cell + offset) * np.array([grid.cell_width, grid.cell_height], np.float32)
    growth = np.square(2 * values[:, 2:4]) if grid.new_coords else _exp(values[:, 2:4])
    half = growth * np.array(grid.anchors, np.float32)[anchor] * np.float32(0.5)
    corners = np.concatenate([centre - half, centre + half], axis=1)

    finite = np.isfinite(corners).all(axis=1)
    return corners[finite], (objectness[passing][:, None] * activate(values[:, 5:]))[finite]


def _exp(x: Floats) -> Floats:
    result: Floats = np.exp(x.astype(np.float64)).astype(np.float32)
    return result


def _sigmoid(x: Floats) -> Floats:
    return np.float32(1) / (np.float32(1) + _exp(-x))
