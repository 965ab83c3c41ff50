"""YOLO data sets: a data.yaml, or a folder of label files beside one of images."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

from harness.data.annotations import Annotations, DataSource
from harness.data.coco import annotations_from_coco
from harness.data.folders import IMAGE_SUFFIXES, files_below, image_ids, split_folder, split_spellings
from harness.data.headers import read_header
from harness.data.names_files import is_data_yaml, names_in, read_names
from harness.data.yolo_files import label_file, split_images
from harness.data.yolo_labels import read_labels
from harness.support import limits
from harness.support.console import say, warn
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
    if not (content or source.images):
        raise InputError(f"{path}: it has no data.yaml, so the data set needs `images` too")
    images: list[Path] = []
    with suppress(InputError) if source.images else nullcontext():
        images = list(dict.fromkeys(split_images(file or path, content, source.split or "val")))
    labels = (
        _in_folder(source, source.images, images) if source.images else {x: label_file(x) for x in images}
    )
    if not labels:
        raise InputError(f"{source.images or file}: it leads to no images")
    if bare := [image for image, label in labels.items() if not label]:
        if len(bare) == len(labels):
            raise InputError(f"{path}: none of its {len(bare)} images, such as {bare[0]}, has a label file")
        say(f"{path}: {len(bare)} of {len(labels)} images have no label file, and so no objects")
    if ".txt" not in str(content.get(source.split or "val")):  # A list may well leave images out.
        _warn_of_strays(path, set(filter(None, labels.values())))
    annotations = _annotations(source, labels, names, content)
    return replace(annotations, by_index=not names or (bool(content) and content.get("names") is None))


def _in_folder(source: DataSource, folder: Path, described: list[Path]) -> dict[Path, Path | None]:
    """Return each image's label file. The images are those `described`, if they lie in `folder`."""
    if not folder.is_dir():
        raise InputError(f"{folder}: the image folder does not exist")
    home = source.annotations if source.annotations.is_dir() else source.annotations.parent
    pictures, labels = (split_folder(x, source.split or "val") or x for x in (folder, home))
    if not (described and all(_is_within(image.parent, folder) for image in described)):
        if source.split and not _is_of_split(pictures, source.split):
            raise InputError(f"{folder}: it has no folder for the split '{source.split}'")
        described = files_below(pictures, IMAGE_SUFFIXES)
    return {image: label_file(image, labels / os.path.relpath(image.parent, pictures)) for image in described}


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
    if not is_data_yaml(content):
        raise InputError(f"{file}: not a YOLO data.yaml: it has neither `names` nor `nc`")
    return content


def _is_of_split(folder: Path, split: str) -> bool:
    """Its name or its parent's says so, as in images/val2017 and valid/images."""
    return any(part.startswith(split_spellings(split)) for part in folder.parts[-2:])


def _keypoint_shape(content: Mapping[str, Any]) -> list[int]:
    shape = content.get("kpt_shape")
    return shape if shape and isinstance(shape, list) and all(isinstance(x, int) for x in shape) else [0]


def _outline(values: Sequence[float], per_keypoint: int, width: int, height: int) -> dict[str, Any]:
    """Return a polygon or keypoints as COCO has them. With no visibility, a negative point is unlabelled."""
    if not per_keypoint:
        return {"segmentation": [[x * side for x, side in zip(values, cycle((width, height)))]]}
    points = (values[start : start + per_keypoint] for start in range(0, len(values), per_keypoint))
    return {
        "keypoints": [
            v for x, y, *seen in points for v in (x * width, y * height, *(seen or [2 * (min(x, y) >= 0)]))
        ]
    }


def _warn_of_strays(path: Path, used: set[Path]) -> None:
    present = (x for folder in {x.parent for x in used} for x in folder.glob("[!.]*.[tT][xX][tT]"))
    if strays := sorted(x for x in present if x not in used and x.name not in _NAMES_FILES):
        warn(f"{path}: {len(strays)} label files, such as {strays[0]}, have no image, and are left out")


def _annotations(
    source: DataSource,
    labels: Mapping[Path, Path | None],
    names: Sequence[str] | None,
    described: Mapping[str, Any],
) -> Annotations:
    shape = _keypoint_shape(described)
    folder = Path(os.path.commonpath([x.absolute().parent for x in labels]))
    files = [x.absolute().relative_to(folder).as_posix() for x in labels]
    headers = map_in_threads(read_header, labels, FILES_AT_ONCE)
    records, boxes, repeats = [], list[dict[str, Any]](), []
    for image_id, name, header, label in zip(image_ids(files), files, headers, labels.values(), strict=True):
        width, height = header.stored if source.orientation == "stored" else header.upright
        records.append({"id": image_id, "file_name": name, "width": width, "height": height})
        found = read_labels(label, names, math.prod(shape)) if label else []
        repeats += [label for count in Counter(x[:5] for x in found).values() if count > 1]
        for number, (index, *box, values) in enumerate(found, start=1):
            bbox = [value * side for value, side in zip(box, (width, height) * 2, strict=True)]
            record = {
                "image_id": image_id,
                "category_id": index,
                "bbox": bbox,
                "source": f"label {number} of {label}",
            }
            boxes.append(record | (_outline(values, shape[-1], width, height) if values else {}))
    if repeats:
        warn(
            f"{source.annotations}: {len(repeats)} labels, as in {repeats[0]}, are repeated. "
            "Each counts, unlike in Ultralytics"
        )
    count = len(names) if names else max((box["category_id"] for box in boxes), default=0) + 1
    limits.require_within(f"{source.annotations}: it has", count, limits.MAX_CLASSES, "classes")
    sigmas = described.get("kpt_oks_sigmas")
    categories = [{"id": n, "name": names[n] if names else str(n), "sigmas": sigmas} for n in range(count)]
    content = {"images": records, "annotations": boxes, "categories": categories}
    return replace(annotations_from_coco(source.annotations, content), folder=folder)
