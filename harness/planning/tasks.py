"""Whether a model's masks or keypoints can be scored on the data set, and with which settings."""

from collections.abc import Sequence
from dataclasses import replace

from harness.data.annotations import TaskTruth
from harness.data.dataset import Dataset
from harness.models.reading import naming_file
from harness.planning.inputs import CheckedModel
from harness.tasks.base import TaskSettings
from harness.tasks.boxes.head import Thresholds
from harness.tasks.boxes.postprocess import carried_by
from harness.tasks.objects import read_task_truth
from harness.tasks.table import TASKS


class TaskPlanner:
    def __init__(self, sigmas: Sequence[float] | None) -> None:
        """The data set's `sigmas` serve the models that have none of their own."""
        self._sigmas = tuple(sigmas) if sigmas else None
        self._truths: dict[str, TaskTruth | str] = {}
        self._scoring: dict[str, tuple[TaskSettings, str | None]] = {}

    def check(self, model: CheckedModel, dataset: Dataset | None) -> None:
        """There is no data set for a model that is not scored."""
        label, settings, note = model.entry.label, model.settings, None
        if (carried := carried_by(model.head)) and dataset:
            task = TASKS[carried.task]
            if task.name not in self._truths:
                self._truths[task.name] = read_task_truth(task, dataset.annotations)
            if isinstance(truth := self._truths[task.name], str):
                note = f"{label}: only its boxes are scored, since {truth}."
            else:
                given = replace(settings, sigmas=settings.sigmas or self._sigmas)
                with naming_file(model.files.path):
                    settings = task.settled(given, carried.shape, truth.objects)
                note = task.remark(settings) and f"{label}: {task.remark(settings)}."
        self._scoring[label] = settings, note

    def with_details(self, dataset: Dataset) -> Dataset:
        """What only `check` needed stays behind, since a data set goes to each trial's process."""
        details = {task: x for task, x in self._truths.items() if not isinstance(x, str)}
        return replace(dataset, annotations=replace(dataset.annotations, content=None), details=details)

    def plan(
        self, model: CheckedModel, dataset: Dataset, limits: Thresholds
    ) -> tuple[TaskSettings, str | None]:
        """Return a trial's settings, and its note."""
        (settings, note), task = self._scoring[model.entry.label], TASKS.get(model.task)
        return task.for_images(settings, dataset.files, limits.max_detections) if task else settings, note
