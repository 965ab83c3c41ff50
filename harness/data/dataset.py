"""An evaluation set: annotations, and the image files that they describe."""

from dataclasses import dataclass
from pathlib import Path

from harness.console import progress
from harness.data.coco import Annotations, read_annotations
from harness.data.images import ImageFile, image_file
from harness.errors import InputError
from harness.files import content_key, file_digest


@dataclass(frozen=True)
class Dataset:
    annotations: Annotations
    files: list[ImageFile]
    """One for each of `annotations.images`."""
    digest: str
    """Changes with the annotations and with any image's content."""


def load_dataset(annotations_path: Path, folder: Path, limit: int | None = None) -> Dataset:
    annotations = read_annotations(annotations_path).first(limit)
    if not folder.is_dir():
        raise InputError(f"{folder}: the image folder does not exist")
    files, digests = [], []
    with progress("Checking images") as report:
        for record in annotations.images:
            if "file_name" not in record:
                raise InputError(f"{annotations_path}: image {record['id']!r} has no file_name")
            width, height = record.get("width"), record.get("height")
            files.append(
                image_file(folder / record["file_name"], (width, height) if width and height else None)
            )
            digests.append(file_digest(files[-1].path))
            report("", len(files), len(annotations.images))
    return Dataset(annotations, files, content_key(file_digest(annotations_path), digests))
