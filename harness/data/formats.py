"""The table of data formats."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from harness.data.annotations import Annotations
from harness.data.coco import read_coco
from harness.support.registry import Registry


@dataclass(frozen=True)
class DataFormat:
    read: Callable[[Path], Annotations]
    recognises: Callable[[Path], bool] = lambda path: False
    """Whether a file or folder is in this format, when `dataset.format` does not say."""


DATA_FORMATS = Registry(
    "data format",
    {"coco": DataFormat(read_coco, lambda path: path.suffix.lower() == ".json")},
    "harness.data_formats",
    DataFormat,
)


def read_annotations(path: Path, format_name: str | None = None) -> Annotations:
    """Without a format's name, the first that recognises the path reads it, or else COCO's."""
    name = format_name or next((x for x in DATA_FORMATS if DATA_FORMATS[x].recognises(path)), "coco")
    return DATA_FORMATS[name].read(path)
