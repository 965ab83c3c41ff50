"""Image files to RGB arrays."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps
from PIL.ExifTags import Base as Tag

from harness.data.headers import Header, opened, orientation_of, read_header
from harness.support.arrays import Image
from harness.support.errors import InputError
from harness.support.waiting import map_in_threads

_READ_AHEAD = 16


@dataclass(frozen=True)
class ImageFile:
    path: Path
    upright: bool = True
    """Whether to apply the EXIF orientation."""
    plain_jpeg: bool = False
    """Whether the GPU may decode it: an RGB or grey JPEG that needs no turning."""
    pixels: int = field(default=0, compare=False)


def image_file(path: Path, annotated: tuple[int, int] | None = None, allow_gpu: bool = True) -> ImageFile:
    """Check a file, and find the orientation that has the annotated width and height."""
    header = read_header(path)
    return checked_file(header, upright_by_size(header, annotated) is not False, allow_gpu)


def upright_by_size(header: Header, annotated: tuple[int, int] | None) -> bool | None:
    """Whether an image was annotated upright or as stored. None means that its size does not tell."""
    if annotated not in (None, header.stored, header.upright):
        raise InputError(
            f"{header.path}: its width and height are {header.stored}, but the annotations say {annotated}"
        )
    return None if annotated is None or header.stored == header.upright else annotated == header.upright


def checked_file(header: Header, upright: bool, allow_gpu: bool) -> ImageFile:
    plain_jpeg = allow_gpu and header.ordinary_jpeg and header.orientation == 1
    file = ImageFile(header.path, upright, plain_jpeg, math.prod(header.stored))
    if header.cut_short:
        read_image(file)
    return file


def image_sizes(files: Sequence[ImageFile]) -> list[tuple[int, int]]:
    """Return the widths and heights that `read_image` will give."""
    headers = map_in_threads(read_header, [file.path for file in files])
    return [x.upright if file.upright else x.stored for file, x in zip(files, headers, strict=True)]


def read_image(file: ImageFile) -> Image:
    with opened(file.path) as image:
        orientation = orientation_of(image, file.path)
        if image.format == "TIFF":  # Pillow turns these as it loads them, which may have to be undone.
            orientation = 1 if file.upright else {6: 8, 8: 6}.get(orientation, orientation)
        elif not file.upright:
            orientation = 1
        if orientation == 1:
            return _rgb(image)
        bare = PIL.Image.fromarray(_rgb(image))  # Turning writes the EXIF again, which odd tags can fail.
        bare.getexif()[Tag.Orientation] = orientation
        return np.asarray(PIL.ImageOps.exif_transpose(bare))


def _rgb(image: PIL.Image.Image) -> Image:
    """Any alpha channel is dropped, and 16 bits keep their upper 8, as in OpenCV."""
    if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
        if (grey := np.asarray(image)).min() < 0 or grey.max() > 0xFFFF:
            raise ValueError("its pixels do not fit 16 bits")
        return np.repeat((grey >> 8).astype(np.uint8)[..., None], 3, axis=2)
    image.load()
    image.info.pop("transparency", None)
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def read_batches(files: Sequence[ImageFile], batch: int) -> Iterator[list[Image]]:
    """Yield the images in order, decoding a few ahead on other threads. The last batch may be short."""
    pending: deque[Future[Image]] = deque()
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, len(files), batch):
            upcoming = files[start + len(pending) : start + batch + _READ_AHEAD]
            pending.extend(pool.submit(read_image, file) for file in upcoming)
            yield [pending.popleft().result() for _ in range(min(batch, len(pending)))]
