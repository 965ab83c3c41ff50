"""Preprocessing in NumPy, and the way back from network pixels to image pixels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from harness.cuda.program import Output
from harness.data.images import ImageFile, read_batches
from harness.support.arrays import Floats, Image
from harness.tasks.preprocess_words import ByChannel, fields_from_words
from harness.tasks.resizing import DESCRIPTIONS, Interpolation, resized_planes

LUMA = np.array([0.299, 0.587, 0.114], np.float32)
LETTERBOX_FILL = 0.5
"""Darknet's, as a network input."""
MAPPING = Output("mapping", (6,), "float32")
"""An image's part of `image_mappings`, with two columns, for a plugin that works in the image's pixels."""

Triple = tuple[float, float, float]


class Region(NamedTuple):
    """The part of the network input that a resized image covers."""

    left: int
    top: int
    width: int
    height: int


@dataclass(frozen=True, init=False)
class Preprocess:
    """From an image to planes of (pixel - offset) / divisor. The defaults are Darknet's.

    The keywords after `divisors` are those of an experiment's `preprocess`. They win over the fields.
    """

    width: int
    height: int
    channels: int
    letterbox: bool
    centred: bool
    """Otherwise a letterboxed image lies in the top left corner."""
    rounded: bool
    """Otherwise the size of a letterboxed image is truncated."""
    fill: float
    """The pixel value around a letterboxed image."""
    interpolation: Interpolation
    """Darknet aligns the corners. OpenCV aligns pixel centres and rounds; Pillow also antialiases."""
    bgr: bool
    offsets: Triple
    divisors: Triple
    """These two are in the order of the network's channels."""

    def __init__(
        self,
        width: int = 640,
        height: int = 640,
        channels: int = 3,
        letterbox: bool = False,
        centred: bool = True,
        rounded: bool = False,
        fill: float = 255 * LETTERBOX_FILL,
        interpolation: Interpolation = "darknet",
        bgr: bool = False,
        offsets: ByChannel = (0.0, 0.0, 0.0),
        divisors: Triple = (255.0, 255.0, 255.0),
        *,
        scale: ByChannel | None = None,
        mean: ByChannel | None = None,
        std: ByChannel | None = None,
        color: str | None = None,
        resize: str | None = None,
        place: str | None = None,
    ) -> None:
        arguments = {key: value for key, value in locals().items() if key != "self"}
        if not np.any(offsets) and (mean is not None or std is not None):
            del arguments["offsets"]
        values = fields_from_words(arguments)
        vars(self).update((item.name, values[item.name]) for item in fields(self))

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.channels, self.height, self.width

    @property
    def size(self) -> "Size":
        return Size(self.width, self.height)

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
        return f"{colour}, {values} / {listed(self.divisors)}, {fitting}; {DESCRIPTIONS[self.interpolation]}"


ULTRALYTICS = Preprocess(640, 640, letterbox=True, rounded=True, fill=114.0, interpolation="opencv")


def tensor_from_image(image: Image, preprocess: Preprocess) -> Floats:
    """Return the network input for one image. This defines the result of `plugins/preprocess.cu`."""
    left, top, width, height = preprocess.place(image.shape[1], image.shape[0])
    resized = resized_planes(image, width, height, preprocess.interpolation)
    if preprocess.channels == 1:
        resized = resized[0] * LUMA[0] + resized[1] * LUMA[1] + resized[2] * LUMA[2]
    elif preprocess.bgr:
        resized = resized[::-1]
    tensor = np.full(preprocess.shape, preprocess.fill, np.float32)
    tensor[:, top : top + height, left : left + width] = resized
    tensor -= np.array(preprocess.offsets, np.float32)[: preprocess.channels, None, None]
    tensor /= np.array(preprocess.divisors, np.float32)[: preprocess.channels, None, None]
    return tensor


def stored_input(tensor: Floats, dtype: str, channels_last: bool) -> NDArray[Any]:
    """Return one image's input as an engine of another type or layout takes it."""
    values = np.rint(tensor).clip(0, 255) if dtype == "uint8" else tensor
    return np.ascontiguousarray(values.transpose(1, 2, 0) if channels_last else values, dtype)


def input_batches(files: Sequence[ImageFile], preprocess: Preprocess, batch: int = 1) -> Iterator[Floats]:
    """Stream the network's inputs. The last batch is filled up with repeats."""
    for images in read_batches(files, batch):
        tensors = [tensor_from_image(image, preprocess) for image in images]
        yield np.stack((tensors * batch)[:batch])


def image_boxes(corners: Floats, preprocess: Preprocess, image_width: int, image_height: int) -> Floats:
    """Turn x1, y1, x2, y2 in network pixels into x, y, width, height, clipped to the image."""
    return mapped_boxes(corners, image_mappings(preprocess, [(image_height, image_width)]))


def image_mappings(
    preprocess: Preprocess, shapes: Iterable[Sequence[int]], zoom: tuple[float, float] = (1, 1)
) -> Floats:
    """Return the margins, scales and sizes that lead back to images of these shapes, as [3, images, 4]."""
    rows = []
    for image_height, image_width, *_ in shapes:
        left, top, width, height = preprocess.place(image_width, image_height)
        margin: tuple[float, float] = left, top
        scale = image_width / width, image_height / height
        # Each project ignores one rounding that it made on the way in, and its published scores include that.
        if preprocess.letterbox and preprocess.interpolation == "opencv":
            scale = (max(image_width / preprocess.width, image_height / preprocess.height),) * 2
        elif preprocess.centred and preprocess.interpolation == "darknet":
            margin = (preprocess.width - width) / 2, (preprocess.height - height) / 2
        margin, scale = (margin[0] / zoom[0], margin[1] / zoom[1]), (scale[0] * zoom[0], scale[1] * zoom[1])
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
