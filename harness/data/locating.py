"""From a COCO file's `file_name`s to files. Labelling tools write the names that their own server used."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path, PurePosixPath
from urllib.parse import unquote

from harness.data.annotations import Annotations, ImageRecord
from harness.support.console import warn
from harness.support.errors import InputError
from harness.support.files import as_stored

_exists = os.path.exists  # Unlike Path's, it accepts any name.


def locate_images(annotations: Annotations, records: Sequence[ImageRecord], folder: Path) -> list[Path]:
    """Return the file of each record, or raise with the first that is missing."""
    if not folder.is_dir():
        raise InputError(f"{folder}: the image folder does not exist")
    subset = annotations.path.stem.removeprefix("instances_")  # CVAT's folder for these annotations.
    paths, missing, guessed, names = [], [], [], dict[Path, str]()
    for record in records:
        if not (name := record.get("file_name")):
            raise InputError(f"{annotations.path}: image {record['id']!r} has no file_name")
        path = as_stored(folder / name)
        if not _exists(path):
            if found := next(filter(_exists, map(as_stored, _elsewhere(folder, name, subset))), None):
                guessed.append((name, path := found))
            else:
                missing.append(path)
        if (other := names.setdefault(path, name)) != name:
            raise InputError(f"{annotations.path}: '{other}' and '{name}' would both be read from {path}")
        paths.append(path)
    if missing:
        more = f"; {len(missing) - 1} more of the {len(paths)} are missing too" if missing[1:] else ""
        raise InputError(f"{missing[0]}: cannot read the image: there is no such file{more}")
    if guessed:
        warn(
            f"{annotations.path}: {len(guessed)} images are not where their names say; "
            f"'{guessed[0][0]}', for one, is read from {guessed[0][1]}"
        )
    return paths


def _elsewhere(folder: Path, name: str, subset: str) -> Iterator[Path]:
    plain = name.replace("\\", "/")
    for text in dict.fromkeys((plain, unquote(plain.rpartition("?d=")[2]))):
        yield folder / text
        yield folder / subset / text
        # Where the named folder exists, an image is simply missing, and a namesake is another image.
        parts = PurePosixPath(text.lstrip("/")).parts
        if parts[1:] and not _exists((folder / text).parent):
            for start in range(len(parts)):
                yield from (base.joinpath(*parts[start:]) for base in (folder, folder / "images"))
