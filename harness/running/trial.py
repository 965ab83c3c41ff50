"""One trial: time an engine, then score the same engine. Runs in a child process."""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.backends.base import EngineSpec, Pipeline
from harness.data.dataset import Dataset
from harness.data.images import read_image
from harness.experiment.schema import Timing
from harness.running.scoring import Scored, score_dataset
from harness.running.timing import EngineTimer, Timed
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
    """Those of later trials in this process, which it also times and scores."""


class TrialOutcome(NamedTuple):
    scores: Scores
    gpu_decoded: int = 0
    note: str | None = None


class TrialRunner:
    """The first trial of a grid measures all of them, and this keeps the others' results for their turns."""

    def __init__(self) -> None:
        self._timed: dict[str, Timed] = {}
        self._scored: dict[str, Scored] = {}
        self._gpu_decoded = 0

    def __call__(self, job: TrialInputs, report: Reporter) -> TrialOutcome:
        """Leave the measurements in the job's folder."""
        report("loading", 0, 0)
        if job.dataset:
            self._measure(job, job.dataset, report)
        self._timed.pop(key := content_key(job.pipeline)).write(job.folder)
        if job.categories is None:
            return TrialOutcome({})
        (scored := self._scored.pop(key)).write(job.folder)
        return TrialOutcome(scored.scores, self._gpu_decoded, scored.note)

    def _measure(self, job: TrialInputs, dataset: Dataset, report: Reporter) -> None:
        """All timing comes before the pass. Engines have run slower in a process that has decoded JPEGs."""
        images = list(map_in_threads(read_image, dataset.files[: job.timing.images]))
        timer = EngineTimer(job.engine, job.spec, images, job.timing.rule)
        pipelines = job.pipeline, *job.others
        self._timed = dict(zip(map(content_key, pipelines), timer.measure(pipelines, report), strict=True))
        if job.categories is not None:
            pipelines = pipelines[-1], *pipelines[:-1]  # The detector is the last one's.
            results = score_dataset(timer.detector, dataset, pipelines, job.categories, report)
            self._scored = dict(zip(map(content_key, pipelines), results, strict=True))
            self._gpu_decoded = timer.detector.gpu_decoded
