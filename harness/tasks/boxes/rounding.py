"""Exponentials that `plugins/rounding.cuh` matches bit for bit.

They are worked out in float64 and then rounded, because the float32 ones of NumPy and CUDA differ in the last
bit, which would reorder close scores.
"""

import numpy as np

from harness.support.arrays import Floats


def rounded_exp(x: Floats) -> Floats:
    result: Floats = np.exp(x.astype(np.float64)).astype(np.float32)
    return result


def sigmoid(x: Floats) -> Floats:
    return np.float32(1) / (np.float32(1) + rounded_exp(-x))


def softmax(rows: Floats) -> Floats:
    """Each row is summed from left to right."""
    powers = np.exp(rows.astype(np.float64) - rows.max(axis=1, keepdims=True))
    result: Floats = (powers / powers.cumsum(axis=1)[:, -1:]).astype(np.float32)
    return result
