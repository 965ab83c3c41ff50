"""What an image file says of itself, found without decoding it."""

import os
import struct
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

import PIL.Image
from PIL.ExifTags import Base as Tag

from harness.support.errors import InputError
from harness.support.limits import IMAGE_PIXELS

_ENDINGS = {"JPEG": b"\xff\xd9", "PNG": b"IEND\xaeB`\x82"}
_TAIL = 4096
_TOO_LARGE = f"it has more than the limit of {IMAGE_PIXELS:,} pixels"


@dataclass(frozen=True)
class Header:
    path: Path
    stored: tuple[int, int]
    """Width and height, before any turning."""
    orientation: int
    """EXIF's, in which 1 is as stored."""
    ordinary_jpeg: bool
    """Grey or YCbCr."""
    cut_short: bool
    """Its format's end marker is not near the end, so only decoding can tell whether it is whole."""

    @property
    def upright(self) -> tuple[int, int]:
        return self.stored[::-1] if self.orientation > 4 else self.stored


def read_header(path: Path) -> Header:
    with opened(path) as image, path.open("rb") as file:
        tags = getattr(image, "tag_v2", None)  # Pillow gives a TIFF's size as turned.
        stored = (tags[Tag.ImageWidth], tags[Tag.ImageLength]) if tags else image.size
        cut_short = not _has_ending(image, file)
        return Header(path, stored, orientation_of(image, path), _is_ordinary(image), cut_short)


def _has_ending(image: Any, file: IO[bytes]) -> bool:
    """Some cameras append data. A thumbnail's marker stands before the pixels, where Pillow has stopped."""
    if image.format not in _ENDINGS:
        return True
    file.seek(max(image.fp.tell(), file.seek(0, os.SEEK_END) - _TAIL))
    return _ENDINGS[image.format] in file.read()


def has_jpeg_ending(data: bytes) -> bool:
    return _ENDINGS["JPEG"] in data[-_TAIL:]


def _is_ordinary(image: Any) -> bool:
    if image.format != "JPEG" or image.mode not in ("RGB", "L"):
        return False
    named_rgb = bytes(component[0] for component in image.layer) == b"RGB"
    return image.mode == "L" or not (named_rgb or image.info.get("adobe_transform") == 0)


def orientation_of(image: PIL.Image.Image, path: Path) -> int:
    """Ask before a TIFF is loaded. Damaged EXIF counts as none, as it does in viewers."""
    if image.format == "PNG" and b"eXIf" not in path.read_bytes():
        return 1  # Pillow would decode all of it, in case EXIF follows the pixels.
    with suppress(SyntaxError, ValueError, struct.error):
        if (value := image.getexif().get(Tag.Orientation, 1)) in range(1, 9):
            return int(value)
    return 1


@contextmanager
def opened(path: Path) -> Iterator[PIL.Image.Image]:
    """Whatever is wrong with the file, here or in the block, is an `InputError` that names it."""
    try:
        with PIL.Image.open(path) as image:
            if image.width * image.height > IMAGE_PIXELS:
                raise InputError(f"{path}: {_TOO_LARGE}")
            if image.mode == "F":
                raise InputError(f"{path}: its pixels are floats, of no known range; save it in 8 or 16 bits")
            yield image
    except PIL.UnidentifiedImageError:
        raise InputError(f"{path}: not an image in a known format") from None
    except PIL.Image.DecompressionBombError:
        raise InputError(f"{path}: {_TOO_LARGE}") from None
    except (OSError, SyntaxError, ValueError, EOFError, LookupError, struct.error) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"{path}: cannot read the image: {cause}") from None
