"""The bilinear resizes that detectors are trained with."""

from typing import Literal, cast

import numpy as np
import PIL.Image

from harness.support.arrays import Floats, Image, Ints

Interpolation = Literal["darknet", "opencv", "pillow", "opencv-exact"]
DESCRIPTIONS = {
    "darknet": "bilinear, corners aligned",
    "opencv": "bilinear, pixel centres aligned",
    "opencv-exact": "bilinear, in OpenCV's fixed point",
    "pillow": "bilinear, antialiased as in Pillow",
}


def resized_planes(image: Image, width: int, height: int, interpolation: Interpolation) -> Floats:
    """Return [3, height, width]."""
    if interpolation == "pillow":  # Each pass rounds. Left to itself, Pillow may choose their order.
        narrow = PIL.Image.fromarray(image).resize((width, len(image)), PIL.Image.Resampling.BILINEAR)
        result = narrow.resize((width, height), PIL.Image.Resampling.BILINEAR)
        return np.asarray(result, np.float32).transpose(2, 0, 1)
    planes = np.ascontiguousarray(image.transpose(2, 0, 1))
    if interpolation == "opencv-exact":
        return _in_fixed_point(planes, width, height)
    before, after, weight = _taps(image.shape[1], width, interpolation)
    rows = planes.take(before, axis=2) * (1 - weight) + planes.take(after, axis=2) * weight
    before, after, weight = _taps(image.shape[0], height, interpolation)
    resized = rows[:, before] * (1 - weight[:, None]) + rows[:, after] * weight[:, None]
    return cast(Floats, np.rint(resized, out=resized) if interpolation == "opencv" else resized)


def _in_fixed_point(planes: Image, width: int, height: int) -> Floats:
    """OpenCV's weights have 11 bits, and it drops low bits of each product of its second pass."""

    def taps(source: int, target: int) -> tuple[Ints, Ints, Ints, Ints]:
        position = ((2 * np.arange(target) + 1) * source - target).astype(np.float32) / np.float32(2 * target)
        before = np.floor(position).astype(np.int32)
        weight = position - before.astype(np.float32)
        first, second = (np.rint(x * np.float32(2048)).astype(np.int32) for x in (1 - weight, weight))
        return before.clip(0, source - 1), (before + 1).clip(0, source - 1), first, second

    before, after, first, second = taps(planes.shape[2], width)
    rows = (planes.take(before, axis=2) * first + planes.take(after, axis=2) * second) >> 4
    before, after, first, second = taps(planes.shape[1], height)
    sums = (rows[:, before] * first[:, None] >> 16) + (rows[:, after] * second[:, None] >> 16)
    return cast(Floats, ((sums + 2) >> 2).astype(np.float32))


def _taps(source: int, target: int, interpolation: Interpolation) -> tuple[Ints, Ints, Floats]:
    """Return, for each target position, its two source positions and the weight of the second."""
    index, half = np.arange(target, dtype=np.float32), np.float32(0.5)
    if interpolation == "darknet":
        position = index * (np.float32(source - 1) / np.float32(max(target - 1, 1)))
    else:
        position = np.maximum((index + half) * (np.float32(source) / np.float32(target)) - half, 0)
    before = np.minimum(position.astype(np.int32), source - 1)
    return before, np.minimum(before + 1, source - 1), position - before.astype(np.float32)
