"""A trial's `accuracy.json` and `images.parquet`: what lies behind its AP, and the like for its task."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import polars as pl
from pydantic import TypeAdapter

from harness.results.checksums import write_checked
from harness.results.store import read_parquet, read_stored, write_parquet
from harness.support.files import json_bytes
from harness.tasks.boxes.accuracy import Accuracy
from harness.tasks.table import BOXES, TASKS

ACCURACY, IMAGES = "accuracy.json", "images.parquet"

_ACCURACY = TypeAdapter(Accuracy)


def _path(trial: Path, task: str) -> Path:
    return trial / (f"{TASKS[task].singular}_{ACCURACY}" if task in TASKS else ACCURACY)


def write_accuracy(trial: Path, accuracies: Sequence[Accuracy], images: pl.DataFrame) -> None:
    for accuracy in accuracies:
        write_checked(_path(trial, accuracy.task), json_bytes(asdict(accuracy)))
    write_parquet(images, trial / IMAGES)


def read_accuracy(trial: Path, task: str = BOXES) -> Accuracy | None:
    return read_stored(_path(trial, task), _ACCURACY)


def read_image_counts(trial: Path) -> pl.DataFrame | None:
    """Return `objects`, `found` and `false` for each image, in the order of their ids."""
    return read_parquet(trial / IMAGES) if (trial / IMAGES).exists() else None
