"""Preprocessing in NumPy, and the way back from network pixels to image pixels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from harness.data.images import ImageFile, read_batches
from harness.support.arrays import Floats, Image, Ints

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
LETTERBOX_FILL = 0.5
"""Darknet's, as a network input."""

Interpolation = Literal["darknet", "opencv"]
Triple = tuple[float, float, float]


class Region(NamedTuple):
    """The part of the network input that a resized image covers."""

    left: int
    top: int
    width: int
    height: int


@dataclass(frozen=True)
class Preprocess:
    """From an image to planes of (pixel - offset) / divisor. The defaults are Darknet's."""

    width: int
    height: int
    channels: int = 3
    letterbox: bool = False
    centred: bool = True
    """Otherwise a letterboxed image lies in the top left corner."""
    rounded: bool = False
    """Otherwise the size of a letterboxed image is truncated."""
    fill: float = 255 * LETTERBOX_FILL
    """The pixel value around a letterboxed image."""
    interpolation: Interpolation = "darknet"
    """Both are bilinear. Darknet aligns the corners; OpenCV aligns pixel centres, and rounds the result."""
    bgr: bool = False
    offsets: Triple = (0.0, 0.0, 0.0)
    divisors: Triple = (255.0, 255.0, 255.0)
    """These two are in the order of the network's channels."""

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    def place(self, image_width: int, image_height: int) -> Region:
        def scaled(side: int, target: int, source: int) -> int:
            return max(1, round(side * (target / source)) if self.rounded else side * target // source)

        width, height = self.width, self.height
        if self.letterbox and width * image_height < height * image_width:
            height = scaled(image_height, width, image_width)
        elif self.letterbox:
            width = scaled(image_width, height, image_height)
        if not self.centred:
            return Region(0, 0, width, height)
        return Region((self.width - width) // 2, (self.height - height) // 2, width, height)

    def __str__(self) -> str:
        def listed(values: Triple) -> str:
            used = values[: self.channels]
            return f"{used[0]:g}" if len(set(used)) == 1 else f"({', '.join(f'{x:g}' for x in used)})"

        colour = "grey" if self.channels == 1 else "BGR" if self.bgr else "RGB"
        values = f"(pixel - {listed(self.offsets)})" if any(self.offsets) else "pixel"
        place = "in the centre" if self.centred else "at the top left"
        fitting = f"letterboxed {place} on {self.fill:g}" if self.letterbox else "stretched"
        aligned = "corners" if self.interpolation == "darknet" else "pixel centres"
        return f"{colour}, {values} / {listed(self.divisors)}, {fitting}; bilinear, {aligned} aligned"


ULTRALYTICS = Preprocess(640, 640, letterbox=True, rounded=True, fill=114.0, interpolation="opencv")


def tensor_from_image(image: Image, preprocess: Preprocess) -> Floats:
    """Return the network input for one image. This defines the result of `plugins/preprocess.cu`."""
    left, top, width, height = preprocess.place(image.shape[1], image.shape[0])
    planes = np.ascontiguousarray(image.transpose(2, 0, 1))
    before, after, weight = _taps(image.shape[1], width, preprocess.interpolation)
    rows = planes.take(before, axis=2) * (1 - weight) + planes.take(after, axis=2) * weight
    before, after, weight = _taps(image.shape[0], height, preprocess.interpolation)
    resized = rows[:, before] * (1 - weight[:, None]) + rows[:, after] * weight[:, None]
    if preprocess.interpolation == "opencv":
        np.rint(resized, out=resized)
    if preprocess.channels == 1:
        resized = resized[0] * LUMA[0] + resized[1] * LUMA[1] + resized[2] * LUMA[2]
    elif preprocess.bgr:
        resized = resized[::-1]
    tensor = np.full(preprocess.shape, preprocess.fill, np.float32)
    tensor[:, top : top + height, left : left + width] = resized
    tensor -= np.array(preprocess.offsets, np.float32)[: preprocess.channels, None, None]
    tensor /= np.array(preprocess.divisors, np.float32)[: preprocess.channels, None, None]
    return tensor


def input_batches(files: Sequence[ImageFile], preprocess: Preprocess, batch: int = 1) -> Iterator[Floats]:
    """Stream the network's inputs. The last batch is filled up with repeats."""
    for images in read_batches(files, batch):
        tensors = [tensor_from_image(image, preprocess) for image in images]
        yield np.stack((tensors * batch)[:batch])


def _taps(source: int, target: int, interpolation: Interpolation) -> tuple[Ints, Ints, Floats]:
    """Return, for each target position, its two source positions and the weight of the second."""
    index, half = np.arange(target, dtype=np.float32), np.float32(0.5)
    if interpolation == "darknet":
        position = index * (np.float32(source - 1) / np.float32(max(target - 1, 1)))
    else:
        position = np.maximum((index + half) * (np.float32(source) / np.float32(target)) - half, 0)
    before = np.minimum(position.astype(np.int32), source - 1)
    return before, np.minimum(before + 1, source - 1), position - before.astype(np.float32)


def image_boxes(corners: Floats, preprocess: Preprocess, image_width: int, image_height: int) -> Floats:
    """Turn x1, y1, x2, y2 in network pixels into x, y, width, height, clipped to the image."""
    return mapped_boxes(corners, image_mappings(preprocess, [(image_height, image_width)]))


def image_mappings(preprocess: Preprocess, shapes: Iterable[Sequence[int]]) -> Floats:
    """Return the margins, scales and sizes that lead back to images of these shapes, as [3, images, 4]."""
    rows = []
    for image_height, image_width, *_ in shapes:
        left, top, width, height = preprocess.place(image_width, image_height)
        margin: tuple[float, float] = left, top
        scale = image_width / width, image_height / height
        # Each project ignores one rounding that it made on the way in, and its published scores include that.
        if preprocess.letterbox and preprocess.interpolation == "opencv":
            scale = (max(image_width / preprocess.width, image_height / preprocess.height),) * 2
        elif preprocess.centred:
            margin = (preprocess.width - width) / 2, (preprocess.height - height) / 2
        rows.append((margin * 2, scale * 2, (image_width, image_height) * 2))
    return np.array(rows, np.float32).swapaxes(0, 1)


@np.errstate(over="ignore")  # They are clipped.
def mapped_boxes(corners: Floats, mappings: Floats) -> Floats:
    """Do as `image_boxes`, with one of `image_mappings` for each box, or one for all."""
    boxes: Floats = np.subtract(corners, mappings[0])
    boxes *= mappings[1]
    np.minimum(np.maximum(boxes, 0, out=boxes), mappings[2], out=boxes)
    boxes[:, 2] -= boxes[:, 0]
    boxes[:, 3] -= boxes[:, 1]
    return boxes


class Size(NamedTuple):
    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"
