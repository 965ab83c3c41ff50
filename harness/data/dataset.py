"""An evaluation set: annotations, and the image files that they describe."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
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

    def digest(self) -> str:
        """Return a key that changes with the annotations, with any image's content, and with its decoder."""
        return content_key(self.key, [file.plain_jpeg for file in self.files])

    @cached_property
    def key(self) -> str:
        """The same for the same images and objects, on any machine."""
        truth = self.annotations
        with ThreadPoolExecutor(4) as pool:
            digests = list(pool.map(file_digest, (file.path for file in self.files)))
        return content_key(truth.images, truth.boxes, sorted(truth.categories.items()), digests)


def load_dataset(
    annotations_path: Path, folder: Path, limit: int | None = None, allow_gpu: bool = True
) -> Dataset:
    annotations = read_annotations(annotations_path).first(limit)
    if not folder.is_dir():
        raise InputError(f"{folder}: the image folder does not exist")
    files = []
    with progress("Checking images") as report:
        for record in annotations.images:
            if "file_name" not in record:
                raise InputError(f"{annotations_path}: image {record['id']!r} has no file_name")
            width, height = record.get("width"), record.get("height")
            size = (width, height) if width and height else None
            files.append(image_file(folder / record["file_name"], size, allow_gpu))
            report("", len(files), len(annotations.images))
    return Dataset(annotations, files)
