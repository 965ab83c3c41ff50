"""COCO's three forms of a mask: polygons, run lengths, and compressed run lengths."""

from contextlib import suppress
from typing import Any

import numpy as np
from hotcoco import mask as rle
from numpy.typing import NDArray

from harness.data.annotations import ImageRecord, annotated_size
from harness.tasks.base import numbers

Rle = dict[str, Any]
Outline = Rle | list[NDArray[np.float64]]
"""Polygons wait for the size of the detections, since annotations need not have their image's."""


def checked_outline(value: object, image: ImageRecord) -> Outline:
    """Raise `ValueError` with the cause."""
    if isinstance(value, dict):
        return _checked_runs(value, annotated_size(image))
    if not isinstance(value, list):
        raise ValueError("its segmentation should be a list of polygons, or run lengths")
    parts = value if value and isinstance(value[0], list) else [value]
    polygons = [numbers(part, "a polygon") for part in parts if part != []]
    for polygon in polygons:
        if len(polygon) < 6 or len(polygon) % 2:
            raise ValueError(
                f"a polygon needs x and y of three points or more, but has {len(polygon)} numbers"
            )
    return polygons


def _checked_runs(value: dict[str, Any], expected: tuple[int, int] | None) -> Rle:
    match value:
        case {"size": [int(height), int(width)], "counts": str() | list() as counts} if (
            min(height, width) > 0 and height * width < 2**31
        ):
            pass
        case _:
            raise ValueError("run lengths need `size`, as height and width, and `counts`")
    if expected not in (None, (width, height)):
        raise ValueError("its mask is {}x{}, but its image is {}x{}".format(width, height, *expected or ()))
    if isinstance(counts, list):
        lengths = numbers(counts, "`counts`")
        if (lengths < 0).any() or (lengths % 1).any():
            raise ValueError("`counts` should be whole numbers, from 0 up")
        counts = lengths.astype(int).tolist()
    runs = rle.frPyObjects({"size": [height, width], "counts": counts}, height, width)
    with suppress(ValueError):  # hotcoco refuses runs that are too long, but not those that are too short.
        if height * width > 1 and rle.area({**runs, "size": [1, height * width - 1]}) >= 0:
            runs = {}
    if not runs:
        raise ValueError(f"its run lengths do not add up to {width}x{height} pixels")
    return runs


def rle_from_outline(outline: Outline, height: int, width: int) -> Rle:
    if isinstance(outline, dict):
        return outline
    return rle.merge([rle.fr_poly(polygon.tolist(), height, width) for polygon in outline])


def outline_from_box(x: float, y: float, width: float, height: float) -> Outline:
    return [np.array([x, y, x, y + height, x + width, y + height, x + width, y])]
