"""One pass of a network over a data set, scored for one trial or for a whole grid of thresholds."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import polars as pl

from harness.backends.base import Detector, Pipeline
from harness.data.annotations import Annotations
from harness.data.dataset import Dataset
from harness.results.accuracy import write_accuracy
from harness.results.checksums import write_checked
from harness.results.store import DETECTIONS, detections_parquet
from harness.support.child_pool import map_in_children
from harness.support.console import Reporter
from harness.support.machine import usable_cores
from harness.tasks.boxes.accuracy import Accuracy
from harness.tasks.boxes.head import BatchDetections
from harness.tasks.boxes.scores import Scores
from harness.tasks.table import TASKS

DETECTING, SCORING = "detecting", "scoring"
_TRIALS_A_PROCESS, _CORES_A_PROCESS = 3, 2
"""The least that is worth starting another process to score. One interpreter cannot keep many cores busy."""


@dataclass(frozen=True)
class Scored:
    """What a trial stores of its accuracy."""

    scores: Scores
    accuracy: Accuracy
    counts: pl.DataFrame
    detections: bytes
    gpu_decoded: int

    def write(self, folder: Path) -> None:
        write_checked(folder / DETECTIONS, self.detections)
        write_accuracy(folder, self.accuracy, self.counts)


def detect_dataset(
    detector: Detector, dataset: Dataset, pipelines: Sequence[Pipeline], report: Reporter
) -> list[list[BatchDetections]]:
    """Return each pipeline's batches."""
    found, done = [list[BatchDetections]() for _ in pipelines], 0
    report(DETECTING, done, len(dataset.files))
    for batches in detector.detect_files(dataset.files, pipelines):
        for so_far, batch in zip(found, batches, strict=True):
            so_far.append(batch)
        report(DETECTING, done := done + len(batches[0].counts), len(dataset.files))
    return found


def score_dataset(
    detector: Detector,
    dataset: Dataset,
    pipelines: Sequence[Pipeline],
    categories: Sequence[int | None],
    report: Reporter,
) -> list[Scored]:
    found, scored = detect_dataset(detector, dataset, pipelines, report), list[Scored]()
    score = partial(_score, pipelines[0].task, dataset.annotations, categories, detector.gpu_decoded)
    processes = min(len(found) // _TRIALS_A_PROCESS, usable_cores() // _CORES_A_PROCESS)
    report(SCORING, 0, len(found))
    for item in map_in_children(score, found, processes) if processes > 1 else map(score, found):
        scored.append(item)
        report(SCORING, len(scored), len(found))
    return scored


def _score(
    task: str,
    truth: Annotations,
    categories: Sequence[int | None],
    gpu_decoded: int,
    batches: Sequence[BatchDetections],
) -> Scored:
    table = TASKS[task].tabulate(batches, categories)
    with ThreadPoolExecutor(1) as thread:
        stored = thread.submit(detections_parquet, table, [image["id"] for image in truth.images])
        return Scored(*TASKS[task].evaluate(truth, table), stored.result(), gpu_decoded)
