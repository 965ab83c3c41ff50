"""Image files to RGB arrays."""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageOps

from harness.arrays import Image
from harness.errors import InputError

_EXIF_ORIENTATION = 0x0112
_READ_AHEAD = 16


@dataclass(frozen=True)
class ImageFile:
    path: Path
    upright: bool = True
    """Whether to apply the EXIF orientation."""
    plain_jpeg: bool = False
    """Whether the GPU may decode it: an RGB or grey JPEG that needs no turning."""


def image_file(path: Path, annotated: tuple[int, int] | None = None, allow_gpu: bool = True) -> ImageFile:
    """Check a file's header, and find the orientation that has the annotated width and height."""
    with _opened(path) as image:
        stored, ordinary = image.size, image.format == "JPEG" and image.mode in ("RGB", "L")
        # Asking a PNG for EXIF that its header does not have would decode all of it.
        has_exif = image.format != "PNG" or "exif" in image.info
        orientation = image.getexif().get(_EXIF_ORIENTATION) if has_exif else None
    upright = annotated in (None, stored[::-1] if orientation in (5, 6, 7, 8) else stored)
    if not upright and annotated != stored:
        raise InputError(f"{path}: its width and height are {stored}, but the annotations say {annotated}")
    return ImageFile(path, upright, plain_jpeg=allow_gpu and ordinary and orientation in (None, 1))


def read_image(file: ImageFile) -> Image:
    with _opened(file.path) as image:
        if file.upright:
            PIL.ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # Pillow would clip 16-bit grey, not scale it.
            return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, axis=2)
        return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def read_batches(files: Sequence[ImageFile], batch: int) -> Iterator[list[Image]]:
    """Yield the images in order, decoding a few ahead on other threads. The last batch may be short."""
    pending: deque[Future[Image]] = deque()
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, len(files), batch):
            upcoming = files[start + len(pending) : start + batch + _READ_AHEAD]
            pending.extend(pool.submit(read_image, file) for file in upcoming)
            yield [pending.popleft().result() for _ in range(min(batch, len(pending)))]


@contextmanager
def _opened(path: Path) -> Iterator[PIL.Image.Image]:
    try:
        with PIL.Image.open(path) as image:
            yield image
    except PIL.UnidentifiedImageError:
        raise InputError(f"{path}: not an image in a known format") from None
    except (OSError, SyntaxError, ValueError, PIL.Image.DecompressionBombError) as error:
        raise InputError(
            f"{path}: cannot read the image: {getattr(error, 'strerror', None) or error}"
        ) from None
