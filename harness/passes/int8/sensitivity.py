"""How much a change to a network harms its detections, judged on images that have no labels."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from harness.data.annotations import Annotations, BoxRecord, ImageRecord
from harness.support.arrays import Floats
from harness.tasks.boxes.head import Detections, Thresholds
from harness.tasks.boxes.nms import overlap, select
from harness.tasks.boxes.scores import coco_scores

_STRONGEST = 40
_DRAWS = 8
_JITTER = 0.1
"""How far an object's sides lie from the detected ones, as a share of the box."""
PLAUSIBLE = 0.02
"""Candidates with lower scores are left out."""
_SAME_OBJECT = 0.5


def disagreement(before: Detections, after: Detections) -> float:
    """Return a smooth distance between two lists of one image's candidates, which have had no NMS.

    Each strong candidate meets its nearest in the other list. The errors are squared, so that those of
    several layers add up.
    """
    return _unexplained(before, after) + _unexplained(after, before)


def _unexplained(these: Detections, others: Detections) -> float:
    boxes, scores, classes = these.boxes, these.scores[:_STRONGEST], these.classes[:_STRONGEST]
    i, j = np.nonzero(classes[:, None] == others.classes)
    apart = 1 - np.nan_to_num(overlap(boxes[i], others.boxes[j], None))
    costs: Floats = np.square(scores)
    np.minimum.at(costs, i, (scores[i] - others.scores[j]) ** 2 + 2 * scores[i] * others.scores[j] * apart**2)
    return float(costs.sum())


def likely_objects(candidates: Detections, class_agnostic: bool) -> Detections:
    """Merge each cluster of candidates into their mean box, which favours none of those that NMS may keep."""
    kept = select(candidates, Thresholds(iou=_SAME_OBJECT, max_detections=100, class_agnostic=class_agnostic))
    boxes, scores, classes = candidates
    i, j = np.nonzero(classes[kept, None] == classes)
    votes = np.zeros((len(kept), len(scores)), np.float32)
    votes[i, j] = scores[j] * ((overlap(boxes[kept[i]], boxes[j], None) > _SAME_OBJECT) | (kept[i] == j))
    return Detections(votes @ boxes / votes.sum(axis=1, keepdims=True), scores[kept], classes[kept])


class LikelyTruth:
    """Labels drawn from the float model's `likely_objects`: each exists with its score's probability, nearby.

    Taking the detections themselves for the truth would count every small shift as an error, though against
    real labels it is as likely to help.
    """

    def __init__(self, objects: Sequence[Detections], found: Sequence[Detections]) -> None:
        """`found` are the float model's detections."""
        rng, boxes = np.random.default_rng(0), list[BoxRecord]()
        for image, (corners, scores, classes) in enumerate(list(objects) * _DRAWS):
            real = rng.random(len(scores)) < scores
            sides = np.tile(corners[real, 2:] - corners[real, :2], 2)
            moved = corners[real] + sides * rng.normal(0, _JITTER, sides.shape)
            for (x1, y1, x2, y2), label in zip(moved.tolist(), classes[real].tolist(), strict=True):
                boxes.append({"image_id": image, "category_id": label, "bbox": [x1, y1, x2 - x1, y2 - y1]})
        self.objects = len(boxes) // _DRAWS
        """In one world."""
        images: list[ImageRecord] = [{"id": image} for image in range(len(found) * _DRAWS)]
        self._annotations = Annotations(
            path=Path(), images=images, boxes=boxes, categories={box["category_id"]: "" for box in boxes}
        )
        self.float_ap = self._ap(found) if boxes else 0.0

    def loss(self, found: Sequence[Detections]) -> float:
        """Return the fall in AP from the float model's detections to these."""
        return self.float_ap - self._ap(found)

    def _ap(self, found: Sequence[Detections]) -> float:
        rows = [
            np.column_stack(
                [np.full(len(scores), image), boxes[:, :2], boxes[:, 2:] - boxes[:, :2], scores, classes]
            )
            for image, (boxes, scores, classes) in enumerate(list(found) * _DRAWS)
        ]
        return coco_scores(self._annotations, np.concatenate(rows))["ap"] or 0.0
