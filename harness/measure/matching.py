"""Which detections hit an object, by COCO's rules, as arrays that can be resampled."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.data.coco import Annotations

IOUS = np.linspace(0.5, 0.95, 10)
_MOST = 100
"""Detections of one class in one image that count."""
_PAIRS_AT_ONCE = 1 << 20

Indices = NDArray[np.intp]
Flags = NDArray[np.bool_]
Reals = NDArray[np.float64]


@dataclass(frozen=True)
class Matches:
    """The detections that count, by class and then by falling score. Classes are numbered in id order."""

    images: int
    image: Indices
    label: Indices
    score: Reals
    hit: Flags
    """At each of `IOUS`."""
    ignored: Flags
    """It lies on a crowd, so it is neither right nor wrong."""
    object_image: Indices
    object_label: Indices


def match(annotations: Annotations, detections: Reals) -> Matches:
    """Take rows of image position, x, y, width, height, score and category id."""
    ids, positions = sorted(annotations.categories), annotations.positions()
    truth = np.array(
        [
            (positions[box["image_id"]], *box["bbox"], bool(box.get("iscrowd")), box["category_id"])
            for box in annotations.boxes
        ],
        np.float64,
    ).reshape(-1, 7)

    def group(rows: Reals) -> Indices:
        return np.searchsorted(ids, rows[:, 6]) * len(positions) + rows[:, 0].astype(np.intp)

    truth = truth[np.argsort(group(truth), kind="stable")]
    found = detections[np.isin(detections[:, 6], ids)]
    found = found[np.lexsort((-found[:, 5], group(found)))]
    found = found[_ranks(group(found)) < _MOST]
    groups, crowd = group(found), truth[:, 5] > 0

    mine, theirs, iou = _close_pairs(found, groups, truth, group(truth))
    close, real = iou[:, None] >= IOUS, ~crowd[theirs]
    hit = _greedy(groups, mine[real], theirs[real], iou[real], len(truth))
    ignored = np.zeros_like(hit)
    np.logical_or.at(ignored, mine[~real], close[~real])
    ignored |= (found[:, 3] * found[:, 4] < 0)[:, None]

    label, image = np.divmod(groups, len(positions))
    order = np.lexsort((-found[:, 5], label))
    object_label, object_image = np.divmod(group(truth[~crowd]), len(positions))
    columns = image, label, found[:, 5], hit, ignored & ~hit
    return Matches(len(positions), *(column[order] for column in columns), object_image, object_label)  # type: ignore[arg-type,call-arg]


def _ranks(groups: Indices) -> Indices:
    """Return each item's place within its group, for sorted groups."""
    return np.arange(len(groups)) - np.searchsorted(groups, groups)


def _close_pairs(
    found: Reals, groups: Indices, truth: Reals, theirs: Indices
) -> tuple[Indices, Indices, Reals]:
    """Return the detections and objects of one image and class that overlap by half, and their IoU."""
    first = np.searchsorted(theirs, groups)
    counts = np.searchsorted(theirs, groups, "right") - first
    parts = []
    for chunk in np.array_split(np.arange(len(found)), counts.sum() // _PAIRS_AT_ONCE + 1):
        i = np.repeat(chunk, counts[chunk])
        j = first[i] + _ranks(i)
        a, b = found[i, 1:5], truth[j, 1:5]
        sides = np.minimum(a[:, :2] + a[:, 2:], b[:, :2] + b[:, 2:]) - np.maximum(a[:, :2], b[:, :2])
        common, area = sides.clip(0).prod(axis=1), a[:, 2] * a[:, 3]
        union = np.where(truth[j, 5] > 0, area, area + b[:, 2] * b[:, 3] - common)
        iou = np.divide(common, union, out=np.zeros_like(common), where=common > 0)
        parts.append([column[iou >= IOUS[0]] for column in (i, j, iou)])
    i, j, iou = map(np.concatenate, zip(*parts, strict=True))
    return i, j, iou


def _greedy(groups: Indices, mine: Indices, theirs: Indices, iou: Reals, objects: int) -> Flags:
    """Each detection in turn takes the nearest free object. The n-th of every group go together."""
    hit, taken = np.zeros((len(groups), len(IOUS)), np.bool_), np.zeros((objects, len(IOUS)), np.bool_)
    order = np.lexsort((theirs, iou, mine))
    mine, theirs, iou = mine[order], theirs[order], iou[order]
    candidates, which = np.unique(mine, return_inverse=True)
    turns = _ranks(groups[candidates])[which]
    for turn in range(turns.max(initial=-1) + 1):
        (pairs,) = np.nonzero(turns == turn)
        free = (iou[pairs, None] >= IOUS) & ~taken[theirs[pairs]]
        starts = np.flatnonzero(_ranks(mine[pairs]) == 0)
        best = np.maximum.reduceat(np.where(free, pairs[:, None], -1), starts)
        chosen, level = best[best >= 0], np.nonzero(best >= 0)[1]
        hit[mine[chosen], level] = taken[theirs[chosen], level] = True
    return hit
