"""AP on resampled images, and the confidence intervals that follow.

This is the double-or-nothing bootstrap: a coin decides whether each image is in. Its spread is that of
drawing with replacement, but no detection ties with a copy of itself, which would hide most of AP's bias.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from harness.support.arrays import Indices
from harness.support.estimate import Estimate, Z
from harness.support.waiting import map_in_threads
from harness.tasks.boxes.matching import IOUS, Flags, Matches, Reals

RESAMPLES = 400
MIN_IMAGES = 10
RECALLS = np.linspace(0, 1, 101)
_VALUES_AT_ONCE = 1 << 18
_WORD = 8
_BIAS = 1 / (2 ** (2 / 3) - 1)
"""The bias over its growth on half of the images. That of a monotone envelope falls as n^(-2/3)."""

Weights = NDArray[np.int8]
"""Images by resamples: 1 where it was drawn, and else 0."""


def draws(images: int, resamples: int = RESAMPLES) -> Weights:
    """The same for any two trials on the same images, which is what pairs them.

    They come straight from the bit generator, whose stream NumPy promises to keep.
    """
    bits = np.random.PCG64(0)
    coins = np.array(
        [(bits.random_raw(images) >> np.uint64(63)).astype(np.int8) for _ in range(resamples // 2)]
    )
    return np.ascontiguousarray(np.vstack([coins, 1 - coins]).T)


@dataclass(frozen=True)
class ClassMatches:
    label: int
    image: Indices
    hit: Flags
    ignored: Flags
    object_image: Indices
    hit_rows: Indices
    """The detections that hit at any IoU."""

    def precisions(self, images: int) -> Reals:
        """Return the interpolated precision at each of `IOUS` and `RECALLS`, on all of so many images."""
        needed = _hits_needed(np.array([len(self.object_image)]))
        envelopes: Reals = self._envelopes(np.ones((images, 1), np.int8), needed)[0]
        return envelopes

    def ap(self, weights: Weights) -> Reals:
        """Return the AP of each resample, which is NaN where none of the objects was drawn."""
        objects = weights[self.object_image].sum(axis=0)
        needed, levels = _hits_needed(np.maximum(objects, 1)), np.ones((1, 1), np.intp)
        if (most := needed.max()) < len(RECALLS):  # Levels that need the same hits are looked up once.
            places = needed - 1 + most * np.arange(len(needed))[:, None]
            levels = np.bincount(places.ravel(), minlength=most * len(needed)).reshape(-1, most)
            needed = np.arange(1, most + 1)[None]
        total = (self._envelopes(weights, needed).sum(axis=1) * levels).sum(axis=1)
        return np.where(objects > 0, total / (len(IOUS) * len(RECALLS)), np.nan)

    def _envelopes(self, weights: Weights, needed: Indices) -> Reals:
        """Return, by resample and IoU, the best precision with at least so many hits, or 0.

        All IoUs go through each NumPy call together, since threads gain nothing from many small calls.
        """
        rows, end, resamples = self.hit_rows, len(self.image), weights.shape[1]
        # A last hit at each IoU stands for the recall that is never reached.
        level, hits = np.nonzero(np.vstack([self.hit[rows], np.ones(len(IOUS), np.bool_)]).T)
        drawn = np.ones((resamples, len(rows) + 1), np.bool_)
        drawn[:, :-1] = weights.take(self.image[rows], axis=0).T
        seen = np.full(drawn.shape, end + 1, np.int32)
        seen[:, :-1] = _drawn_before(weights, self.image, rows + 1)
        counted = seen.take(hits, axis=1)
        if len(skipped := np.flatnonzero(self.ignored.T)):
            firsts = end * np.arange(len(IOUS))
            ends = np.searchsorted(skipped, np.append(firsts, firsts[level] + np.append(rows, end)[hits]))
            before = _drawn_before(weights, self.image[skipped % end], ends)
            counted -= before[:, len(IOUS) :]
            counted += before.take(level, axis=1)

        places = np.flatnonzero(drawn.take(hits, axis=1))  # The hits of all resamples and IoUs, end to end.
        lasts = np.flatnonzero(hits == len(rows)) + len(hits) * np.arange(resamples)[:, None]
        stops = np.searchsorted(places, lasts.ravel(), "right")
        counts = np.diff(stops, prepend=0)
        precision = np.arange(1.0, len(places) + 1)
        precision -= np.repeat(stops - counts, counts)
        precision /= counted.take(places)
        precision[stops - 1] = 0
        starts = np.minimum(needed[:, None], counts.reshape(resamples, -1, 1))
        starts += (stops - counts - 1).reshape(resamples, -1, 1)
        best = np.maximum.reduceat(precision, starts.ravel()).reshape(starts.shape)
        return np.maximum.accumulate(best[..., ::-1], axis=2)[..., ::-1]


def _hits_needed(objects: Indices) -> Indices:
    """Return the fewest hits that reach each of `RECALLS`, compared as floats, as in pycocotools."""
    below = objects[:, None] * np.arange(len(RECALLS)) // (len(RECALLS) - 1)
    needed: Indices = np.maximum(below + (below / objects[:, None] < RECALLS), 1)
    return needed


def _drawn_before(weights: Weights, images: Indices, ends: Indices) -> NDArray[np.int32]:
    """Return how many of `images[:end]` each resample holds, for each end.

    Eight resamples are added at once, as the bytes of a word, over runs too short for a byte to overflow.
    """
    resamples = weights.shape[1]
    drawn = np.zeros((len(images) + 1, resamples + -resamples % _WORD), np.int8)
    drawn[1:, :resamples] = weights.take(images, axis=0)
    is_stop = np.zeros(len(drawn), np.bool_)
    is_stop[::255] = is_stop[ends] = True
    (stops,) = np.nonzero(is_stop)
    runs = np.add.reduceat(drawn[: stops[-1] + 1].view(np.uint64), np.append(0, stops[:-1] + 1))
    totals = np.ascontiguousarray(runs.view(np.uint8).T[:resamples]).cumsum(axis=1, dtype=np.int32)
    return totals.take(np.searchsorted(stops, ends), axis=1)


def by_class(matches: Matches) -> Iterator[ClassMatches]:
    """Yield the classes that have objects. What follows a class's last hit cannot change its AP."""
    for label in np.unique(matches.object_label).tolist():
        start, stop = np.searchsorted(matches.label, [label, label + 1])
        hits = np.unique(np.flatnonzero(matches.hit[start:stop]) // len(IOUS))
        part = np.s_[start : start + hits.max(initial=-1) + 1]
        objects = matches.object_image[matches.object_label == label]
        yield ClassMatches(
            label, matches.image[part], matches.hit[part], matches.ignored[part], objects, hits
        )


def aps_by_class(classes: Sequence[ClassMatches], weights: Weights) -> Reals:
    """Return `ClassMatches.ap` for each class, in bounded memory and on several cores."""
    parts = []
    for item in classes:
        size = max(len(item.image) // 16, len(item.object_image))
        step = _WORD * max(1, _VALUES_AT_ONCE // (_WORD * size))
        parts += [(item, weights[:, start : start + step]) for start in range(0, weights.shape[1], step)]
    aps = map_in_threads(lambda part: ClassMatches.ap(*part), parts)
    return np.concatenate(list(aps)).reshape(len(classes), -1)


def mean_over_classes(aps: Reals) -> Reals:
    """Leave out the resamples that have no object at all. They are the same ones for every trial."""
    means: Reals = np.nanmean(aps[:, ~np.isnan(aps).all(axis=0)], axis=0)
    return means


def interval(value: float, resampled: Sequence[float] | Reals) -> Estimate:
    """Return the 95% interval for what endless images of the same kind would give.

    With few objects in a class, AP comes out too high. The halves show by how much, and the low end allows
    for it.
    """
    reach, excess = _reach(resampled), _BIAS * (float(np.mean(resampled)) - value)
    return Estimate(value, max(0.0, value - reach - max(excess, 0)), min(1.0, value + reach))


def difference(
    new: float, old: float, new_resampled: Sequence[float] | Reals, old_resampled: Sequence[float] | Reals
) -> Estimate:
    """Return new minus old, for two trials on the same images. Their excesses mostly cancel."""
    reach = _reach(np.subtract(new_resampled, old_resampled))
    return Estimate(new - old, new - old - reach, new - old + reach)


def _reach(resampled: Sequence[float] | Reals) -> float:
    return Z * float(np.std(resampled))
