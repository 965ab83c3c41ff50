"""A trial's stored detections, read back for matching or as COCO results."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import polars as pl

from harness.data.annotations import Annotations
from harness.results import store
from harness.results.recovery import unless_damaged
from harness.support.errors import InputError
from harness.tasks.boxes.evaluation import rows_from_table
from harness.tasks.boxes.matching import Matches, Reals, match
from harness.tasks.table import TASKS

_BOX = "x", "y", "width", "height"
_COLUMNS = "image_id", "category_id", *_BOX, "score"


@dataclass(frozen=True)
class Judged:
    """A trial's boxes, as `match` takes them, and what they were scored on."""

    truth: Annotations
    rows: Reals

    @cached_property
    def matches(self) -> Matches:
        return match(self.truth, self.rows)

    @property
    def names(self) -> list[str]:
        """Of the classes, by their labels in the matches."""
        return [self.truth.categories[x] for x in sorted(self.truth.categories)]

    def matches_from(self, score: float) -> Matches:
        """Leaving out the detections below a score changes nothing for the others."""
        return match(self.truth, self.rows[self.rows[:, 5] >= score])


def read_judged(trial: Path, truth: Annotations) -> Judged | None:
    path = trial / store.DETECTIONS
    table = unless_damaged(lambda x: store.read_parquet(x, *_COLUMNS), path) if path.exists() else None
    if table is None:
        return None
    ids = [str(image["id"]) for image in truth.images]
    image = pl.col("image_id").cast(pl.String).replace_strict(ids, range(len(ids)), default=None)
    return Judged(truth, rows_from_table(truth, table.with_columns(image=image).drop_nulls("image")))


def coco_results(path: Path, truth: Annotations | None) -> Iterator[dict[str, Any]]:
    """Take a trial's folder or its file. Detections of a class that has no category are left out.

    Ids get back the types that they have in the annotations, since a column has only one.
    """
    ids = {str(image["id"]): image["id"] for image in (truth.images if truth else ())}
    file = path / store.DETECTIONS if path.is_dir() else path
    if path.is_dir() and not file.exists():
        raise InputError(f"{path}: it has no {store.DETECTIONS}; give a scored trial's folder in trials/")
    table = store.read_parquet(file)
    if absent := [name for name in _COLUMNS if name not in table.columns]:
        raise InputError(f"{file}: not a trial's detections: it has no column {absent[0]}")
    tasks = [task for task in TASKS.values() if task.column in table.columns]
    for row in table.drop_nulls("category_id").iter_rows(named=True):
        yield {
            "image_id": ids.get(str(row["image_id"]), row["image_id"]),
            "category_id": int(row["category_id"]),
            "bbox": [row[name] for name in _BOX],
            "score": row["score"],
            **{task.key: task.stored_as_coco(row) for task in tasks},
        }
