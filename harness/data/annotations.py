"""A data set's images, objects and categories, from any format."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import polars as pl
from pydantic import Field, FiniteFloat
from typing_extensions import NotRequired, TypedDict

ImageId = int | str
Orientation = Literal["auto", "exif", "stored"]
Bbox = Annotated[list[FiniteFloat], Field(min_length=4, max_length=4)]


class DataSource(NamedTuple):
    """Where a data set is, as an experiment says it."""

    annotations: Path
    images: Path | None = None
    split: str | None = None
    orientation: Orientation = "auto"


class ImageRecord(TypedDict):
    id: ImageId
    file_name: NotRequired[str]
    width: NotRequired[int | None]
    height: NotRequired[int | None]


class BoxRecord(TypedDict):
    image_id: ImageId
    category_id: int
    bbox: Bbox
    area: NotRequired[FiniteFloat | None]
    iscrowd: NotRequired[bool | None]


class TaskTruth(NamedTuple):
    """The masks or keypoints of a data set, in their task's form."""

    objects: Sequence[Any]
    """One for each of the annotations' boxes."""
    key: str


@dataclass(frozen=True)
class Annotations:
    path: Path
    images: list[ImageRecord]
    """In id order, in which COCO's evaluation breaks ties between scores."""
    boxes: list[BoxRecord]
    categories: dict[int, str]
    parents: frozenset[int] = frozenset()
    """Categories that have no objects and only group others. Roboflow adds one."""
    folder: Path | None = None
    """From which the images' file names start, if the format says."""
    by_index: bool = False
    """The categories have no names, and their ids are a model's class indices."""
    content: Mapping[str, Any] | None = field(default=None, compare=False, repr=False)
    """All that its reader found, as a COCO file has it. None if `path` is such a file."""

    def first(self, count: int | None) -> "Annotations":
        images = self.images[:count]
        ids = {image["id"] for image in images}
        return replace(self, images=images, boxes=[box for box in self.boxes if box["image_id"] in ids])

    def positions(self) -> dict[ImageId, int]:
        return {image["id"]: index for index, image in enumerate(self.images)}

    def category_codes(self) -> dict[int, float]:
        """Return what stands for each category in a row of floats, in id order.

        That is its id, unless a float would round one of the ids. Then it is its place.
        """
        exact = all(abs(item) <= 2**53 for item in self.categories)
        return {item: float(item if exact else place) for place, item in enumerate(sorted(self.categories))}


def annotated_size(record: ImageRecord) -> tuple[int, int] | None:
    width, height = record.get("width"), record.get("height")
    return (width, height) if width and height else None


def id_column(ids: Sequence[int | str | None]) -> pl.Series:
    """Return 64-bit integers, or text if any id is not one."""
    if all(item is None or (isinstance(item, int) and -(2**63) <= item < 2**63) for item in ids):
        return pl.Series(ids, dtype=pl.Int64)
    return pl.Series([None if item is None else str(item) for item in ids], dtype=pl.String)
