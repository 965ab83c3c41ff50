"""One trial: time an engine, then score the same engine. Runs in a child process."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from harness.backends.base import EngineSpec, Pipeline
from harness.data.dataset import Dataset
from harness.data.images import read_image
from harness.experiment.schema import Timing
from harness.running.scoring import DETECTING, SCORING, Scored, score_dataset
from harness.running.timing import EngineTimer, Timed
from harness.support.console import Reporter
from harness.support.files import content_key
from harness.support.waiting import map_in_threads
from harness.tasks.boxes.scores import Scores

_PREPARING = "preparing the grid"
SHARED_STEPS = {_PREPARING, DETECTING, SCORING}
"""Those that a grid's first trial takes for the others too."""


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
    checked: bool = False


class TrialOutcome(NamedTuple):
    scores: Scores
    gpu_decoded: int = 0
    note: str | None = None


class TrialRunner:
    """It keeps what the first trial of a grid leaves for the others."""

    def __init__(self) -> None:
        self._timed: dict[str, Timed] = {}
        self._scored: dict[str, Scored] = {}

    def __call__(self, job: TrialInputs, report: Reporter) -> TrialOutcome:
        """Leave the measurements in the job's folder."""
        report("loading", 0, 0)
        if job.dataset:
            images = list(map_in_threads(read_image, job.dataset.files[: job.timing.images]))
            self._timer = EngineTimer(job.engine, job.spec, images, job.timing.rule, job.checked)
        key = content_key(job.pipeline)
        (self._timed.pop(key, None) or self._timer.measure(job.pipeline, report)).write(job.folder)
        if job.others:
            report(_PREPARING, 0, len(job.others))
            self._timer.compile(job.others)
        if job.categories is None:
            return TrialOutcome({})
        if job.dataset:
            pipelines = job.pipeline, *job.others
            if decodes_on_gpu(job.spec, job.dataset):
                self._time_ahead(job.others, report)
                pipelines = pipelines[-1], *pipelines[:-1]  # The detector is now the last one's.
            detector = self._timer.for_scoring(job.pipeline)
            results = score_dataset(detector, job.dataset, pipelines, job.categories, report)
            self._scored = dict(zip(map(content_key, pipelines), results, strict=True))
            self._gpu_decoded = detector.gpu_decoded
        scored = self._scored.pop(key)
        scored.write(job.folder)
        return TrialOutcome(scored.scores, self._gpu_decoded, scored.note)

    def _time_ahead(self, pipelines: Sequence[Pipeline], report: Reporter) -> None:
        """The GPU's JPEG decoder has streams of its own, after whose use all kernels take a little longer."""

        def progress(*_: object) -> None:
            report(_PREPARING, len(self._timed), len(pipelines))

        for pipeline in pipelines:
            self._timed[content_key(pipeline)] = self._timer.measure(pipeline, progress)


def decodes_on_gpu(spec: EngineSpec, dataset: Dataset) -> bool:
    return spec.platform.timer == "cuda_events" and any(file.plain_jpeg for file in dataset.files)
