"""`truth/<data>/`: the annotations that trials were scored on, and a few of the images, made small."""

import json
from collections.abc import Sequence
from contextlib import suppress
from itertools import chain, islice, permutations, zip_longest
from pathlib import Path

import PIL.Image
from pydantic_core import to_json

from harness.data.annotations import Annotations, annotated_size
from harness.data.coco import read_coco
from harness.data.dataset import Dataset
from harness.data.images import ImageFile, image_file, read_image
from harness.results.accuracy import read_image_counts
from harness.results.recovery import unless_damaged
from harness.support.errors import InputError
from harness.support.files import staged, update_bytes
from harness.tasks.boxes.breakdown import most_different

PICTURES_A_PAIR = 4
_SIDE = 480
_MOST_PAIRS = 2000


def _folder(results: Path, data: str) -> Path:
    return results / "truth" / data


def write_truth(results: Path, dataset: Dataset) -> None:
    """Write a COCO file with only the images that are scored. Each `file_name` is where the image was."""
    truth = dataset.annotations
    images = [{**x, "file_name": str(file.path)} for x, file in zip(truth.images, dataset.files, strict=True)]
    categories = [{"id": number, "name": name} for number, name in truth.categories.items()]
    # Pydantic is several times faster, but refuses a path that is not Unicode.
    boxes = to_json([{"id": number, **box} for number, box in enumerate(truth.boxes, start=1)])
    rest = json.dumps({"images": images, "categories": categories}).encode()
    update_bytes(
        _folder(results, dataset.key) / "annotations.json", b'{"annotations": %s, %s' % (boxes, rest[1:])
    )


def read_truth(results: Path, data: str) -> Annotations | None:
    path = _folder(results, data) / "annotations.json"
    return unless_damaged(read_coco, path) if path.exists() else None


def keep_pictures(results: Path, dataset: Dataset, trials: Sequence[Path], most: int) -> None:
    """Keep the images where a trial is worst against another, each pair's first before any pair's second."""
    stored = (unless_damaged(read_image_counts, trial) for trial in trials)
    counts = {x.to_numpy().tobytes(): x for x in stored if x is not None}
    pairs = islice(permutations(counts.values(), 2), _MOST_PAIRS)
    ranked = chain.from_iterable(zip_longest(*(most_different(*pair, PICTURES_A_PAIR) for pair in pairs)))
    for position in islice(dict.fromkeys(x for x in ranked if x is not None), most):
        if _read_picture(path := _folder(results, dataset.key) / f"{position}.jpg") is None:
            picture, size = _thumbnail(dataset.files[position])
            with staged(path) as temporary:
                picture.save(temporary, "JPEG", quality=85, comment=json.dumps(size))


def _thumbnail(file: ImageFile) -> tuple[PIL.Image.Image, tuple[int, int]]:
    picture = PIL.Image.fromarray(read_image(file))
    size = picture.size
    picture.thumbnail((_SIDE, _SIDE))
    return picture, size


def _read_picture(path: Path) -> tuple[PIL.Image.Image, tuple[int, int]] | None:
    """Return None if it is missing or damaged."""
    with suppress(OSError, KeyError, ValueError), PIL.Image.open(path) as picture:
        return picture.copy(), tuple(json.loads(picture.info["comment"]))
    return None


def find_picture(
    folders: Sequence[Path], data: str, truth: Annotations, position: int
) -> tuple[PIL.Image.Image, tuple[int, int]] | None:
    """Return an image made small, and its full size: from a results folder, or else from where it was."""
    for results in folders:
        if kept := _read_picture(_folder(results, data) / f"{position}.jpg"):
            return kept
    record = truth.images[position]
    with suppress(InputError):
        return _thumbnail(image_file(Path(record["file_name"]), annotated_size(record)))
    return None
