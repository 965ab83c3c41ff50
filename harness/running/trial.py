"""One trial: time an engine, then score the same engine. Runs in a child process."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.backends.base import EngineSpec, Pipeline
from harness.data.dataset import Dataset
from harness.data.images import read_image
from harness.experiment.schema import Timing
from harness.running.scoring import Scored, score_dataset
from harness.running.timing import EngineTimer
from harness.support.console import Reporter
from harness.support.files import content_key
from harness.support.waiting import map_in_threads
from harness.tasks.boxes.scores import Scores


@dataclass(frozen=True)
class TrialInputs:
    spec: EngineSpec
    engine: Path
    pipeline: Pipeline
    dataset: Dataset | None
    """None for a trial that was among the `others` of an earlier one."""
    categories: tuple[int | None, ...] | None
    timing: Timing
    folder: Path
    others: tuple[Pipeline, ...] = ()
    """Those of later trials in this process, which its pass over the images also serves."""


class TrialOutcome(NamedTuple):
    scores: Scores
    gpu_decoded: int = 0
    note: str | None = None


class TrialRunner:
    """It keeps what the first trial of a grid leaves for the others."""

    def __init__(self) -> None:
        self._scored: dict[str, Scored] = {}

    def __call__(self, job: TrialInputs, report: Reporter) -> TrialOutcome:
        """Leave the measurements in the job's folder."""
        report("loading", 0, 0)
        if job.dataset:
            images = list(map_in_threads(read_image, job.dataset.files[: job.timing.images]))
            self._timer = EngineTimer(job.engine, job.spec, images, job.timing.rule)
        detector = self._timer.measure(job.pipeline, job.folder, report)
        if job.categories is None:
            return TrialOutcome({})
        if job.dataset:
            pipelines = job.pipeline, *job.others
            results = score_dataset(detector, job.dataset, pipelines, job.categories, report)
            self._scored = dict(zip(map(content_key, pipelines), results, strict=True))
            self._gpu_decoded = detector.gpu_decoded
        scored = self._scored.pop(content_key(job.pipeline))
        scored.write(job.folder)
        return TrialOutcome(scored.scores, self._gpu_decoded, scored.note)
