"""YOLO data sets: a data.yaml, or a folder of label files beside one of images."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.data.annotations import Annotations, DataSource
from harness.data.coco import annotations_from_coco
from harness.data.folders import IMAGE_SUFFIXES, files_below, image_ids, split_folder
from harness.data.headers import read_header
from harness.data.names_files import names_in, read_names
from harness.data.yolo_files import label_file, split_images
from harness.data.yolo_labels import read_labels
from harness.support import limits
from harness.support.console import warn
from harness.support.digests import FILES_AT_ONCE
from harness.support.errors import InputError
from harness.support.files import as_stored, read_text
from harness.support.waiting import map_in_threads
from harness.support.yaml_text import parse_yaml

_YAML_NAMES = ("data.yaml", "dataset.yaml", "data.yml")
_NAMES_FILES = ("classes.txt", "obj.names", "_darknet.labels")


def is_yolo(path: Path) -> bool:
    if path.is_dir():
        return any((path / name).is_file() for name in _YAML_NAMES) or bool(files_below(path, [".txt"]))
    return path.suffix.lower() in (".yaml", ".yml")


def read_yolo(source: DataSource) -> Annotations:
    """With `images`, a data.yaml gives only the names, and the labels are in the folder or beside it."""
    path, split = source.annotations, source.split or "val"
    folder = path if path.is_dir() else path.parent
    above = [folder, *folder.parents[:2]] if source.images else [folder]
    candidates = [x / name for x in above for name in (*_YAML_NAMES, *_NAMES_FILES)] if path.is_dir() else []
    file = next(filter(os.path.isfile, candidates), None if path.is_dir() else path)
    content = _content(file) if file and file.name not in _NAMES_FILES else {}
    names = names_in(content, str(file)) if content else read_names(file) if file else None

    if not source.images and not content:
        raise InputError(f"{path}: it has no data.yaml, so the data set needs `images` too")
    if source.images:
        pictures = _part(source.images, source.split)
        images = files_below(pictures, IMAGE_SUFFIXES)
        own = (
            as_stored(_part(folder, source.split, folder) / x.relative_to(pictures).with_suffix(".txt"))
            for x in images
        )
        labels = [x if x.exists() else label_file(image) for x, image in zip(own, images, strict=True)]
    else:
        images = list(dict.fromkeys(split_images(file or path, content, split)))
        labels = list(map(label_file, images))
    if not any(labels):
        cause = (
            f"none of its {len(images)} images, such as {images[0]}, has a label file"
            if images
            else "it has no images"
        )
        raise InputError(f"{path}: {cause}")
    _warn_of_strays(path, labels, listed=not source.images and ".txt" in str(content.get(split)))
    return _annotations(source, images, labels, names, _keypoint_values(content))


def _content(file: Path) -> Mapping[str, Any]:
    content = parse_yaml(read_text(file, limits.YAML_BYTES), str(file), booleans=False)
    if not (isinstance(content, dict) and content.keys() & {"names", "nc"}):
        raise InputError(f"{file}: not a YOLO data.yaml: it has neither `names` nor `nc`")
    return content


def _part(folder: Path, split: str | None, otherwise: Path | None = None) -> Path:
    if not (found := split_folder(folder, split) or otherwise if split else folder):
        raise InputError(f"{folder}: it has no folder for the split '{split}'")
    return found


def _keypoint_values(content: Mapping[str, Any]) -> int:
    shape = content.get("kpt_shape")
    return math.prod(shape) if isinstance(shape, list) and all(isinstance(x, int) for x in shape) else 0


def _warn_of_strays(path: Path, labels: Sequence[Path | None], listed: bool) -> None:
    """A list may well leave out some of a folder's images."""
    used = set(filter(None, labels))
    present = (
        ()
        if listed
        else (x for folder in {x.parent for x in used} for x in folder.glob("[!.]*.[tT][xX][tT]"))
    )
    if strays := sorted(x for x in present if x not in used and x.name not in _NAMES_FILES):
        warn(f"{path}: {len(strays)} label files, such as {strays[0]}, have no image, and are left out")


def _annotations(
    source: DataSource,
    images: Sequence[Path],
    labels: Sequence[Path | None],
    names: Sequence[str] | None,
    keypoint_values: int,
) -> Annotations:
    folder = Path(os.path.commonpath([x.absolute().parent for x in images]))
    files = [x.absolute().relative_to(folder).as_posix() for x in images]
    headers = map_in_threads(read_header, images, FILES_AT_ONCE)
    records, boxes, repeats = [], list[dict[str, Any]](), []
    for image_id, name, header, label in zip(image_ids(files), files, headers, labels, strict=True):
        width, height = header.stored if source.orientation == "stored" else header.upright
        records.append({"id": image_id, "file_name": name, "width": width, "height": height})
        found = read_labels(label, (names and len(names)) or None, keypoint_values) if label else []
        repeats += [label for count in Counter(found).values() if count > 1]
        for index, *box in found:
            bbox = [value * side for value, side in zip(box, (width, height) * 2, strict=True)]
            boxes.append({"image_id": image_id, "category_id": index, "bbox": bbox})
    if repeats:
        warn(
            f"{source.annotations}: {len(repeats)} labels, as in {repeats[0]}, are repeated. "
            "Each counts, unlike in Ultralytics"
        )
    count = len(names) if names else max((box["category_id"] for box in boxes), default=0) + 1
    limits.require_within(f"{source.annotations}: it has", count, limits.MAX_CLASSES, "classes")
    categories = [{"id": index, "name": names[index] if names else str(index)} for index in range(count)]
    content = {"images": records, "annotations": boxes, "categories": categories}
    return replace(annotations_from_coco(source.annotations, content), folder=folder)
