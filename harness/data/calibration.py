"""The images that a precision is tuned on: a folder, or a file that lists them."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from harness.data.annotations import Annotations
from harness.data.images import ImageFile, image_file
from harness.data.locating import locate_images
from harness.support.digests import file_digests
from harness.support.errors import InputError
from harness.support.files import as_stored, read_text, user_path

_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm")


@dataclass(frozen=True)
class CalibrationImages:
    files: Sequence[ImageFile]

    @cached_property
    def digests(self) -> list[str]:
        return file_digests(file.path for file in self.files)

    def spread(self, count: int) -> "CalibrationImages":
        """Return at most this many, evenly spaced, since neighbours are often alike."""
        return CalibrationImages([self.files[index] for index in _evenly(len(self.files), count)])


def find_calibration_images(source: Path, count: int) -> CalibrationImages:
    if source.is_dir():
        found = (path for path in source.rglob("*") if path.suffix.lower() in _SUFFIXES)
        paths = sorted(path for path in found if not any(x[0] == "." for x in path.relative_to(source).parts))
    elif source.exists():
        lines = (line.strip() for line in read_text(source).splitlines())
        paths = [_listed(source, line) for line in lines if line and not line.startswith("#")]
    else:
        raise InputError(f"{source}: the calibration images do not exist")
    if not paths:
        raise InputError(f"{source}: there are no calibration images in it")
    return CalibrationImages([image_file(paths[index]) for index in _evenly(len(paths), count)])


def held_out_images(truth: Annotations, folder: Path, limit: int, count: int) -> CalibrationImages:
    """Take from the images that a data set's limit leaves out."""
    if not (rest := [record for record in truth.images[limit:] if "file_name" in record]):
        raise InputError(f"{truth.path}: a limit of {limit} leaves no images for calibration")
    chosen = [rest[index] for index in _evenly(len(rest), count)]
    return CalibrationImages(list(map(image_file, locate_images(truth, chosen, folder))))


def _listed(source: Path, line: str) -> Path:
    """A path starts from the list's folder, or else, as in Darknet, from the current one."""
    beside = as_stored(source.parent / user_path(line))
    return Path(line).absolute() if Path(line).exists() and not beside.exists() else beside


def _evenly(total: int, count: int) -> list[int]:
    return [index * total // min(count, total) for index in range(min(count, total))]
