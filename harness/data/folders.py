"""Finding the files of a data set that is kept as folders."""

import os
from collections.abc import Collection, Sequence
from pathlib import Path, PurePosixPath

from harness.data.annotations import ImageId
from harness.support.errors import InputError

IMAGE_SUFFIXES = (
    ".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".webp", ".tif", ".tiff", ".ppm", ".pgm", ".mpo", ".avif",
    ".jp2", ".heic", ".dng",
)  # fmt: skip
_VALIDATION = ("val", "valid", "validation")


def files_below(folder: Path, suffixes: Collection[str]) -> list[Path]:
    """Links are followed, but not in a circle. Hidden files, such as those that macOS adds, are left out."""

    def refuse(error: OSError) -> None:
        raise InputError(f"{error.filename}: cannot read the folder: {error.strerror}")

    found, seen = [], set[Path]()
    for parent, folders, names in os.walk(folder, onerror=refuse, followlinks=True):
        if (real := Path(parent).resolve()) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if name[0] != "." and name != "__MACOSX")
        found += [Path(parent, x) for x in names if x[0] != "." and Path(x).suffix.lower() in suffixes]
    return sorted(found)


def split_spellings(split: str) -> tuple[str, ...]:
    """Return the names that a split may go by, with the given one first."""
    return (split, *_VALIDATION) if split in _VALIDATION else (split,)


def split_folder(parent: Path, split: str) -> Path | None:
    folders = (parent / name for name in split_spellings(split))
    return next(filter(os.path.isdir, folders), None)


def image_ids(names: Sequence[str]) -> Sequence[ImageId]:
    """An id is the file's stem, as a number if all are numbers, as in Ultralytics' results files."""
    stems = [PurePosixPath(name).stem for name in names]
    numbers = [int(stem) for stem in stems if stem.isdecimal() and len(stem) < 19]
    if len(set(numbers)) == len(names):
        return numbers
    return stems if len(set(stems)) == len(names) else names
