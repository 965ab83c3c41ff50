"""A network's first convolution, activation and pool as one plugin, and the result of `plugins/stem.cu`."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from harness.cuda.program import PACKED_FP16, PACKED_INT8, Constant, Launch, Output, Plugin, Program, literal
from harness.support.arrays import Floats

MOST_CHANNELS, MOST_FILTERS, WIDEST_WINDOW, LONGEST_STRIDE = 4, 128, 7, 2
LEAST_CAPABILITY = (7, 5)
_TILE, _GROUP, _THREADS = 32, 16, 256
"""These mirror the constants in the CUDA source."""

ACTIVATIONS: dict[str, Callable[[Floats, float], Floats]] = {
    "none": lambda x, slope: x,
    "relu": lambda x, slope: np.maximum(x, 0),
    "leaky": lambda x, slope: np.where(x > 0, x, x * slope),
    "swish": lambda x, slope: x * (1 + np.tanh(x / 2)) / 2,
    "mish": lambda x, slope: x * np.tanh(np.logaddexp(x, 0)),
    "hard_swish": lambda x, slope: x * np.clip(x / 6 + 0.5, 0, 1),
}


@dataclass(frozen=True)
class Stem:
    nodes: tuple[str, ...]
    """Those of the graph that it replaces."""
    output: str
    """The last one's tensor."""
    input_shape: tuple[int, int, int]
    output_shape: tuple[int, int, int]
    window: int
    stride: int
    padding: tuple[int, int]
    """Above and to the left."""
    weights: tuple[float, ...]
    """By filter, channel, row and column. They are exact in FP16."""
    biases: tuple[float, ...]
    activation: str = "none"
    slope: float = 0.0
    pool: int = 1
    """The side of a max pool's window, which is also its stride."""
    int8_scale: float = 0.0
    """0 for an output in FP16."""

    @property
    def layer(self) -> str:
        """Its name among an engine's layers, in the manner of those that TensorRT has fused."""
        return f"Stem({' + '.join(self.nodes)})"

    @property
    def output_type(self) -> str:
        return PACKED_INT8 if self.int8_scale else PACKED_FP16

    @property
    def kernel(self) -> NDArray[np.float16]:
        return np.array(self.weights, np.float16).reshape(len(self.biases), -1, self.window, self.window)


def stem_output(tensor: Floats, stem: Stem) -> Floats:
    """Return one image's output unrounded. Tensor cores sum in no set order, so they only come close."""
    (top, left), (filters, height, width) = stem.padding, stem.output_shape
    padded = np.pad(tensor.astype(np.float16), ((0, 0), (top, stem.window), (left, stem.window)))
    windows = sliding_window_view(padded, (stem.window,) * 2, (1, 2))[:, :: stem.stride, :: stem.stride]
    windows = windows[:, : height * stem.pool, : width * stem.pool].astype(np.float32)
    sums = np.tensordot(stem.kernel.astype(np.float32), windows, ((1, 2, 3), (0, 3, 4)))
    values = ACTIVATIONS[stem.activation](sums + np.array(stem.biases, np.float32)[:, None, None], stem.slope)
    pooled: Floats = values.reshape(filters, height, stem.pool, width, stem.pool).max(axis=(2, 4))
    return np.clip(pooled / stem.int8_scale, -128, 127) if stem.int8_scale else pooled


def stem_plugin(stem: Stem) -> Plugin:
    filters, height, width = stem.output_shape
    biases = np.pad(stem.biases, (0, -filters % _GROUP))
    constants: dict[str, Constant] = {
        **dict(zip(("CHANNELS", "HEIGHT", "WIDTH"), stem.input_shape, strict=True)),
        **dict(zip(("FILTERS", "OUT_HEIGHT", "OUT_WIDTH"), stem.output_shape, strict=True)),
        **dict(zip(("PAD_TOP", "PAD_LEFT"), stem.padding, strict=True)),
        "WINDOW": stem.window,
        "STRIDE": stem.stride,
        "ACTIVATION": stem.activation.upper(),
        "SLOPE": stem.slope,
        "POOL": stem.pool,
        "INT8_SCALE": stem.int8_scale,
        "WEIGHT_LIST": ", ".join(map(hex, _by_lane(stem.kernel).tolist())),
        "BIAS_LIST": ", ".join(map(literal, biases.tolist())),
        "INPUTS": 1,
        "OUTPUTS": 1,
        "WORKSPACE_BYTES": 0,
        "Input": "float",
    }
    tiles = math.ceil(width * stem.pool / _TILE) * math.ceil(height * stem.pool * stem.stride / _TILE)
    output = Output(stem.output, stem.output_shape, stem.output_type)
    program = Program("stem.cu", constants, (Launch("stem", tiles, _THREADS),))
    return Plugin("Stem", program, ("float32",), (output,), 0)


def _by_lane(kernel: NDArray[np.float16]) -> NDArray[np.uint32]:
    """Order the weights by group, step, lane, product and channel, as `multiply_add` takes them."""
    taps = kernel.reshape(*kernel.shape[:2], -1)
    taps = np.pad(taps, [(0, -size % unit) for size, unit in zip(taps.shape, (_GROUP, 4, 4), strict=True)])
    # Filter 4a + 2b + c of a group is column 2a + c of product b.
    split = taps.reshape(len(taps) // _GROUP, 4, 2, 2, 4, -1, 4)
    return split.transpose(0, 5, 1, 3, 6, 2, 4).ravel().view(np.uint32)
