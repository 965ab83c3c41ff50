"""How far two runs of one detector lie apart, on a few images without labels."""

from collections.abc import Callable, Sequence

import numpy as np

from harness.support.arrays import Floats
from harness.tasks.boxes.head import Detections, Instances, Thresholds
from harness.tasks.boxes.matching import Reals
from harness.tasks.boxes.nms import overlap

Similarity = Callable[[Instances, Instances], Reals]
_STRONGEST = 20
_QUANTILE = 0.7
"""Rounding may change which box NMS keeps, or which query finds an object. The worst 30% may be such."""
_LEAST_WEIGHT = 0.02


def difference(
    first: Sequence[Detections],
    second: Sequence[Detections],
    limits: Thresholds,
    similarity: Similarity | None = None,
) -> float | None:
    """Return 0 for the same detections and 1 for unrelated ones, or None if there are too few to judge.

    Each strong detection meets the nearest of its class on the other side. Its error is the relative
    difference in score, or 1 - IoU if that is more. It weighs what its score has above the other's cut-off.
    For masks or keypoints, 1 - their `similarity` counts too.
    """
    pairs = [*zip(first, second, strict=False), *zip(second, first, strict=False)]
    errors, weights = np.concatenate([_errors(*pair, limits, similarity) for pair in pairs], axis=1)
    if weights.sum() < _LEAST_WEIGHT:
        return None
    order = np.argsort(errors)
    return float(errors[order][np.searchsorted(np.cumsum(weights[order]), _QUANTILE * weights.sum())])


def _errors(
    these: Detections, others: Detections, limits: Thresholds, similarity: Similarity | None
) -> Floats:
    """Boxes are x, y, width and height. One that is clipped to nothing can match no other."""
    rows = np.flatnonzero((these.boxes[:, 2:] > 0).all(axis=1))[:_STRONGEST]
    boxes, scores, classes = these.boxes[rows], these.scores[rows], these.classes[rows]
    i, j = np.nonzero(classes[:, None] == others.classes)
    apart = 1 - np.nan_to_num(overlap(_corners(boxes[i]), _corners(others.boxes[j]), None))
    if similarity and len(i) and isinstance(these, Instances) and isinstance(others, Instances):
        apart = np.maximum(apart, 1 - similarity(these.taken(rows), others)[i, j])
    relative = np.abs(scores[i] - others.scores[j]) / np.maximum(scores[i], others.scores[j])
    errors = np.ones(len(scores), np.float32)
    np.minimum.at(errors, i, np.maximum(apart, relative))
    cut_off = others.scores.min() if len(others.scores) >= limits.max_detections else limits.score
    return np.stack([errors, np.maximum(scores - np.float32(cut_off), 0)])


def _corners(boxes: Floats) -> Floats:
    return np.hstack([boxes[:, :2], boxes[:, :2] + boxes[:, 2:]])
