"""YOLO data sets: a data.yaml, or a folder of label files beside one of images."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.data.annotations import Annotations, DataSource
from harness.data.coco import annotations_from_coco
from harness.data.folders import IMAGE_SUFFIXES, SPLIT_SPELLINGS, files_below, image_ids, split_folder
from harness.data.headers import read_header
from harness.data.names_files import names_in, read_names
from harness.data.yolo_files import label_file, split_images
from harness.data.yolo_labels import read_labels
from harness.support import limits
from harness.support.console import warn
from harness.support.digests import FILES_AT_ONCE
from harness.support.errors import InputError
from harness.support.files import read_text
from harness.support.waiting import map_in_threads
from harness.support.yaml_text import parse_yaml

_YAML_NAMES = ("data.yaml", "dataset.yaml", "data.yml")
_NAMES_FILES = ("classes.txt", "obj.names", "_darknet.labels")


def is_yolo(path: Path) -> bool:
    if path.is_dir():
        return any((path / name).is_file() for name in _YAML_NAMES) or bool(files_below(path, [".txt"]))
    return path.suffix.lower() in (".yaml", ".yml")


def read_yolo(source: DataSource) -> Annotations:
    path, file = source.annotations, _description(source)
    content = _content(file) if file and file.name not in _NAMES_FILES else {}
    names = names_in(content, str(file)) if content else read_names(file) if file else None
    images: list[Path] = []
    if file and content:
        with suppress(InputError) if source.images else nullcontext():
            images = list(dict.fromkeys(split_images(file, content, source.split or "val")))
    elif not source.images:
        raise InputError(f"{path}: it has no data.yaml, so the data set needs `images` too")
    listed = bool(images) and ".txt" in str(content.get(source.split or "val"))
    if source.images and not (images and all(_is_within(x.parent, source.images) for x in images)):
        images, listed = [], False
    folder = path if path.is_dir() else path.parent
    if source.images:
        pictures, own = (
            _part(source.images, source.split),
            split_folder(folder, source.split or "val") or folder,
        )
        if source.split and not images and not _is_of_split(pictures, source.split):
            raise InputError(f"{pictures}: it has no folder for the split '{source.split}'")
        images = images or files_below(pictures, IMAGE_SUFFIXES)
        labels = [label_file(x, own / os.path.relpath(x.parent, pictures)) for x in images]
    else:
        labels = list(map(label_file, images))
    if not images:
        raise InputError(f"{source.images or file}: it leads to no images")
    if not any(labels):
        raise InputError(f"{path}: none of its {len(images)} images, such as {images[0]}, has a label file")
    if not listed:  # A list may well leave out some of a folder's images.
        _warn_of_strays(path, labels)
    return _annotations(source, images, labels, names, _keypoint_values(content))


def _description(source: DataSource) -> Path | None:
    """Return the data.yaml, or a file of names. For a folder of labels, it may lie further up."""
    if not (path := source.annotations).is_dir():
        return path
    folders = [path, *path.parents[:2]] if source.images else [path]
    return next(
        filter(os.path.isfile, (x / name for x in folders for name in (*_YAML_NAMES, *_NAMES_FILES))), None
    )


def _is_within(path: Path, folder: Path) -> bool:
    return Path(os.path.normpath(path)).is_relative_to(os.path.normpath(folder))


def _content(file: Path) -> Mapping[str, Any]:
    content = parse_yaml(read_text(file, limits.YAML_BYTES), str(file), booleans=False)
    if not (isinstance(content, dict) and content.keys() & {"names", "nc"}):
        raise InputError(f"{file}: not a YOLO data.yaml: it has neither `names` nor `nc`")
    return content


def _part(folder: Path, split: str | None) -> Path:
    """`folder` may be the split's own already."""
    if not folder.is_dir():
        raise InputError(f"{folder}: the image folder does not exist")
    return split_folder(folder, split or "val") or folder


def _is_of_split(folder: Path, split: str) -> bool:
    """Its name or its parent's says so, as in images/val2017 and valid/images."""
    return any(part.startswith(SPLIT_SPELLINGS.get(split, split)) for part in folder.parts[-2:])


def _keypoint_values(content: Mapping[str, Any]) -> int:
    shape = content.get("kpt_shape")
    return math.prod(shape) if isinstance(shape, list) and all(isinstance(x, int) for x in shape) else 0


def _warn_of_strays(path: Path, labels: Sequence[Path | None]) -> None:
    used = set(filter(None, labels))
    present = (x for folder in {x.parent for x in used} for x in folder.glob("[!.]*.[tT][xX][tT]"))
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
        found = read_labels(label, names, keypoint_values) if label else []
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
