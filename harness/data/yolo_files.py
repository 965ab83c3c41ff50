"""From a YOLO data.yaml to the images of a split, and from an image to its label file."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from harness.data.folders import IMAGE_SUFFIXES, files_below, split_spellings
from harness.support.console import warn
from harness.support.errors import InputError
from harness.support.files import as_stored, read_text, user_path
from harness.support.yaml_text import as_written

_OTHER_KEYS = ("path", "names", "nc", "download", "kpt_shape", "flip_idx", "channels")


def split_images(file: Path, content: Mapping[str, object], split: str) -> list[Path]:
    """A split is folders of images, or files that list them."""
    keys = [key for key in split_spellings(split) if content.get(key)]
    if not keys or split in _OTHER_KEYS:
        others = [
            str(key)
            for key, x in content.items()
            if x and isinstance(x, str | list) and key not in _OTHER_KEYS
        ]
        raise InputError(
            f"{file}: it has no split '{split}'; set `dataset.split` to one of: {', '.join(others)}"
        )
    value, images = content[keys[0]], []
    for item in value if isinstance(value, list) else [value]:
        root, source = _located(file, content.get("path"), _typed(item))
        images += files_below(source, IMAGE_SUFFIXES) if source.is_dir() else listed_images(source, root)
    return images


def _typed(value: object) -> Path:
    return user_path(str(as_written(value)).strip().replace("\\", "/"))


def _existing(paths: Iterable[Path]) -> Path | None:
    return next(filter(os.path.exists, map(as_stored, paths)), None)


def _located(file: Path, stated: object, item: Path) -> tuple[Path, Path]:
    """Return the data set's root, and a path in it.

    `path` often names another machine's folder, and Roboflow starts each split with a `..` too many.
    """
    home, own = file.absolute().parent, _typed(stated or ".")
    roots = [home / own, home.parent / own, home.parent / "datasets" / own] if own.parts else [home]
    inner = Path(*item.parts[1:]) if item.parts[:1] == ("..",) else item
    if stated is None and (found := _existing([home / inner])):
        return home, found
    for root in roots:
        if found := _existing([root / item, root / inner]):
            return root, found
    if found := _existing([home / item, home / inner, Path.cwd() / own / item]):
        if own.name != home.name:
            warn(f"{file}: {roots[0] / item} does not exist, so {found} is used")
        return home, found
    raise InputError(f"{file}: {roots[0] / item} does not exist. harness runs no `download` script")


def listed_images(listing: Path, root: Path) -> list[Path]:
    """A line starts from the list's folder or the root; Darknet's and CVAT's from the folder above."""
    images = []
    for number, line in enumerate(read_text(listing).splitlines(), start=1):
        if line.strip() and not line.lstrip().startswith("#"):
            item = _typed(line.strip().strip('"'))
            places = [listing.parent / item, root / item, root.parent / item, Path.cwd() / item]
            if not (
                found := _existing(
                    [*places, *[root.joinpath(*item.parts[1:])] * (item.parts[:1] == ("data",))]
                )
            ):
                raise InputError(f"{listing}:{number}: the image {places[0]} does not exist")
            images.append(found)
    if not images:
        raise InputError(f"{listing}: it lists no images")
    return images


def label_file(image: Path, *first: Path) -> Path | None:
    """It lies in a `first` folder, where the last folder named images is labels instead, or beside the image.

    The image's folder may be a link to where the labels are.
    """
    folders = (*first, _labels_folder(image.parent), image.parent)
    if found := _existing(folder / f"{image.stem}.txt" for folder in folders):
        return found
    return _existing([_labels_folder(image.parent.resolve()) / f"{image.stem}.txt"])


def _labels_folder(folder: Path) -> Path:
    parts = list(folder.parts)
    if places := [index for index, part in enumerate(parts) if part.lower() in ("images", "jpegimages")]:
        parts[places[-1]] = "labels"
    return Path(*parts)
