"""The masks or keypoints of a data set's objects, and the scores of detections on them."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace

from pydantic_core import to_json

from harness.data.annotations import Annotations, TaskTruth
from harness.data.coco import full_records
from harness.support.files import content_key
from harness.tasks.base import Task, TaskSettings
from harness.tasks.boxes.accuracy import Accuracy
from harness.tasks.boxes.breakdown import break_down
from harness.tasks.boxes.head import Details
from harness.tasks.boxes.matching import Matches, Reals, joined, matcher
from harness.tasks.boxes.scores import Scores


def read_task_truth(task: Task, annotations: Annotations) -> TaskTruth | str:
    """Return why not, if the annotations lack it. It is read only when needed, so boxes never wait for it."""
    records = full_records(annotations)
    objects = task.read_objects(annotations, records)
    if isinstance(objects, str):
        return objects
    content = to_json([(x.get(task.key), x.get("num_keypoints")) for x in records])
    return TaskTruth(objects, hashlib.sha256(content).hexdigest())


class TaskScorer:
    def __init__(
        self, task: Task, annotations: Annotations, truth: TaskTruth, settings: TaskSettings
    ) -> None:
        self._task, self._annotations, self._match = task, annotations, matcher(annotations)
        self._arguments, self._key = (truth.objects, settings), content_key(truth.key, settings.sigmas)

    def match(self, detections: Reals, details: Details) -> Matches:
        return self._match(detections, self._task.rules(details, self._annotations, *self._arguments))

    def scores(self, parts: Sequence[Matches]) -> tuple[Scores, Accuracy]:
        """The scores have their row fields' names."""
        matches = joined(parts)
        scores = {self._task.field(name): value for name, value in self._task.scores(matches).items()}
        return scores, replace(break_down(self._annotations, matches), task=self._task.name, truth=self._key)
