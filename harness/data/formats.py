"""The table of data formats."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.data.annotations import Annotations, DataSource
from harness.data.coco import read_coco
from harness.data.voc import is_voc, read_voc
from harness.data.yolo import is_yolo, read_yolo
from harness.support.errors import InputError
from harness.support.registry import Registry


@dataclass(frozen=True)
class DataFormat:
    read: Callable[[Path], Annotations]
    recognises: Callable[[Path], bool] = lambda path: False
    """Whether a file or folder is in this format, when `dataset.format` does not say."""
    read_source: Callable[[DataSource], Annotations] | None = None
    """Takes the place of `read`, in a format that has splits or needs to see the images."""


def _with_splits(read: Callable[[DataSource], Annotations], recognises: Callable[[Path], bool]) -> DataFormat:
    return DataFormat(lambda path: read(DataSource(path)), recognises, read)


DATA_FORMATS = Registry(
    "data format",
    {
        "coco": DataFormat(read_coco, lambda path: path.suffix.lower() == ".json"),
        "voc": _with_splits(read_voc, is_voc),
        "yolo": _with_splits(read_yolo, is_yolo),
    },
    "harness.data_formats",
    DataFormat,
)


def read_annotations(path: Path, format_name: str | None = None) -> Annotations:
    return _read(DataSource(path), format_name)


def read_with_folder(source: DataSource, format_name: str | None = None) -> tuple[Annotations, Path]:
    """Also return the folder that the images' file names start from."""
    annotations = _read(source, format_name)
    if not (folder := annotations.folder or source.images):
        raise InputError(
            f"{source.annotations}: it does not say where its images are, so the data set needs `images` too"
        )
    return annotations, folder


def _read(source: DataSource, format_name: str | None) -> Annotations:
    """Without a format's name, the first that recognises the path reads it, or else COCO's.

    A folder of text or XML files may be in many formats, so other packages' are asked before ours for those.
    """
    names = sorted(DATA_FORMATS, key=lambda name: name in ("voc", "yolo"))
    name = format_name or next((x for x in names if DATA_FORMATS[x].recognises(source.annotations)), None)
    if name is None and source.annotations.is_dir():
        raise InputError(
            f"{source.annotations}: it has no YOLO or Pascal VOC labels; for COCO, name the JSON file"
        )
    found = DATA_FORMATS[name or "coco"]
    if found.read_source:
        return found.read_source(source)
    if source.split:
        raise InputError(f"{source.annotations}: its format has no splits, so leave out `split`")
    return found.read(source.annotations)
