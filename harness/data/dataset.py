"""An evaluation set: annotations, and the image files that they describe."""

from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from harness.data.annotations import Annotations, DataSource, Orientation, TaskTruth, annotated_size
from harness.data.examining import Examined, examine, file_stamp, image_digest
from harness.data.formats import read_with_folder
from harness.data.headers import Header
from harness.data.images import ImageFile, checked_file, upright_by_size
from harness.data.locating import locate_images
from harness.support.child_pool import children_mapping
from harness.support.console import progress, warn
from harness.support.digests import FILES_AT_ONCE
from harness.support.errors import InputError
from harness.support.files import content_key
from harness.support.machine import usable_cores
from harness.support.waiting import map_in_threads

_FILES_A_PROCESS = 500
"""Fewer are examined in the time that a process takes to start."""
_MOST_PROCESSES = 16


@dataclass(frozen=True)
class Dataset:
    annotations: Annotations
    files: list[ImageFile]
    """One for each of `annotations.images`."""
    digests: Sequence[str] = ()
    """The SHA-256 of each file. A copy for another machine has none."""
    stamps: Sequence[object] = ()
    details: Mapping[str, TaskTruth] = field(default_factory=dict)
    """By task, for those that a model has and the annotations can score."""

    def digest(self) -> str:
        """Return a key that changes with the annotations, with any image's content, and with its decoder."""
        return content_key(self.key, [file.plain_jpeg for file in self.files])

    @cached_property
    def key(self) -> str:
        """The same for the same images and objects, on any machine."""
        truth, unturned = self.annotations, [n for n, file in enumerate(self.files) if not file.upright]
        parts = truth.images, truth.boxes, sorted(truth.categories.items()), self.digests
        return content_key(*parts, *filter(None, [unturned]))

    def with_objects(self) -> list[ImageFile]:
        ids = {box["image_id"] for box in self.annotations.boxes}
        return [
            file
            for file, image in zip(self.files, self.annotations.images, strict=True)
            if image["id"] in ids
        ]

    def require_unchanged(self) -> None:
        """Raise if an image is no longer the one that `key` names, as its results would be mislabelled."""
        for path, stamp, digest in zip((x.path for x in self.files), self.stamps, self.digests, strict=True):
            if (now := file_stamp(path)) != stamp and (now is None or image_digest(path) != digest):
                raise InputError(f"{path}: it was changed or removed during the run; run it again")


def load_dataset(
    annotations_path: Path,
    folder: Path | None,
    limit: int | None = None,
    allow_gpu: bool = True,
    orientation: Orientation = "auto",
    format_name: str | None = None,
    split: str | None = None,
) -> Dataset:
    whole, folder = read_with_folder(DataSource(annotations_path, folder, split, orientation), format_name)
    annotations = whole.first(limit)
    paths, found = locate_images(annotations, annotations.images, folder), list[Examined]()
    with progress("Checking images") as report, closing(_examined(paths)) as parts:
        for part in parts:
            found += part
            report("", len(found), len(paths))
        stamps, digests, headers = map(list, zip(*found, strict=True))
        pairs = zip(headers, _orientations(annotations, headers, orientation), strict=True)
        files = map_in_threads(lambda pair: checked_file(*pair, allow_gpu), pairs, FILES_AT_ONCE)
        return Dataset(annotations, list(files), digests, stamps)


def _examined(paths: Sequence[Path]) -> Generator[list[Examined], None, None]:
    """Parsing a header holds the interpreter, so a large data set takes several processes."""
    names = list(map(str, paths))
    parts = [names[start : start + FILES_AT_ONCE] for start in range(0, len(names), FILES_AT_ONCE)]
    if (processes := min(len(paths) // _FILES_A_PROCESS, usable_cores(), _MOST_PROCESSES)) > 1:
        with children_mapping(examine, processes) as mapped:
            yield from mapped(parts)
    else:
        yield from map_in_threads(examine, parts)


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
