"""COCO results files, turned into rows as they are read."""

import json
import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray
from pydantic import FiniteFloat, TypeAdapter, ValidationError
from typing_extensions import TypedDict

from harness.data.annotations import Annotations, Bbox, ImageId
from harness.data.coco import other_spelling
from harness.support.console import warn
from harness.support.errors import InputError
from harness.support.files import first_fault, read_text

_DETECTIONS_AT_ONCE = 10_000
Visit = Callable[[dict[str, Any]], None]
Parsed = Iterator[dict[str, Any]]


class _Detection(TypedDict):
    image_id: ImageId
    category_id: int
    bbox: Bbox
    score: FiniteFloat


def read_detections(
    path: Path, annotations: Annotations, visit: Visit | None = None, parsed: Parsed | None = None
) -> NDArray[np.float64]:
    """Return a COCO results file as rows of image position, x, y, width, height, score and category code.

    The code is one of `Annotations.category_codes`, or NaN for a category that the annotations lack.
    `visit` sees each detection first, and may change it. `parsed` stands in for the file's content.
    """
    table = _DetectionTable(path, annotations, visit)
    try:
        rest = [*map(table.take, parsed)] if parsed else json.loads(read_text(path), object_hook=table.take)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path}: not a COCO results file: invalid JSON: {error}") from None
    if not isinstance(rest, list):
        raise InputError(f"{path}: not a COCO results file: it should be a list of detections")
    for index, item in enumerate(rest):
        if item is not table:
            raise InputError(f"{path}: not a COCO results file: [{index}] is no detection with an image_id")
    rows = table.finish()
    if table.unknown:
        warn(
            f"{path}: ignoring category ids {sorted(table.unknown)[:12]}, which are not in {annotations.path}"
        )
    return rows


class _DetectionTable:
    """Turns detections into rows while their file is parsed. As objects, millions would take gigabytes."""

    def __init__(self, path: Path, annotations: Annotations, visit: Visit | None) -> None:
        self._path, self._source, self._visit = path, annotations.path, visit
        self._positions, self._codes = annotations.positions(), annotations.category_codes()
        self._shape = TypeAdapter(list[_Detection])
        self._pending: list[dict[str, Any]] = []
        self._parts: list[NDArray[np.float64]] = []
        self._fault: InputError | None = None
        """It waits for the end of the file, which may turn out to be no list of detections at all."""
        self.unknown: set[int] = set()

    def take(self, item: dict[str, Any]) -> object:
        """Return this table in place of a detection. Another object, such as its mask, stays as it is."""
        if "image_id" not in item:
            return item
        self._pending.append(item)
        if len(self._pending) == _DETECTIONS_AT_ONCE:
            try:
                self._convert()
            except InputError as error:
                self._fault = self._fault or error
        return self

    def finish(self) -> NDArray[np.float64]:
        if self._fault:
            raise self._fault
        self._convert()
        return np.concatenate(self._parts)

    def _convert(self) -> None:
        items, self._pending, first = self._pending, [], len(self._parts) * _DETECTIONS_AT_ONCE
        for record in items if self._visit else ():
            cast(Visit, self._visit)(record)
        try:
            detections = self._shape.validate_python(items)
        except ValidationError as error:
            raise InputError(f"{self._path}: not a COCO results file: {first_fault(error, first)}") from None
        values: list[float] = []
        for index, item in enumerate(detections, start=first):
            if (position := self._positions.get(image := item["image_id"])) is None:
                raise InputError(
                    f"{self._path}: [{index}] has image_id {image!r}, not in {self._source}"
                    + other_spelling(image, self._positions)
                )
            values += position, *item["bbox"], item["score"], self._codes.get(item["category_id"], math.nan)
        self.unknown |= {item["category_id"] for item in detections} - self._codes.keys()
        self._parts.append(np.array(values, np.float64).reshape(-1, 7))
