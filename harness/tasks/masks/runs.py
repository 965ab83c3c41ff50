"""COCO's compressed run lengths, for many masks at once. This defines the result of `plugins/runs.cuh`."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from harness.support.arrays import Indices


def texts_from_ends(masks: Sequence[Indices]) -> list[bytes]:
    """Each mask is the pixels at which its runs end, counted column by column. Its first run is off."""
    if not masks:
        return []
    ends, sizes = np.concatenate(masks), np.array([len(x) for x in masks])
    firsts = np.cumsum(sizes) - sizes
    lengths = np.diff(ends, prepend=0)
    lengths[firsts] = ends[firsts]
    later = np.arange(len(ends)) - firsts.repeat(sizes) > 2
    numbers = lengths - np.roll(lengths, 2) * later
    # A number goes five bits to a character, lowest first, until the rest is only its sign.
    widths = np.frexp(numbers ^ (numbers >> 63))[1] // 5 + 1
    starts = np.cumsum(widths) - widths
    place = np.arange(widths.sum()) - starts.repeat(widths)
    codes = 48 + (numbers.repeat(widths) >> 5 * place & 31) + 32 * (place + 1 < widths.repeat(widths))
    text = codes.astype(np.uint8).tobytes()
    return [text[start:stop] for start, stop in pairwise([*starts[firsts].tolist(), len(text)])]
