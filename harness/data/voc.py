"""Pascal VOC data sets: the original's folders, or any folder of XML files."""

import os
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PureWindowsPath

from harness.data.annotations import Annotations, DataSource
from harness.data.coco import annotations_from_coco
from harness.data.folders import IMAGE_SUFFIXES, files_below, image_ids, split_folder, split_spellings
from harness.data.names_files import read_names
from harness.data.voc_labels import VocFile, read_voc_file
from harness.support.console import say, warn
from harness.support.errors import InputError
from harness.support.files import as_stored, read_text


def is_voc(path: Path) -> bool:
    return path.is_dir() and not (path / "data.yaml").exists() and bool(files_below(path, [".xml"]))


def read_voc(source: DataSource) -> Annotations:
    given = source.annotations
    if not given.is_dir():
        raise InputError(f"{given}: a Pascal VOC data set is a folder of XML files")
    if len(years := sorted(given.glob("*/ImageSets"))) > 1:
        raise InputError(f"{given}: it holds several data sets; name one, such as {years[0].parent}")
    folder = _child(years[0].parent if years else given, "annotations") or given
    root = folder.parent if folder.name.lower() == "annotations" else folder
    paths, folder, listed = _split(root, folder, source.split, whole=folder == given)
    if not (files := list(map(read_voc_file, paths))):
        raise InputError(f"{folder}: it has no XML files")
    pictures = source.images or _child(root, "jpegimages", "images") or folder
    pictures = pictures if listed or not source.split else split_folder(pictures, source.split) or pictures
    present = defaultdict[str, list[Path]](list)
    for path in files_below(pictures, IMAGE_SUFFIXES) if pictures.is_dir() else ():
        present[path.stem].append(path.relative_to(pictures))
    names = [_image_name(file, file.path.relative_to(folder), present) for file in files]
    if not listed and (
        bare := sorted({x.as_posix() for paths in present.values() for x in paths} - set(names))
    ):
        warn(f"{given}: {len(bare)} images, such as {bare[0]}, have no XML file, and are left out")

    ids, labels = image_ids(names), _labels(root, files)
    low, high = _origins(given, files)
    images = [
        {"id": image_id, "file_name": name, **dict(zip(("width", "height"), file.size or (), strict=False))}
        for image_id, name, file in zip(ids, names, files, strict=True)
    ]
    boxes = [
        {
            "image_id": image_id,
            "category_id": labels[name],
            "bbox": [x1 - low, y1 - low, x2 - high - x1 + low, y2 - high - y1 + low],
            "iscrowd": difficult,
        }
        for image_id, file in zip(ids, files, strict=True)
        for name, (x1, y1, x2, y2), difficult in file.objects
    ]
    categories = [{"id": index, "name": name} for name, index in labels.items()]
    content = {"images": images, "annotations": boxes, "categories": categories}
    return replace(annotations_from_coco(given, content), folder=pictures)


def _child(folder: Path, *names: str) -> Path | None:
    return next(
        (x for name in names for x in sorted(folder.iterdir()) if x.name.lower() == name and x.is_dir()), None
    )


def _split(root: Path, folder: Path, split: str | None, whole: bool) -> tuple[list[Path], Path, bool]:
    """Return the XML files, their folder, and whether a list chose them.

    A split is a list in ImageSets/Main, or a folder. Unless one is named, a `whole` folder ignores lists.
    """
    lists = {x.stem: x for x in sorted((root / "ImageSets" / "Main").glob("*.txt")) if split or not whole}
    wanted = split or "val"
    general = [name for name in lists if "_" not in name]  # The others are for one class each.
    chosen = [name for name in split_spellings(wanted) if name in lists]
    if chosen := chosen or (general if len(general) == 1 and not split else []):
        return _listed(lists[chosen[0]], folder), folder, True
    if part := split_folder(folder, wanted):
        return files_below(part, [".xml"]), part, False
    parts = general or [name for name in ("train", "val", "valid", "test") if (folder / name).is_dir()]
    if split or len(parts) > 1:
        advice = f"; set `dataset.split` to one of: {', '.join(parts)}" if parts else ""
        raise InputError(f"{root}: it has no split '{wanted}'{advice}")
    return files_below(folder, [".xml"]), folder, False


def _listed(listing: Path, folder: Path) -> list[Path]:
    paths = []
    for number, line in enumerate(read_text(listing).splitlines(), start=1):
        if name := line.strip():
            stems = (
                name,
                name.rsplit(maxsplit=1)[0],
                name.rpartition(".")[0],
            )  # A flag or a suffix may follow.
            options = [as_stored(folder / f"{stem}.xml") for stem in stems]
            if not (found := next(filter(os.path.isfile, options), None)):
                raise InputError(f"{listing}:{number}: {options[0]} does not exist")
            paths.append(found)
    if not paths:
        raise InputError(f"{listing}: it lists no images")
    return list(dict.fromkeys(paths))


def _image_name(file: VocFile, own: Path, present: Mapping[str, Sequence[Path]]) -> str:
    """Files are often renamed after labelling, so the image that shares the XML file's name comes first."""
    stated = PureWindowsPath(file.image)
    if options := present.get(own.stem) or present.get(stated.stem):
        return max(options, key=lambda x: (x.parent == own.parent, x.name == stated.name)).as_posix()
    return stated.name or own.with_suffix(".jpg").as_posix()


def _labels(root: Path, files: Sequence[VocFile]) -> dict[str, int]:
    """The categories are in alphabetical order, unless a labels.txt has them all."""
    names = sorted({item.name for file in files for item in file.objects})
    listed = read_names(path) if (path := root / "labels.txt").is_file() else ()
    return {
        name: index
        for index, name in enumerate(dict.fromkeys(listed if set(names) <= set(listed) else names), 1)
    }


def _origins(path: Path, files: Sequence[VocFile]) -> tuple[int, int]:
    """Return what to take from a box's first and last coordinates, to get its edges.

    VOC numbers pixels from 1, and a box includes its last. Many tools write the edges themselves, which shows
    in a coordinate below 1. Roboflow adds 1 to all four, which shows in one just beyond the image.
    """
    objects = [(x.corners, file.size) for file in files for x in file.objects]
    if objects and max(max(corners) for corners, _ in objects) <= 1:
        raise InputError(f"{path}: its boxes should be in pixels, but all are within 0 to 1")
    if any(min(corners) < 1 for corners, _ in objects):
        say(f"{path}: some coordinates are below 1, so all are taken to count from 0")
        return 0, 0
    if any(size and 1 in (corners[2] - size[0], corners[3] - size[1]) for corners, size in objects):
        say(f"{path}: some boxes end 1 beyond their image, so 1 is taken from every coordinate")
        return 1, 1
    return 1, 0
