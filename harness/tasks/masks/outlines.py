"""From coarse logits to masks at the image's resolution. This defines the result of `plugins/masks.cu`.

A mask is where the logits, resized bilinearly to the image, are above 0. Between two rows of the grid they
are linear, so the pixel at which a column changes its sign can be solved for, and no pixel is computed.
"""

from collections.abc import Sequence

import numpy as np

from harness.support.arrays import Floats, Indices
from harness.tasks.boxes.table import Carried
from harness.tasks.carried import CarryingHead, carried_of, carried_values
from harness.tasks.masks.runs import texts_from_ends

_LARGEST = np.float32(1e30)


class _Axis:
    """Where the image's pixels lie on the grid, along one axis."""

    def __init__(self, mapping: Floats, cells_a_pixel: float, cells: int) -> None:
        margin, scale, size = mapping
        self.size, half = int(size), np.float32(0.5)
        self.step = np.float32(cells_a_pixel) / scale
        self.origin = margin * np.float32(cells_a_pixel) + (self.step * half - half)
        place = (np.arange(self.size, dtype=np.float32) * self.step + self.origin).clip(0, cells - 1)
        self.before = place.astype(np.intp)
        self.after, self.weight = np.minimum(self.before + 1, cells - 1), place - np.floor(place)


def grid_of(head: CarryingHead) -> tuple[int, ...]:
    """Return the rows and columns of the logits."""
    carried = carried_of(head)
    return carried.shape if carried.maps is None else head.shapes[carried.maps][1:]


def cells_a_pixel(carried: Carried, grid: Sequence[int]) -> tuple[float, float]:
    return grid[1] / carried.extent[0], grid[0] / carried.extent[1]


@np.errstate(all="ignore")
def mask_texts(
    outputs: Sequence[Floats], head: CarryingHead, corners: Floats, rows: Indices, mapping: Floats
) -> list[bytes]:
    """Masks from prototypes are cut off at their boxes. Those that have logits of their own are not."""
    carried, grid, values = carried_of(head), grid_of(head), carried_values(outputs, head, rows)
    scales = cells_a_pixel(carried, grid)
    across, down = (_Axis(mapping[:, n], scales[n], grid[1 - n]) for n in range(2))
    pixels = np.ceil(((corners - mapping[0]) * mapping[1]).clip(0, mapping[2])).astype(np.intp)
    if carried.maps is None:
        pixels[:] = 0, 0, across.size, down.size
    masks = []
    for own, (x0, y0, x1, y1) in zip(values, pixels.tolist(), strict=True):
        edges = np.zeros(0, np.intp)
        if x0 < x1 and y0 < y1:
            top, left = down.before[y0], across.before[x0]
            window = np.s_[..., top : down.after[y1 - 1] + 1, left : across.after[x1 - 1] + 1]
            maps = own[window] if carried.maps is None else outputs[carried.maps][window]
            logits = (
                maps if carried.maps is None else (own @ maps.reshape(len(own), -1)).reshape(maps.shape[1:])
            )
            edges = _edges(np.fmin(np.fmax(logits.T, -_LARGEST), _LARGEST), across, down, x0, y0, x1, y1)
        total = across.size * down.size
        masks.append(np.append(edges[edges < total], total))
    return texts_from_ends(masks)


def _edges(logits: Floats, across: _Axis, down: _Axis, x0: int, y0: int, x1: int, y1: int) -> Indices:
    """From the logits that a box needs, by column, return the pixels at which the mask goes on or off."""
    left, weight, rows = across.before[x0], across.weight[x0:x1, None], logits.shape[1]
    columns = logits[across.before[x0:x1] - left] * (1 - weight) + logits[across.after[x0:x1] - left] * weight
    on = np.zeros((len(columns), rows + 2), np.bool_)
    np.greater(columns, 0, out=on[:, 1:-1])
    x, row = np.divmod(np.flatnonzero(on[:, 1:] != on[:, :-1]), rows + 1)
    above, below = columns[x, row - 1], columns[x, np.minimum(row, rows - 1)]
    place = (row + (down.before[y0] - 1)).astype(np.float32) + above / (above - below)
    y = np.ceil((place - down.origin) / down.step).clip(y0, y1)
    y[row == 0], y[row == rows] = y0, y1
    edges: Indices = (x + x0) * down.size + y.astype(np.intp)
    if (edges[1:] == edges[:-1]).any():  # Two changes within one pixel are none.
        edges, counts = np.unique(edges, return_counts=True)
        edges = edges[counts % 2 == 1]
    return edges
