"""An evaluation set: annotations, and the image files that they describe."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

from harness.data.annotations import Annotations, annotated_size
from harness.data.formats import read_annotations
from harness.data.headers import Header, read_header
from harness.data.images import ImageFile, checked_file, upright_by_size
from harness.data.locating import locate_images
from harness.support.console import progress, warn
from harness.support.errors import InputError
from harness.support.files import FILES_AT_ONCE, content_key, file_digest
from harness.support.waiting import map_in_threads

Orientation = Literal["auto", "exif", "stored"]


@dataclass(frozen=True)
class Dataset:
    annotations: Annotations
    files: list[ImageFile]
    """One for each of `annotations.images`."""
    digests: Sequence[str] = ()
    """The SHA-256 of each file. A copy for another machine has none."""
    stamps: Sequence[object] = ()

    def digest(self) -> str:
        """Return a key that changes with the annotations, with any image's content, and with its decoder."""
        return content_key(self.key, [file.plain_jpeg for file in self.files])

    @cached_property
    def key(self) -> str:
        """The same for the same images and objects, on any machine."""
        truth, unturned = self.annotations, [n for n, file in enumerate(self.files) if not file.upright]
        parts = truth.images, truth.boxes, sorted(truth.categories.items()), self.digests
        return content_key(*parts, *filter(None, [unturned]))

    def require_unchanged(self) -> None:
        """Raise if an image is no longer the one that `key` names, as its results would be mislabelled."""
        for path, stamp, digest in zip((x.path for x in self.files), self.stamps, self.digests, strict=True):
            if (now := _stamp(path)) != stamp and (now is None or file_digest(path) != digest):
                raise InputError(f"{path}: it was changed or removed during the run; run it again")


def _stamp(path: Path) -> object:
    """Unlike the time of modification, that of the last change cannot be set back."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def load_dataset(
    annotations_path: Path,
    folder: Path,
    limit: int | None = None,
    allow_gpu: bool = True,
    orientation: Orientation = "auto",
    format_name: str | None = None,
) -> Dataset:
    annotations = read_annotations(annotations_path, format_name).first(limit)
    paths, headers = locate_images(annotations, annotations.images, folder), []
    with progress("Checking images") as report:
        # Threads read the files, which slow disks need. Parsing holds the interpreter, so one thread does it.
        stamps, digests = list(map(_stamp, paths)), []
        for digest in map_in_threads(_digest, paths, FILES_AT_ONCE):
            digests.append(digest)
            report("", len(digests), 2 * len(paths))
        for header in map(read_header, paths):
            headers.append(header)
            report("", len(paths) + len(headers), 2 * len(paths))
        upright = _orientations(annotations, headers, orientation)
        pairs = zip(headers, upright, strict=True)
        files = map_in_threads(lambda pair: checked_file(*pair, allow_gpu), pairs, FILES_AT_ONCE)
        return Dataset(annotations, list(files), digests, stamps)


def _digest(path: Path) -> str:
    try:
        return file_digest(path)
    except OSError as error:
        raise InputError(f"{path}: cannot read the image: {error.strerror}") from None


def _orientations(annotations: Annotations, headers: Sequence[Header], asked: Orientation) -> list[bool]:
    """Whether each image was annotated upright. Its size tells for a quarter turn, but not for a half."""
    told = [upright_by_size(*x) for x in zip(headers, map(annotated_size, annotations.images), strict=True)]
    if asked != "auto":
        usual = asked == "exif"
        if (not usual) in told:
            path = headers[told.index(not usual)].path
            raise InputError(
                f"{path}: its width and height in the annotations rule out `orientation: {asked}`"
            )
    else:
        usual = told.count(True) >= told.count(False)
        unsure = [x for x, known in zip(headers, told, strict=True) if known is None and x.orientation > 1]
        if unsure and (True in told) == (False in told):
            warn(
                f"{annotations.path} does not show whether {len(unsure)} images, such as "
                f"{unsure[0].path.name}, were turned by their EXIF tag for labelling, so they are "
                f"{'' if usual else 'not '}turned; set dataset.orientation to exif or stored"
            )
    return [
        x.orientation == 1 or (usual if known is None else known)
        for x, known in zip(headers, told, strict=True)
    ]
