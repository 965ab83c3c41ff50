"""Greedy non-maximum suppression in NumPy. This defines the result of `plugins/select.cuh`."""

import numpy as np
from numpy.typing import NDArray

from harness.arrays import Floats
from harness.detect.head import Detections, Thresholds

_TILE = 256
"""Candidates examined at a time. It changes the speed, not the result."""


def select(candidates: Detections, thresholds: Thresholds, diou_beta: float | None) -> Detections:
    """Walk the candidates by falling score and keep each that no kept box of its class overlaps too much.

    Equal scores stay in the order given. The walk ends at `max_detections`, and there is no other cap.
    """
    boxes, scores, classes = candidates
    order = np.argsort(-scores, kind="stable")

    def suppresses(first: NDArray[np.intp], second: NDArray[np.intp]) -> NDArray[np.bool_]:
        pairs: NDArray[np.bool_] = classes[first][:, None] == classes[second]
        i, j = np.nonzero(pairs)
        pairs[i, j] = _overlap(boxes[first[i]], boxes[second[j]], diou_beta) > np.float32(thresholds.iou)
        return pairs

    kept = order[:0]
    for start in range(0, len(order), _TILE):
        tile = order[start : start + _TILE]
        tile = tile[~suppresses(kept, tile).any(axis=0)]
        removes = np.triu(suppresses(tile, tile), k=1)
        alive = np.ones(len(tile), bool)
        for index in np.flatnonzero(removes.any(axis=1)):
            if alive[index]:
                alive &= ~removes[index]
        kept = np.concatenate([kept, tile[alive]])[: thresholds.max_detections]
        if len(kept) == thresholds.max_detections:
            break
    return Detections(boxes[kept], scores[kept], classes[kept])


@np.errstate(all="ignore")
def _overlap(a: Floats, b: Floats, diou_beta: float | None) -> Floats:
    """Return the IoU or DIoU of each pair. Where it is undefined it is NaN, which suppresses nothing."""
    ax1, ay1, ax2, ay2 = a.T
    bx1, by1, bx2, by2 = b.T
    width = np.maximum(np.minimum(ax2, bx2) - np.maximum(ax1, bx1), 0)
    height = np.maximum(np.minimum(ay2, by2) - np.maximum(ay1, by1), 0)
    common = width * height
    overlap: Floats = common / ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - common)
    if diou_beta is not None:
        dx = ((ax1 + ax2) - (bx1 + bx2)) * np.float32(0.5)
        dy = ((ay1 + ay2) - (by1 + by2)) * np.float32(0.5)
        span_x = np.maximum(ax2, bx2) - np.minimum(ax1, bx1)
        span_y = np.maximum(ay2, by2) - np.minimum(ay1, by1)
        ratio = (dx * dx + dy * dy) / (span_x * span_x + span_y * span_y)
        overlap -= (ratio.astype(np.float64) ** float(np.float32(diou_beta))).astype(np.float32)
    return overlap
