"""Greedy NMS in NumPy. This defines the result of `plugins/nms.cu` and `select.cuh`."""

import numpy as np
from numpy.typing import NDArray

from harness.support.arrays import Floats, Ints
from harness.tasks.boxes.head import Detections, Thresholds

_TILE = 256
"""Candidates examined at a time. It changes the speed, not the result."""


def nms(boxes: Floats, scores: Floats, thresholds: Thresholds, diou_beta: float | None = None) -> Detections:
    """Choose among one image's corners [boxes, 4] and scores [boxes, classes]."""
    box, label = find_candidates(boxes, scores, thresholds)
    return selected(Detections(boxes[box], scores[box, label], label), thresholds, diou_beta)


def selected(candidates: Detections, thresholds: Thresholds, diou_beta: float | None = None) -> Detections:
    return candidates.taken(select(candidates, thresholds, diou_beta))


def find_candidates(boxes: Floats, scores: Floats, thresholds: Thresholds) -> tuple[NDArray[np.intp], Ints]:
    """Return the box and class of each finite score that passes and has a finite box, by box and class."""
    passing = (
        (scores > np.float32(thresholds.score))
        & np.isfinite(scores)
        & np.isfinite(boxes).all(axis=1, keepdims=True)
    )
    if not thresholds.multi_label:
        passing &= np.arange(scores.shape[1]) == np.where(passing, scores, -np.inf).argmax(axis=1)[:, None]
    box, label = np.nonzero(passing)
    return box, label.astype(np.int32)


def select(
    candidates: Detections,
    thresholds: Thresholds,
    diou_beta: float | None = None,
    class_limit: int | None = None,
) -> NDArray[np.intp]:
    """Walk the candidates by falling score, and return those that no kept box of their class suppresses.

    Equal scores stay in the order given. The walk ends at `max_detections`, and there is no hidden cap.
    """
    boxes, scores, classes = candidates
    groups = np.zeros_like(classes) if thresholds.class_agnostic else classes
    order = np.argsort(-scores, kind="stable")
    if thresholds.iou >= 1 and class_limit is None:  # No overlap exceeds that.
        return order[: thresholds.max_detections]

    def suppresses(first: NDArray[np.intp], second: NDArray[np.intp]) -> NDArray[np.bool_]:
        pairs: NDArray[np.bool_] = groups[first][:, None] == groups[second]
        i, j = np.nonzero(pairs)
        pairs[i, j] = overlap(boxes[first[i]], boxes[second[j]], diou_beta) > np.float32(thresholds.iou)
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
        kept = np.concatenate([kept, tile[alive]])
        if class_limit is not None:  # A box over the limit can only have suppressed others that are over it.
            kept = kept[np.tril(groups[kept][:, None] == groups[kept]).sum(axis=1) <= class_limit]
        if len(kept) >= thresholds.max_detections:
            break
    return kept[: thresholds.max_detections]


@np.errstate(all="ignore")
def overlap(a: Floats, b: Floats, diou_beta: float | None) -> Floats:
    """Return the IoU or DIoU of each pair. Where it is undefined it is NaN, which suppresses nothing."""
    ax1, ay1, ax2, ay2 = a.T
    bx1, by1, bx2, by2 = b.T
    width = np.maximum(np.minimum(ax2, bx2) - np.maximum(ax1, bx1), 0)
    height = np.maximum(np.minimum(ay2, by2) - np.maximum(ay1, by1), 0)
    common = width * height
    measure: Floats = common / ((ax2 - ax1) * (ay2 - ay1) + (bx2 - bx1) * (by2 - by1) - common)
    if diou_beta is not None:
        dx = ((ax1 + ax2) - (bx1 + bx2)) * np.float32(0.5)
        dy = ((ay1 + ay2) - (by1 + by2)) * np.float32(0.5)
        span_x = np.maximum(ax2, bx2) - np.minimum(ax1, bx1)
        span_y = np.maximum(ay2, by2) - np.minimum(ay1, by1)
        ratio = (dx * dx + dy * dy) / (span_x * span_x + span_y * span_y)
        measure -= (ratio.astype(np.float64) ** float(np.float32(diou_beta))).astype(np.float32)
    return measure
