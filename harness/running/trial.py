"""One trial: time an engine, then score the same engine. Runs in a child process."""

from dataclasses import dataclass
from pathlib import Path

import polars as pl

from harness.backends.base import Detector, EngineSpec, GridDetector, Pipeline
from harness.data.dataset import Dataset
from harness.data.images import read_image
from harness.experiment.schema import Timing
from harness.results.accuracy import write_accuracy
from harness.results.store import write_detections
from harness.running.timing import TimedDetector
from harness.support.console import Reporter
from harness.support.files import content_key
from harness.tasks.boxes.head import Detections
from harness.tasks.boxes.scores import Scores
from harness.tasks.table import TASKS

DETECTING, SCORING = "detecting", "scoring"


@dataclass(frozen=True)
class TrialInputs:
    spec: EngineSpec
    engine: Path
    pipeline: Pipeline
    dataset: Dataset
    categories: tuple[int | None, ...] | None
    timing: Timing
    folder: Path
    others: tuple[Pipeline, ...] = ()
    """Those of later trials in this process, which its pass over the images also serves."""


def run_trial(
    job: TrialInputs, report: Reporter, tables: dict[str, pl.DataFrame] | None = None
) -> tuple[Scores, int]:
    """Leave the measurements in the job's folder, and return the scores and `gpu_decoded`.

    `tables` keeps the detections for `others` until their turn.
    """
    report("loading", 0, 0)
    timed = TimedDetector(job.engine, job.spec, job.pipeline)
    images = [read_image(file) for file in job.dataset.files[: job.timing.images]]
    timed.measure(images, job.timing.rule, job.folder, report)
    if job.categories is None:
        return {}, 0
    task, truth = TASKS[job.pipeline.task], job.dataset.annotations
    tables = {} if tables is None else tables
    if (key := content_key(job.pipeline)) not in tables:
        report(DETECTING, 0, len(job.dataset.files))
        for other, found in _detect(timed.detector, job, report).items():
            tables[other] = task.tabulate(found, job.categories)
            found.clear()
    detections = tables.pop(key)
    report(SCORING, 0, 0)
    write_detections(job.folder, detections, [image["id"] for image in truth.images])
    scores, accuracy, counts = task.evaluate(truth, detections)
    write_accuracy(job.folder, accuracy, counts)
    return scores, timed.detector.gpu_decoded


def _detect(detector: Detector, job: TrialInputs, report: Reporter) -> dict[str, list[Detections]]:
    if not (job.others and isinstance(detector, GridDetector)):
        return {content_key(job.pipeline): detect_dataset(detector, job.dataset, report)}
    pipelines, files = (job.pipeline, *job.others), job.dataset.files
    found = [list[Detections]() for _ in pipelines]
    for batches in detector.detect_grid(files, pipelines):
        for so_far, batch in zip(found, batches, strict=True):
            so_far += batch
        report(DETECTING, len(found[0]), len(files))
    return dict(zip(map(content_key, pipelines), found, strict=True))


def detect_dataset(detector: Detector, dataset: Dataset, report: Reporter) -> list[Detections]:
    found: list[Detections] = []
    for batch in detector.detect_files(dataset.files):
        found += batch
        report(DETECTING, len(found), len(dataset.files))
    return found
