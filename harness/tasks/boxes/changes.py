"""What differs between two trials on the same images, with paired intervals."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from harness.support.estimate import Estimate
from harness.tasks.boxes.bootstrap import MIN_IMAGES, aps_by_class, by_class, difference, draws
from harness.tasks.boxes.breakdown import count_by_image
from harness.tasks.boxes.matching import Matches


class ClassChange(NamedTuple):
    label: int
    objects: int
    old: float
    new: float
    low: float | None
    """With `high`, the interval of new minus old."""
    high: float | None


class Change(NamedTuple):
    old: float
    new: float
    gain: Estimate


def class_changes(old: Matches, new: Matches) -> Iterator[ClassChange]:
    """As for one trial, a class that is in only a few images has no interval."""
    weights, classes = _weights(old.images), [list(by_class(x)) for x in (old, new)]
    if not classes[0]:
        return
    for item, before, after in zip(classes[0], *(aps_by_class(x, weights) for x in classes), strict=True):
        ends: tuple[float | None, float | None] = None, None
        if len(np.unique(item.object_image)) >= MIN_IMAGES:
            drawn = ~np.isnan(before[1:])
            ends = difference(after[0], before[0], after[1:][drawn], before[1:][drawn])[1:]
        yield ClassChange(item.label, len(item.object_image), float(before[0]), float(after[0]), *ends)


def threshold_changes(old: Matches, new: Matches, score: float) -> dict[str, Change]:
    """Return recall and precision from this score up, at an IoU of 0.5. With no boxes, precision is 1."""
    weights, shares = _weights(old.images), []
    for matches in (old, new):
        objects, found, false = count_by_image(matches, score).to_numpy().T @ weights
        pairs = {"recall": objects, "precision": found + false}
        shares.append({k: np.divide(found, x, out=np.ones(len(x)), where=x > 0) for k, x in pairs.items()})
    sides = {name: (shares[0][name], shares[1][name]) for name in shares[0]}
    return {name: Change(a[0], b[0], difference(b[0], a[0], b[1:], a[1:])) for name, (a, b) in sides.items()}


def _weights(images: int) -> np.ndarray:
    """All of the images, and then each resample."""
    return np.hstack([np.ones((images, 1), np.int8), draws(images)])
