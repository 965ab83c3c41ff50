"""Which of a graph's stored numbers were learned. Grids, anchors and sine tables were not."""

import math
import re
from typing import NamedTuple

from onnx import GraphProto, NodeProto

from harness.graph.index import WEIGHTED

_NORMALISING = ("BatchNormalization", "GroupNormalization", "InstanceNormalization", "LayerNormalization")
_SCALING = (*_NORMALISING, "RMSNormalization", "PRelu")
"""Their second and third inputs are learned. A batch norm's further ones are statistics."""
_KEEPING = {"Cast", "DequantizeLinear", "Expand", "QuantizeLinear", "Reshape", "Slice", "Split"}
_KEEPING |= {"Squeeze", "Tile", "Transpose", "Unsqueeze"}
"""What these make of a stored tensor stands for that tensor."""
_EMBEDDING = re.compile(r"[\w.]*(embed|token|query)[\w.]*")
"""The name that PyTorch keeps for such a parameter. A constant of the trace has `/` or `::` in its."""


class _Stored(NamedTuple):
    name: str
    dims: tuple[int, ...]

    @property
    def size(self) -> int:
        return abs(math.prod(self.dims))


def learned_parameters(graph: GraphProto) -> int:
    """Count kernels, matrices, biases, the scales of normalisations, and embeddings."""
    stored = {x.name: _Stored(x.name, tuple(x.dims)) for x in graph.initializer}
    learned = {x for x in stored.values() if _EMBEDDING.fullmatch(str(x.name)) and len(x.dims) > 1}
    before_weights, products = _before_weights(graph), set[str]()
    for node in graph.node:
        first = stored.get(node.input[0]) if node.input else None
        if node.op_type == "Constant" and node.attribute:
            stored[node.output[0]] = _Stored(node.output[0], tuple(node.attribute[0].t.dims))
        elif first and node.op_type == "Identity":  # Exporters store equal parameters once.
            stored[node.output[0]] = _Stored(node.output[0], first.dims)
        elif first and node.op_type in _KEEPING:
            stored |= dict.fromkeys(node.output, first)
        else:
            is_bias = node.op_type == "Add" and not products.isdisjoint(node.input)
            learned.update(_read_by(node, stored, is_bias or node.output[0] in before_weights))
            products.update(node.output if node.op_type in WEIGHTED else ())
    return sum(x.size for x in learned)


def _read_by(node: NodeProto, stored: dict[str, _Stored], in_network: bool) -> list[_Stored]:
    inputs = [stored.get(name) for name in node.input]
    if node.op_type in (*WEIGHTED, *_SCALING):
        # In front of learned weights, a stored tensor is an input, such as a position's sines.
        return [x for x in (inputs[1:3] if any(inputs[1:2]) else inputs[:3]) if x]
    if node.op_type in ("Add", "Mul") and in_network:
        return [x for x in inputs if x and 1 < x.size == max(x.dims)]
    return []


def _before_weights(graph: GraphProto) -> set[str]:
    """Return the tensors that lead to a layer with weights. What follows the last of those is decoding."""
    needed: set[str] = set()
    for node in reversed(graph.node):
        if node.op_type in WEIGHTED or not needed.isdisjoint(node.output):
            needed.update(node.input)
    return needed
