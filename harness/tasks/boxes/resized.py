"""A network's head at another input size."""

import math
from dataclasses import replace

from harness.tasks.boxes.head import Head
from harness.tasks.boxes.levels import LevelHead
from harness.tasks.boxes.postprocess import AnyHead
from harness.tasks.boxes.table import Level, TableHead
from harness.tasks.preprocess import Size


def resized_levels(head: LevelHead, size: Size) -> LevelHead:
    columns = ((x, plane) for plane in head.planes for x in (plane.geometry, plane.scores, plane.objectness))
    strides = {column.output: plane.stride for column, plane in columns if column}
    if carried := head.carried:
        strides |= {x.output: plane.stride for x, plane in zip(carried.columns, head.planes, strict=True)}
        if carried.maps is not None:
            strides[carried.maps] = carried.extent[0] / head.shapes[carried.maps][2]
        head = replace(head, carried=replace(carried, extent=(float(size.width), float(size.height))))
    return replace(head, shapes=tuple((x[0], *grid_at(size, strides[n])) for n, x in enumerate(head.shapes)))


def resized_head(head: AnyHead, old: Size, new: Size, dense: bool) -> tuple[AnyHead, tuple[float, float]]:
    """Return it with the network pixels in one pixel of its boxes. Both sizes are multiples of its strides.

    Boxes that are fractions keep their unit, so that all sizes can share a plugin.
    """
    if isinstance(head, LevelHead):
        return resized_levels(head, new), (1, 1)
    if isinstance(head, Head):
        counts = ((round(new.height / x.cell_height), round(new.width / x.cell_width)) for x in head.grids)
        grids = (replace(x, rows=n[0], columns=n[1]) for x, n in zip(head.grids, counts, strict=True))
        return replace(head, grids=tuple(grids)), (1, 1)
    assert isinstance(head, TableHead)
    in_pixels, boxes = (
        head.unit == (1, 1),
        head.boxes * math.prod(new) // math.prod(old) if dense else head.boxes,
    )
    shapes = [(*x[:-1], boxes) if head.transposed and len(x) < 3 else (boxes, *x[1:]) for x in head.shapes]
    if (carried := head.carried) and carried.maps is not None:
        channels, _, columns = head.shapes[carried.maps]
        shapes[carried.maps] = (channels, *grid_at(new, old.width / columns))
    if carried and in_pixels:
        carried = replace(carried, extent=(float(new.width), float(new.height)))
    levels = tuple(Level(x.stride, *grid_at(new, x.stride)) for x in head.levels)
    head = replace(head, boxes=boxes, shapes=tuple(shapes), levels=levels, carried=carried)
    return head, (1, 1) if in_pixels else (new.width / old.width, new.height / old.height)


def grid_at(size: Size, stride: float) -> tuple[int, int]:
    return math.ceil(size.height / stride), math.ceil(size.width / stride)
