"""Calibration methods: from a histogram of magnitudes to the share of its width that INT8 should cover."""

from collections.abc import Callable
from typing import Literal

import numpy as np
from numpy.typing import NDArray

LEVELS = 127
Method = Literal["entropy", "percentile", "minmax", "mse"]
Counts = NDArray[np.int64]


def by_percentile(counts: Counts, percentile: float) -> float:
    total = counts.cumsum()
    return float(np.searchsorted(total, total[-1] * (percentile / 100)) + 1) / len(counts)


def by_squared_error(counts: Counts, percentile: float) -> float:
    """Rounding adds a twelfth of a step squared to each value inside the range; the rest are clipped."""
    centres, limits = np.arange(len(counts)) + 0.5, np.arange(8, len(counts) + 1, 8)[:, None]
    rounding = np.minimum((limits / LEVELS) ** 2 / 12, centres**2)
    errors = np.where(centres > limits, (centres - limits) ** 2, rounding) @ counts
    return float(limits[errors.argmin(), 0]) / len(counts)


def by_entropy(counts: Counts, percentile: float) -> float:
    """Minimise the Kullback-Leibler divergence between the clipped histogram and its 128-level form.

    The divergence cannot see how far out a clipped value lay, and a detector's rare large values are its
    objects. So the range never goes below the percentile. The zeros of a ReLU, which are exact, are left out.
    """
    values, best = counts.astype(np.float64), (np.inf, len(counts))
    values[0] = values[1]
    for limit in range(
        len(counts), max(LEVELS, round(by_percentile(counts, percentile) * len(counts)) - 1), -8
    ):
        kept, level = values[:limit], np.arange(limit) * (LEVELS + 1) // limit
        clipped = np.append(kept[:-1], values[limit - 1 :].sum())
        used = clipped > 0
        coarse = (np.bincount(level, kept) / np.maximum(np.bincount(level, used), 1))[level[used]]
        if coarse.size and coarse.all():
            p, q = clipped[used] / clipped.sum(), coarse / coarse.sum()
            best = min(best, (float(p @ np.log(p / q)), limit))
    return best[1] / len(counts)


METHODS: dict[Method, Callable[[Counts, float], float]] = {
    "entropy": by_entropy,
    "percentile": by_percentile,
    "minmax": lambda counts, percentile: 1.0,
    "mse": by_squared_error,
}
