"""One trial: time an engine, then score the same engine. Runs in a child process."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import polars as pl

from harness.backends.base import Detector, EngineSpec, Task
from harness.console import Reporter
from harness.data.dataset import Dataset
from harness.data.images import read_image
from harness.detect.head import Detections
from harness.errors import HarnessError
from harness.experiment.schema import Timing
from harness.experiment.stopwatch import Stopwatch
from harness.measure.accuracy import Scores, coco_scores
from harness.measure.breakdown import break_down, count_by_image
from harness.measure.matching import Reals, match
from harness.results.accuracy import write_accuracy
from harness.results.store import write_detections


@dataclass(frozen=True)
class TrialJob:
    spec: EngineSpec
    engine: Path
    task: Task
    dataset: Dataset
    categories: tuple[int | None, ...] | None
    timing: Timing
    folder: Path


def run_trial(job: TrialJob, report: Reporter) -> tuple[Scores, int]:
    """Leave the measurements in the job's folder, and return the scores and `gpu_decoded`."""
    report("loading", 0, 0)
    stopwatch = Stopwatch(job.engine, job.spec, job.task)
    images = [read_image(file) for file in job.dataset.files[: job.timing.images]]
    stopwatch.measure(images, job.timing.rule, job.folder, report)
    if job.categories is None:
        return {}, 0
    detections = detect_dataset(stopwatch.detector, job.dataset, job.categories, report)
    report("scoring", 0, 0)
    truth = job.dataset.annotations
    write_detections(job.folder, detections, [image["id"] for image in truth.images])
    matches = match(truth, _as_rows(detections))
    write_accuracy(job.folder, break_down(truth, matches), count_by_image(matches))
    return score_detections(detections, job.dataset), stopwatch.detector.gpu_decoded


def detect_dataset(
    detector: Detector, dataset: Dataset, categories: tuple[int | None, ...], report: Reporter
) -> pl.DataFrame:
    """Return a row for each detection, whose `image` is a position in the data set."""
    found: list[Detections] = []
    for batch in detector.detect_files(dataset.files):
        found += batch
        report("detecting", len(found), len(dataset.files))
    boxes, scores, classes = (np.concatenate(part) for part in zip(*found, strict=True))
    if classes.max(initial=0) >= len(categories):
        raise HarnessError(
            f"the model found class {classes.max()}, but only {len(categories)} classes are known; "
            "give it `names` or `category_ids`"
        )
    return pl.DataFrame(
        {
            "image": np.repeat(np.arange(len(found)), [len(item.scores) for item in found]),
            "class": classes,
            "category_id": pl.Series(categories, dtype=pl.Int64).gather(classes),
            **dict(zip(("x", "y", "width", "height"), boxes.T, strict=True)),
            "score": scores,
        }
    )


def score_detections(detections: pl.DataFrame, dataset: Dataset) -> Scores:
    return coco_scores(dataset.annotations, _as_rows(detections))


def _as_rows(detections: pl.DataFrame) -> Reals:
    rows = detections.drop_nulls().select("image", "x", "y", "width", "height", "score", "category_id")
    return rows.cast(pl.Float64).to_numpy(order="c")
