"""Evening out the channels of a tensor, which share one INT8 scale, without changing what the graph computes.

Each channel is divided by a factor on its way out of one convolution, and the kernels that read it are
multiplied by the same. Behind a swish that would take a node of its own, which breaks TensorRT's fusion.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto

from harness.graph.index import GraphIndex, attribute, with_inputs
from harness.passes.int8.probes import Channels
from harness.support.arrays import Floats

_SCALE_FREE = ("Relu", "LeakyRelu", "MaxPool")
"""f(x / s) = f(x) / s for these."""
_MAX_FACTOR = 32
"""A channel that calibration hardly saw may yet wake up, so it gets only this much more of the range."""
_MIN_GAIN = 1.05
"""The fall in noise power that is worth a change."""


def by_input_channel(node: NodeProto, kernel: NDArray[Any], values: Floats) -> Floats:
    """Lay out one value for each input channel so that it broadcasts over a convolution's kernel."""
    groups = attribute(node, "group", 1)
    return np.repeat(values.reshape(groups, -1), len(kernel) // groups, axis=0)[:, :, None, None]


def equalised(
    indexed: GraphIndex, statistics: Mapping[str, Channels]
) -> tuple[onnx.ModelProto, dict[str, Channels]]:
    """Return the graph, and the statistics of its tensors. Those that only convolutions read can change."""
    result, nodes = dict(statistics), {node.output[0]: node for node in indexed.nodes}
    constants: dict[str, NDArray[Any]] = {}

    def scale(conv: NodeProto, slot: int, factors: NDArray[Any]) -> None:
        current, name = nodes[conv.output[0]], f"{conv.name}/equalised{slot}"
        constants[name] = constants.get(name, indexed.array(conv.input[slot])) * factors
        nodes[conv.output[0]] = with_inputs(
            current, [*current.input[:slot], name, *current.input[slot + 1 :]]
        )

    for name, channels in statistics.items():
        readers = indexed.readers[name]
        source = _source_convolution(indexed, name)
        if source is None or not all(has_kernel(indexed, node) for node in readers):
            continue
        kernels = [(node, indexed.array(node.input[1])) for node in readers]
        factors, gain = _best_factors(channels, kernels)
        if gain < _MIN_GAIN:
            continue
        for node, kernel in kernels:
            scale(node, 1, by_input_channel(node, kernel, factors))
        result[name] = channels.divided(factors)
        scale(source, 1, 1 / factors[:, None, None, None])
        if any(source.input[2:]):
            scale(source, 2, 1 / factors)
    return indexed.rebuilt(nodes.values(), constants), result


def has_kernel(indexed: GraphIndex, node: NodeProto) -> bool:
    """Say whether this is a 2-D convolution of a computed tensor with constant weights."""
    plain = node.op_type == "Conv" and indexed.computed(node) == node.input[:1]
    return plain and len(indexed.constants[node.input[1]].dims) == 4


def _source_convolution(indexed: GraphIndex, name: str) -> NodeProto | None:
    node = indexed.producer.get(name)
    while node is not None and node.op_type in _SCALE_FREE and len(indexed.readers[node.input[0]]) == 1:
        node = indexed.producer.get(node.input[0])
    return node if node is not None and has_kernel(indexed, node) else None


def _best_factors(channels: Channels, kernels: list[tuple[NodeProto, NDArray[Any]]]) -> tuple[Floats, float]:
    """Evening out the activations spreads the weights, so try going all or part of the way."""
    top = max(float(channels.peak.max()), 1e-30)
    shares = np.maximum(channels.peak / top, 1 / _MAX_FACTOR).astype(np.float32)

    def noise(factors: Floats) -> float:
        total, even = 1e-300, channels.divided(factors)
        for node, kernel in kernels:
            scaled = np.abs(kernel * by_input_channel(node, kernel, factors))
            power = by_input_channel(node, kernel, even.square).sum(axis=(1, 2, 3)) * kernel[0, 0].size
            total += float(even.peak.max()) ** 2 * float(np.square(scaled).sum())
            total += float(scaled.max(axis=(1, 2, 3)) ** 2 @ power)
        return total

    options = [shares**exponent for exponent in (0, 0.25, 0.5, 0.75, 1)]
    noises = list(map(noise, options))
    return options[int(np.argmin(noises))], noises[0] / min(noises)
