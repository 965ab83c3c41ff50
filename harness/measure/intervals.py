"""95% confidence intervals for times."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from harness.support.estimate import Estimate, Z

P99_SAMPLES = 500
"""With fewer, under five samples lie beyond the 99th percentile, and it is not given."""
_BLOCKS, _STUDENT = 10, 2.262157
"""The 97.5th percentile of Student's t with nine degrees of freedom."""


def median_estimate(samples: Sequence[float] | NDArray[np.float64]) -> Estimate | None:
    """Return the median of samples in the order taken, or None if they are too few for an interval.

    Neighbouring times are alike, so the usual interval from ranks would be too narrow. The share of samples
    below the median is taken in ten consecutive blocks, and its uncertainty is turned back into times.
    """
    values = np.asarray(samples, np.float64)
    if len(values) < 6:  # Even the least and the greatest of five enclose the median only 94% of the time.
        return None
    median = float(np.median(values))
    if len(values) < 2 * _BLOCKS:
        reach = Z * 0.5 / math.sqrt(len(values))
    else:
        below = (values < median) + 0.5 * (values == median)
        shares = [block.mean() for block in np.array_split(below, _BLOCKS)]
        reach = _STUDENT * float(np.std(shares, ddof=1)) / math.sqrt(_BLOCKS)
    rank = min(max(math.floor((0.5 - reach) * len(values) - 0.25), 0), (len(values) - 1) // 2)
    low, high = np.partition(values, (rank, -1 - rank))[[rank, -1 - rank]].tolist()
    return Estimate(median, low, high)


def ratio_estimate(new: Estimate, old: Estimate) -> Estimate:
    """Return new over old, for independent measurements. Their relative errors add in squares."""
    value = new.value / old.value
    down = math.hypot(math.log(new.value / new.low), math.log(old.high / old.value))
    up = math.hypot(math.log(new.high / new.value), math.log(old.value / old.low))
    return Estimate(value, value * math.exp(-down), value * math.exp(up))
