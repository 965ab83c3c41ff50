"""COCO's object keypoint similarity (OKS)."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.tasks.boxes.matching import Reals

COCO_SIGMAS = tuple(x / 1000 for x in (26, 25, 25, 35, 35, 79, 79, 72, 72, 62, 62, 107, 107, 87, 87, 89, 89))
AREA_OF_BOX = 0.53
"""The share of its box that an object is taken to fill if its area is unknown, as in Ultralytics."""


def oks(found: NDArray[Any], truth: Reals, boxes: Reals, areas: Reals, sigmas: Sequence[float]) -> Reals:
    """Return it for each detection and object. The third value of a true point is its weight.

    An object with no labelled point is met by any point within its box, grown by its size on each side.
    """
    points, weights = found[:, None, :, :2].astype(np.float64), truth[..., 2]
    labelled = weights.sum(axis=1) > 0
    low, high = (boxes[:, :2] - boxes[:, 2:])[:, None], (boxes[:, :2] + 2 * boxes[:, 2:])[:, None]
    outside = np.maximum(low - points, 0) + np.maximum(points - high, 0)
    distances = np.square(np.where(labelled[:, None, None], points - truth[..., :2], outside)).sum(axis=3)
    errors = distances / np.square(2 * np.array(sigmas)) / (areas[:, None] + np.spacing(1)) / 2
    weights = np.where(labelled[:, None], weights, 1)
    similarity: Reals = (np.exp(-errors) * weights).sum(axis=2) / weights.sum(axis=1)
    return similarity
