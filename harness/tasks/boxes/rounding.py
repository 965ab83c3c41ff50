"""Exponentials that `plugins/rounding.cuh` matches bit for bit.

The float32 ones of NumPy and CUDA differ in the last bit, which would reorder close scores. So these are
worked out in float64 and then rounded, or else from a series in plain float32 operations.
"""

import math

import numpy as np

from harness.support.arrays import Floats


def rounded_exp(x: Floats) -> Floats:
    result: Floats = np.exp(x.astype(np.float64)).astype(np.float32)
    return result


def sigmoid(x: Floats) -> Floats:
    return np.float32(1) / (np.float32(1) + rounded_exp(-x))


def series_exp(x: Floats) -> Floats:
    x = np.clip(x, np.float32(-87), np.float32(89))
    doublings = np.rint(x * np.float32(1.442695))
    rest = (x - doublings * np.float32(0.693359375)) + doublings * np.float32(2.1219444e-4)
    total = np.zeros_like(x)
    for power in range(7, -1, -1):
        total = total * rest + np.float32(1 / math.factorial(power))
    result: Floats = total * ((doublings.astype(np.int32) + 127) << 23).view(np.float32)
    return result


def series_sigmoid(x: Floats) -> Floats:
    return np.float32(1) / (np.float32(1) + series_exp(-x))


def softmax(rows: Floats) -> Floats:
    """Each row is summed from left to right."""
    powers = np.exp(rows.astype(np.float64) - rows.max(axis=1, keepdims=True))
    result: Floats = (powers / powers.cumsum(axis=1)[:, -1:]).astype(np.float32)
    return result
