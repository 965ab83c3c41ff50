"""How much a change to a network harms its masks or keypoints, apart from its boxes and scores.

Each strong detection of the float model is made again from the variant's nearest candidate, in the same box.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple, cast

import numpy as np

from harness.support.arrays import Floats, Indices
from harness.tasks.base import Task, TaskSettings
from harness.tasks.boxes.head import Detections, Instances, Thresholds, with_details
from harness.tasks.boxes.matching import Reals
from harness.tasks.boxes.nms import overlap
from harness.tasks.boxes.postprocess import AnyHead, detections_with_rows
from harness.tasks.carried import CarryingHead, carried_of
from harness.tasks.table import TASKS, task_name

_STRONGEST, _LEAST_SCORE = 12, 0.1
_USUAL_ERROR = 0.2
"""1 - the similarity of a good detection to its object."""
_ROOM = 0.525 - _USUAL_ERROR
"""A further error of this much would lose it at all of COCO's ten thresholds."""


class Drift(NamedTuple):
    scores: Floats
    added: Reals
    """By how much each detection's usual error grows."""


class DetailDrift:
    def __init__(self, task: Task, head: CarryingHead, thresholds: Thresholds) -> None:
        self._task, self._head, self._before = task, head, dict[int, tuple[Detections, Instances]]()
        self._strong = replace(thresholds, score=_LEAST_SCORE, max_detections=_STRONGEST)
        self._candidates = replace(thresholds, score=_LEAST_SCORE / 2, iou=1.0, max_detections=1000)
        self._mapping = np.array([(0, 0) * 2, (1, 1) * 2, carried_of(head).extent * 2], np.float32)

    @classmethod
    def of(cls, head: AnyHead, thresholds: Thresholds) -> "DetailDrift | None":
        task = TASKS.get(task_name(head))
        return cls(task, cast(CarryingHead, head), thresholds) if task else None

    def remember(self, image: int, outputs: Sequence[Floats]) -> None:
        found, rows = detections_with_rows(outputs, self._head, self._strong)
        self._before[image] = found, self._instances(outputs, found, rows)

    def measure(self, image: int, outputs: Sequence[Floats]) -> Drift:
        """A detection that the variant has lost is left out: that counts against its boxes."""
        (found, before), (others, rows) = (
            self._before[image],
            detections_with_rows(outputs, self._head, self._candidates),
        )
        i, j = np.nonzero(found.classes[:, None] == others.classes)
        ious = np.zeros((len(found.scores), len(rows) + 1))
        ious[i, j] = np.nan_to_num(overlap(found.boxes[i], others.boxes[j], None))
        if not len(kept := np.flatnonzero(ious.max(axis=1) > 0.5)):
            return Drift(np.zeros(0, np.float32), np.zeros(0))
        after = self._instances(outputs, found.taken(kept), rows[ious[kept].argmax(axis=1)])
        errors = 1 - np.diag(self._task.similarity(before.taken(kept), after, TaskSettings()))
        power = self._task.error_power
        added = (_USUAL_ERROR**power + errors.clip(0, 1) ** power) ** (1 / power) - _USUAL_ERROR
        return Drift(found.scores[kept], np.minimum(added, _ROOM))

    def _instances(self, outputs: Sequence[Floats], found: Detections, rows: Indices) -> Instances:
        details = self._task.reference(outputs, self._head, found.boxes, rows, self._mapping)
        boxes = np.hstack([found.boxes[:, :2], found.boxes[:, 2:] - found.boxes[:, :2]])
        return with_details(found._replace(boxes=boxes), details)


def share_lost(drifts: Sequence[Drift]) -> float:
    """Of the AP. A detection weighs what it is likely to add to that, which is its score squared."""
    total = sum(float(np.square(x.scores).sum()) for x in drifts)
    return sum(float(np.square(x.scores) @ x.added) for x in drifts) / _ROOM / total if total else 0.0


def harm(drift: Drift) -> float:
    """In the unit of `sensitivity.disagreement`, in which a box's error counts squared, from both sides."""
    return float(4 * np.square(drift.scores) @ (2 * _USUAL_ERROR * drift.added))
