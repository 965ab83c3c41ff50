"""Darknet's preprocessing in NumPy, and the way back from network pixels to image pixels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from harness.arrays import Floats, Image, Ints

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
LETTERBOX_FILL = 0.5


class Placement(NamedTuple):
    """The part of the network input that a resized image covers."""

    left: int
    top: int
    width: int
    height: int


@dataclass(frozen=True)
class Preprocess:
    """Planar RGB (or grey) in 0..1, resized bilinearly with corners aligned."""

    width: int
    height: int
    channels: int = 3
    letterbox: bool = False

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    def place(self, image_width: int, image_height: int) -> Placement:
        width, height = self.width, self.height
        if self.letterbox and width * image_height < height * image_width:
            height = max(1, image_height * width // image_width)
        elif self.letterbox:
            width = max(1, image_width * height // image_height)
        return Placement((self.width - width) // 2, (self.height - height) // 2, width, height)


def tensor_from_image(image: Image, preprocess: Preprocess) -> Floats:
    """Return the network input for one image. This defines the result of `plugins/preprocess.cu`."""
    left, top, width, height = preprocess.place(image.shape[1], image.shape[0])
    planes = np.ascontiguousarray(image.transpose(2, 0, 1))
    before, after, weight = _taps(image.shape[1], width)
    rows = planes.take(before, axis=2) * (1 - weight) + planes.take(after, axis=2) * weight
    before, after, weight = _taps(image.shape[0], height)
    resized = rows[:, before] * (1 - weight[:, None]) + rows[:, after] * weight[:, None]
    if preprocess.channels == 1:
        resized = resized[0] * LUMA[0] + resized[1] * LUMA[1] + resized[2] * LUMA[2]
    tensor = np.full(preprocess.shape, LETTERBOX_FILL, np.float32)
    tensor[:, top : top + height, left : left + width] = resized / np.float32(255)
    return tensor


def _taps(source: int, target: int) -> tuple[Ints, Ints, Floats]:
    """Return, for each target position, its two source positions and the weight of the second."""
    step = np.float32(source - 1) / np.float32(max(target - 1, 1))
    position = np.arange(target, dtype=np.float32) * step
    before = np.minimum(position.astype(np.int32), source - 1)
    return before, np.minimum(before + 1, source - 1), position - before.astype(np.float32)


def image_boxes(corners: Floats, preprocess: Preprocess, image_width: int, image_height: int) -> Floats:
    """Turn x1, y1, x2, y2 in network pixels into x, y, width, height, clipped to the image."""
    _, _, width, height = preprocess.place(image_width, image_height)
    # As in Darknet, the margin is not rounded here, although it was when the image was pasted.
    margin = np.array([preprocess.width - width, preprocess.height - height] * 2, np.float32) / 2
    size = np.array([image_width, image_height] * 2, np.float32)
    scale = np.array([image_width / width, image_height / height] * 2, np.float32)
    boxes: Floats = np.subtract(corners, margin) * scale
    np.minimum(np.maximum(boxes, 0, out=boxes), size, out=boxes)
    boxes[:, 2:] -= boxes[:, :2]
    return boxes
