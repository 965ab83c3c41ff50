"""Decoding of keypoints, in NumPy. This defines the result of `plugins/keypoints.cu`."""

from collections.abc import Sequence

import numpy as np

from harness.support.arrays import Floats, Indices
from harness.tasks.boxes.rounding import series_sigmoid
from harness.tasks.boxes.table import TableHead
from harness.tasks.carried import CarryingHead, carried_of, carried_values, cells_of


@np.errstate(all="ignore")
def network_points(outputs: Sequence[Floats], head: CarryingHead, rows: Indices) -> Floats:
    """Return x and y in network pixels, and the visibility, which is 1 if the model gives none."""
    values = carried_values(outputs, head, rows)
    points = np.ones((*values.shape[:2], 3), np.float32)
    if isinstance(head, TableHead):
        points[..., : values.shape[2]] = values
        points[..., :2] *= np.array(head.unit, np.float32)
        return points
    (gain, offset), (cells, strides) = map(np.float32, carried_of(head).coding), cells_of(head, rows)
    points[..., :2] = (values[..., :2] * gain + (cells[:, None] + offset)) * strides[:, None, None]
    if values.shape[2] == 3:
        points[..., 2] = series_sigmoid(values[..., 2])
    return points


@np.errstate(all="ignore")
def image_points(points: Floats, mappings: Floats) -> Floats:
    """Map and clip them as boxes are, with one of `image_mappings` for each detection, or one for all."""
    margin, scale, size = mappings[:, :, None, :2]
    mapped = np.nan_to_num(points, posinf=1e30, neginf=-1e30)
    mapped[..., :2] = ((mapped[..., :2] - margin) * scale).clip(0, size)
    return mapped
