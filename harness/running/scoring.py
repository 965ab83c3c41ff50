"""One pass of a network over a data set, scored for one trial or for a whole grid of thresholds."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from dataclasses import dataclass
from functools import partial
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
import polars as pl

from harness.backends.base import FileDetector, Pipeline
from harness.data.dataset import Dataset
from harness.results.accuracy import write_accuracy
from harness.results.checksums import write_checked
from harness.results.store import DETECTIONS, detections_parquet
from harness.support.child_pool import children_mapping
from harness.support.console import Reporter
from harness.support.machine import usable_cores
from harness.tasks.boxes.accuracy import Accuracy
from harness.tasks.boxes.class_mixups import class_mixup
from harness.tasks.boxes.evaluation import evaluate, rows_from_table, table_from_detections
from harness.tasks.boxes.head import BatchDetections
from harness.tasks.boxes.matching import Matches, matcher
from harness.tasks.boxes.scores import Scores
from harness.tasks.objects import TaskScorer

DETECTING, SCORING = "detecting", "scoring"
_TRIALS_A_PROCESS, _CORES_A_PROCESS = 3, 2
"""The least that is worth starting another process to score. One interpreter cannot keep many cores busy."""
_IMAGES_A_PART = 1024
"""So many are matched at a time, while the later ones are being detected."""

Batches = Sequence[BatchDetections]


class Part(NamedTuple):
    table: pl.DataFrame
    boxes: Matches
    details: Matches | None


@dataclass(frozen=True)
class Scored:
    """What a trial stores of its accuracy."""

    scores: Scores
    accuracies: Sequence[Accuracy]
    """The boxes', and then any of masks or keypoints."""
    counts: pl.DataFrame
    detections: bytes
    note: str | None

    def write(self, folder: Path) -> None:
        write_checked(folder / DETECTIONS, self.detections)
        write_accuracy(folder, self.accuracies, self.counts)


class Scorer:
    """Scores a trial's detections, whole or as its parts come."""

    def __init__(self, pipeline: Pipeline, dataset: Dataset, categories: Sequence[int | None]) -> None:
        self._task, self._truth, self._categories = pipeline.task, dataset.annotations, categories
        self._match, self._details = matcher(self._truth), None
        if self._task and (truth := dataset.details.get(self._task.name)):
            self._details = TaskScorer(self._task, self._truth, truth, pipeline.settings)

    def __call__(self, batches: Batches, report: Reporter | None = None) -> Scored:
        return self.finish([self.part(batches, 0)])

    def part(self, batches: Batches, first: int) -> Part:
        table = table_from_detections(batches, self._categories, first)
        boxes = self._match(rows := rows_from_table(self._truth, table))
        if not self._task:
            return Part(table, boxes, None)
        details = np.concatenate([batch.details for batch in batches if batch.details is not None])
        return Part(
            table.hstack(self._task.columns(details)),
            boxes,
            self._details.match(rows, details) if self._details else None,
        )

    def finish(self, parts: Sequence[Part]) -> Scored:
        (tables, matches, details), ids = (
            zip(*parts, strict=True),
            [image["id"] for image in self._truth.images],
        )
        with ThreadPoolExecutor(1) as thread:
            stored = thread.submit(detections_parquet, table := pl.concat(tables, rechunk=True), ids)
            scores, accuracy, counts = evaluate(self._truth, matches)
            own = [self._details.scores(details)] if self._details else []
            scores |= own[0][0] if own else {}
            accuracies = [accuracy, *(x for _, x in own)]
            return Scored(
                scores, accuracies, counts, stored.result(), class_mixup(self._truth, table, scores)
            )


def detect_dataset(
    detector: FileDetector, dataset: Dataset, pipelines: Sequence[Pipeline], report: Reporter
) -> Iterator[tuple[int, list[Batches]]]:
    """Yield the data set in parts: the place of the first image, and each pipeline's batches."""
    found, first, done = list[list[BatchDetections]](), 0, 0
    report(DETECTING, done, total := len(dataset.files))
    for batches in detector.detect_files(dataset.files, pipelines):
        found.append(batches)
        report(DETECTING, done := done + len(batches[0].counts), total)
        if done >= min(first + _IMAGES_A_PART, total):
            yield first, list(zip(*found, strict=True))
            found, first = [], done


def score_dataset(
    detector: FileDetector,
    dataset: Dataset,
    pipelines: Sequence[Pipeline],
    categories: Sequence[int | None],
    report: Reporter,
) -> list[Scored]:
    """A single trial is matched during the pass. A grid's matches would not all fit in memory."""
    scorer = Scorer(pipelines[0], dataset, categories)
    parts = detect_dataset(detector, dataset, pipelines, report)
    if len(pipelines) > 1:
        return _score_grid(scorer, (found for _, found in parts), len(pipelines), report)
    with ThreadPoolExecutor(1) as thread:
        jobs = [thread.submit(scorer.part, batches, first) for first, (batches,) in parts]
        report(SCORING, 0, 1)
    return [scorer.finish([job.result() for job in jobs])]


def _score_grid(
    scorer: Scorer, parts: Iterable[Sequence[Batches]], trials: int, report: Reporter
) -> list[Scored]:
    """Its processes start before the pass, which runs as the parts are asked for."""
    processes, scored = min(trials // _TRIALS_A_PROCESS, usable_cores() // _CORES_A_PROCESS), list[Scored]()
    with (
        children_mapping(scorer, processes) if processes > 1 else nullcontext(partial(map, scorer)) as mapped
    ):
        found = [[*chain(*batches)] for batches in zip(*parts, strict=True)]
        report(SCORING, 0, trials)
        for item in mapped(found):
            scored.append(item)
            report(SCORING, len(scored), trials)
    return scored
