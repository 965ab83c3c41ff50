"""The convolutions that write INT8 before their activation, where fusing the two would be slow.

Under explicit Q/DQ, TensorRT 8.6 fuses any activation but ReLU and swish only into kernels that it links at
build time. On Hopper those are much slower than its precompiled ones for windows over 1x1, and a first layer,
which has no such kernel, writes FP32 instead.
"""

from typing import NamedTuple

from onnx import NodeProto

from harness.graph.activations import follow
from harness.graph.index import GraphIndex, attribute

_SATURATED = 6.0
"""Below minus this, hard swish and mish are all but zero."""
_FEW_FILTERS = 32
"""With so few, and as many channels, a layer without its activation gets a kernel five times slower."""
_LEAST_RANGE = {
    ("LeakyRelu",): 0.0,
    ("HardSwish",): _SATURATED,
    ("HardSigmoid", "Mul"): _SATURATED,
    ("Softplus", "Tanh", "Mul"): _SATURATED,
}


class Activation(NamedTuple):
    output: str
    least_range: float
    """Its input otherwise takes its output's range, so that positive values are rounded only once."""


def slow_to_fuse(indexed: GraphIndex, conv: NodeProto) -> Activation | None:
    filters, channels, *window = indexed.constants[conv.input[1]].dims
    if attribute(conv, "group", 1) > 1 or max(window) == 1 or filters == channels <= _FEW_FILTERS:
        return None
    for operators, least in _LEAST_RANGE.items():
        if chain := follow(indexed, conv.output[0], operators):
            return Activation(chain[-1].output[0], least)
    return None
