"""One trial: time an engine, then score the same engine. Runs in a child process."""

import math
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path

import numpy as np
import polars as pl

from harness.backends import get_backend
from harness.backends.base import Detector, EngineSpec, Task
from harness.console import Reporter
from harness.data.dataset import Dataset
from harness.data.images import read_image
from harness.detect.head import Detections
from harness.errors import HarnessError
from harness.experiment.schema import Timing
from harness.measure.accuracy import Scores, coco_scores
from harness.measure.timing import Samples, StoppingRule, collect
from harness.results.store import write_detections, write_samples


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
    """Leave samples and detections in the job's folder, and return the scores and `gpu_decoded`."""
    report("loading", 0, 0)
    detector = get_backend(job.spec.platform.backend).open(job.engine.read_bytes(), job.spec, job.task)
    write_samples(job.folder, _time(detector, job, report))
    if job.categories is None:
        return {}, 0
    detections = detect_dataset(detector, job.dataset, job.categories, report)
    report("scoring", 0, 0)
    ids = [image["id"] for image in job.dataset.annotations.images]
    write_detections(job.folder, detections, ids)
    return score_detections(detections, job.dataset), detector.gpu_decoded


def _time(detector: Detector, job: TrialJob, report: Reporter) -> Samples:
    images = [read_image(file) for file in job.dataset.files[: job.timing.images]]
    batch, upcoming = job.task.batch, cycle(images)
    samplers = detector.samplers(
        [list(islice(upcoming, batch)) for _ in range(math.ceil(len(images) / batch))]
    )
    rule = StoppingRule(**job.timing.model_dump(exclude={"images"}))
    samples: Samples = {}
    for done, sampler in enumerate(samplers):
        report("timing", done, len(samplers))
        samples = {**samples, **collect(sampler, rule)}
    return samples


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
    rows = detections.drop_nulls().select("image", "x", "y", "width", "height", "score", "category_id")
    return coco_scores(dataset.annotations, rows.cast(pl.Float64).to_numpy(order="c"))
