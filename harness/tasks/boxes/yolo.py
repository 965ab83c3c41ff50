"""YOLO post-processing in NumPy. This defines the result of `plugins/yolo.cu`, bit for bit.

Arithmetic is float32, one rounding an operation.
"""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from harness.support.arrays import Floats
from harness.tasks.boxes.head import Detections, Head, Thresholds, YoloGrid
from harness.tasks.boxes.nms import find_candidates, nms
from harness.tasks.boxes.rounding import rounded_exp, sigmoid, softmax


def yolo_detections(outputs: Sequence[Floats], head: Head, thresholds: Thresholds) -> Detections:
    """Decode one image's raw outputs and run NMS."""
    boxes, scores, _ = decode_heads(outputs, head, thresholds.score)
    return nms(boxes, scores, thresholds, head.diou_beta)


def deepstream_rows(outputs: Sequence[Floats], head: Head, score: float) -> Floats:
    """Return x1, y1, x2, y2, score and class of each box's best class, or zeros if that does not pass."""
    boxes, scores, places = decode_heads(outputs, head, score)
    box, label = find_candidates(boxes, scores, Thresholds(score, multi_label=False))
    rows = np.zeros((head.boxes, 6), np.float32)
    rows[places[box]] = np.column_stack([boxes[box], scores[box, label], label])
    return rows


@np.errstate(all="ignore")
def decode_heads(
    outputs: Sequence[Floats], head: Head, score: float
) -> tuple[Floats, Floats, NDArray[np.intp]]:
    """Return the corners and class scores of the boxes whose objectness passes, and their DeepStream rows.

    They come in Darknet's order, by head, row, column and anchor, which later breaks ties between scores.
    """
    parts, first = [], 0
    for raw, grid in zip(outputs, head.grids, strict=True):
        entries = raw.reshape(len(grid.anchors), -1, grid.rows, grid.columns).transpose(2, 3, 0, 1)
        objectness = entries[..., grid.box_entries - 1]
        objectness = objectness if grid.kind == "new_coords" else sigmoid(objectness)
        # Raw class values may exceed 1, so there the objectness alone rules nothing out.
        row, column, anchor = passing = np.nonzero(
            objectness > np.float32(-1 if grid.kind == "region" else score)
        )
        values = entries[passing]
        corners = _corners(values, np.stack([column, row], axis=1), anchor, grid)
        places = first + (anchor * grid.rows + row) * grid.columns + column
        parts.append((corners, _scores(values, objectness[passing], grid), places))
        first += grid.boxes
    boxes, scores, places = (np.concatenate(part) for part in zip(*parts, strict=True))
    return boxes, scores, places


def _corners(values: Floats, cell: NDArray[np.intp], anchor: NDArray[np.intp], grid: YoloGrid) -> Floats:
    terms = values[:, 0:8:2] if grid.kind == "gaussian" else values[:, :4]
    if grid.kind == "new_coords":
        shift, growth = terms[:, :2], np.square(2 * terms[:, 2:])
    else:
        shift, growth = sigmoid(terms[:, :2]), rounded_exp(terms[:, 2:])
    scale = np.float32(grid.scale_xy)
    offset = shift * scale - (scale - np.float32(1)) * np.float32(0.5)
    half = growth * np.array(grid.anchors, np.float32)[anchor] * np.float32(0.5)
    point = (cell.astype(np.float32) + offset) * np.array([grid.cell_width, grid.cell_height], np.float32)
    centre = point + half * np.float32(grid.to_centre)
    return np.concatenate([centre - half, centre + half], axis=1)


def _scores(values: Floats, objectness: Floats, grid: YoloGrid) -> Floats:
    classes = values[:, grid.box_entries :]
    if grid.kind == "gaussian":
        x, y, width, height = sigmoid(values[:, 1:8:2]).T
        objectness = objectness * (1 - (x + y + width + height) * np.float32(0.25))
    if grid.kind == "region_softmax":
        classes = softmax(classes)
    elif grid.kind in ("yolo", "gaussian"):
        classes = sigmoid(classes)
    return objectness[:, None] * classes
