"""The 12 COCO figures."""

import numpy as np

from harness.data.annotations import Annotations
from harness.tasks.boxes.bootstrap import by_class
from harness.tasks.boxes.matching import MOST, Matches, Reals, match

FIGURES = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)
Scores = dict[str, float | None]


def coco_scores(annotations: Annotations, detections: Reals) -> Scores:
    """Score rows as `match` takes them."""
    return scores_from_matches(match(annotations, detections))


def scores_from_matches(matches: Matches) -> Scores:
    """A figure is None where no object has its size."""
    scores: Scores = dict.fromkeys(FIGURES)
    if len(matches.object_label):
        aps = _ap_by_iou(matches)
        scores.update(ap=float(aps.mean()), ap50=float(aps[0]), ap75=float(aps[5]))
        scores.update({f"ar{most}": _recall(matches, most) for most in (1, 10, MOST)})
    for size, part in matches.by_size.items():
        if len(part.object_label):
            scores.update({f"ap_{size}": float(_ap_by_iou(part).mean()), f"ar_{size}": _recall(part, MOST)})
    return scores


def _ap_by_iou(matches: Matches) -> Reals:
    aps: Reals = np.mean([item.precisions(matches.images) for item in by_class(matches)], axis=(0, 2))
    return aps


def _recall(matches: Matches, most: int) -> float:
    return float(recall_by_iou(matches, most).mean())


def recall_by_iou(matches: Matches, most: int = MOST) -> Reals:
    """Over classes, with so many detections of a class in an image."""
    objects, levels = np.bincount(matches.object_label), matches.hit.shape[1]
    rows, level = np.divmod(np.flatnonzero(matches.hit), levels)
    places = (matches.label[rows] * levels + level)[matches.rank[rows] < most]
    hits = np.bincount(places, minlength=len(objects) * levels).reshape(-1, levels)
    recalls: Reals = (hits[objects > 0] / objects[objects > 0, None]).mean(axis=0)
    return recalls
