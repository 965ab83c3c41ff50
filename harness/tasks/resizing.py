"""The three bilinear resizes that detectors are trained with."""

from typing import Literal, cast

import numpy as np
import PIL.Image

from harness.support.arrays import Floats, Image, Ints

Interpolation = Literal["darknet", "opencv", "pillow"]
DESCRIPTIONS = {
    "darknet": "bilinear, corners aligned",
    "opencv": "bilinear, pixel centres aligned",
    "pillow": "bilinear, antialiased as in Pillow",
}


def resized_planes(image: Image, width: int, height: int, interpolation: Interpolation) -> Floats:
    """Return [3, height, width]."""
    if interpolation == "pillow":  # Each pass rounds. Left to itself, Pillow may choose their order.
        narrow = PIL.Image.fromarray(image).resize((width, len(image)), PIL.Image.Resampling.BILINEAR)
        result = narrow.resize((width, height), PIL.Image.Resampling.BILINEAR)
        return np.asarray(result, np.float32).transpose(2, 0, 1)
    planes = np.ascontiguousarray(image.transpose(2, 0, 1))
    before, after, weight = _taps(image.shape[1], width, interpolation)
    rows = planes.take(before, axis=2) * (1 - weight) + planes.take(after, axis=2) * weight
    before, after, weight = _taps(image.shape[0], height, interpolation)
    resized = rows[:, before] * (1 - weight[:, None]) + rows[:, after] * weight[:, None]
    return cast(Floats, np.rint(resized, out=resized) if interpolation == "opencv" else resized)


def _taps(source: int, target: int, interpolation: Interpolation) -> tuple[Ints, Ints, Floats]:
    """Return, for each target position, its two source positions and the weight of the second."""
    index, half = np.arange(target, dtype=np.float32), np.float32(0.5)
    if interpolation == "darknet":
        position = index * (np.float32(source - 1) / np.float32(max(target - 1, 1)))
    else:
        position = np.maximum((index + half) * (np.float32(source) / np.float32(target)) - half, 0)
    before = np.minimum(position.astype(np.int32), source - 1)
    return before, np.minimum(before + 1, source - 1), position - before.astype(np.float32)
