"""A trial's `accuracy.json` and `images.parquet`: what lies behind its AP."""

from dataclasses import asdict
from pathlib import Path

import polars as pl
from pydantic import TypeAdapter

from harness.results.checksums import write_checked
from harness.results.store import read_parquet, read_stored, write_parquet
from harness.support.files import json_bytes
from harness.tasks.boxes.accuracy import Accuracy

ACCURACY, IMAGES = "accuracy.json", "images.parquet"


_ACCURACY = TypeAdapter(Accuracy)


def write_accuracy(trial: Path, accuracy: Accuracy, images: pl.DataFrame) -> None:
    write_checked(trial / ACCURACY, json_bytes(asdict(accuracy)))
    write_parquet(images, trial / IMAGES)


def read_accuracy(trial: Path) -> Accuracy | None:
    return read_stored(trial / ACCURACY, _ACCURACY)


def read_image_counts(trial: Path) -> pl.DataFrame | None:
    """Return `objects`, `found` and `false` for each image, in the order of their ids."""
    return read_parquet(trial / IMAGES) if (trial / IMAGES).exists() else None
