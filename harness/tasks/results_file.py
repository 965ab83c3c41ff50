"""A COCO results file, with the masks or keypoints that it has beside its boxes, or in their place."""

from pathlib import Path
from typing import Any

import numpy as np

from harness.data.annotations import Annotations, TaskTruth
from harness.data.coco_results import Parsed, read_detections
from harness.support.console import say
from harness.support.errors import InputError
from harness.tasks.base import Task, TaskSettings
from harness.tasks.boxes.accuracy import Accuracy
from harness.tasks.boxes.scores import Scores
from harness.tasks.objects import TaskScorer, read_task_truth
from harness.tasks.table import TASKS


class _Details:
    """One task's, as they are read. If the annotations cannot score them, they only stand in for boxes."""

    def __init__(self, task: Task, annotations: Annotations) -> None:
        self.task, self.truth = task, read_task_truth(task, annotations)
        self.items: list[Any] = []
        self.areas: list[float] = []


class ResultsFile:
    def __init__(self, path: Path, annotations: Annotations, parsed: Parsed | None = None) -> None:
        self._path, self._annotations = path, annotations
        self._images = {x["id"]: x for x in annotations.images}
        self._details: dict[str, _Details] = {}
        self._count = 0
        self.rows = read_detections(path, annotations, self._take, parsed)

    def _take(self, record: dict[str, Any]) -> None:
        """As in pycocotools, a result's area is its box's, if it has one."""
        index, self._count = self._count, self._count + 1
        image = self._images.get(record["image_id"]) if isinstance(record["image_id"], int | str) else None
        for task in (x for x in TASKS.values() if record.get(x.key) and image):
            details = self._details[task.name] = self._details.get(task.name) or _Details(
                task, self._annotations
            )
            if image and (isinstance(details.truth, TaskTruth) or not record.get("bbox")):
                try:
                    item, box, area = task.read_result(record, image)
                except ValueError as error:
                    raise InputError(f"{self._path}: [{index}]: {error}") from None
                details.items.append(item)
                details.areas.append(np.nan if record.get("bbox") else area)
                record["bbox"] = record.get("bbox") or box

    def task_scores(self, settings: TaskSettings) -> list[tuple[Scores, Accuracy]]:
        results = []
        for details in self._details.values():
            if isinstance(details.truth, str):
                say(f"Only the boxes are scored, since {details.truth}.")
                continue
            task, areas = details.task, np.array(details.areas)
            try:
                if len(areas) < len(self.rows):
                    raise InputError(f"only {len(areas)} of its {len(self.rows)} results have {task.name}")
                joined = task.joined(details.items)
                settled = task.settled(settings, joined.shape[1:], details.truth.objects)
            except InputError as error:
                raise InputError(f"{self._path}: {error}") from None
            rows = np.column_stack(
                [self.rows, np.where(np.isnan(areas), self.rows[:, 3] * self.rows[:, 4], areas)]
            )
            scorer = TaskScorer(task, self._annotations, details.truth, settled)
            results.append(scorer.scores([scorer.match(rows, joined)]))
        return results
