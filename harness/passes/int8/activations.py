"""The convolutions that write INT8 before their activation, where fusing the two would be slow.

Under explicit Q/DQ, TensorRT 8.6 fuses any activation but ReLU only into kernels that it links at build time.
On Hopper those are much slower than its precompiled ones for windows over 1x1, and a first layer, which has
no such kernel, writes FP32 instead.
"""

from typing import NamedTuple

from onnx import NodeProto

from harness.graph.activations import follow
from harness.graph.index import GraphIndex, attribute

_SATURATED = 6.0
"""Below minus this, swish and mish are all but zero."""
_LEAST_RANGE = {
    ("LeakyRelu",): 0.0,
    ("HardSwish",): _SATURATED,
    ("HardSigmoid", "Mul"): _SATURATED,
    ("Sigmoid", "Mul"): _SATURATED,
    ("Softplus", "Tanh", "Mul"): _SATURATED,
}


class Activation(NamedTuple):
    output: str
    least_range: float
    """Its input otherwise takes its output's range, so that positive values are rounded only once."""


def slow_to_fuse(indexed: GraphIndex, conv: NodeProto) -> Activation | None:
    if attribute(conv, "group", 1) > 1 or max(indexed.constants[conv.input[1]].dims[2:]) == 1:
        return None
    for operators, least in _LEAST_RANGE.items():
        if chain := follow(indexed, conv.output[0], operators):
            return Activation(chain[-1].output[0], least)
    return None
