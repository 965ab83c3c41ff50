"""Finding the first layers of a graph that the `Stem` plugin can replace, and taking them out."""

import numpy as np
import onnx
from onnx import NodeProto, helper

from harness.cuda.program import TENSOR_TYPES
from harness.graph.activations import follow
from harness.graph.index import GraphIndex, attribute
from harness.graph.names import INPUT
from harness.tasks.stem import LONGEST_STRIDE, MOST_CHANNELS, MOST_FILTERS, WIDEST_WINDOW, Stem

_ACTIVATIONS = {
    ("Relu",): "relu",
    ("LeakyRelu",): "leaky",
    ("HardSwish",): "hard_swish",
    ("Sigmoid", "Mul"): "swish",
    ("Softplus", "Tanh", "Mul"): "mish",
}


def first_convolution(indexed: GraphIndex) -> NodeProto | None:
    """Return the convolution that alone reads the input, if the plugin has room for it."""
    source = next((x.output[0] for x in follow(indexed, INPUT, ("Cast",))), INPUT)
    conv, *others = indexed.readers[source]
    if others or conv.op_type != "Conv" or indexed.computed(conv) != [source]:
        return None
    filters, channels, *window = indexed.constants[conv.input[1]].dims
    strides = attribute(conv, "strides", [1, 1])
    fits = (
        len(window) == 2
        and window[0] == window[1] <= WIDEST_WINDOW
        and strides[0] == strides[1] <= LONGEST_STRIDE
        and channels <= MOST_CHANNELS
        and filters <= MOST_FILTERS
        and attribute(conv, "group", 1) == 1
        and _is_plain(conv)
    )
    return conv if fits else None


def find_stem(indexed: GraphIndex, int8: bool = True) -> Stem | None:
    """The graph must have been through its precision's pass, which must have left the convolution in FP16."""
    conv = first_convolution(indexed)
    if conv is None or (kernel := indexed.array(conv.input[1])).dtype != np.float16:
        return None
    chains = ((follow(indexed, conv.output[0], operators), name) for operators, name in _ACTIVATIONS.items())
    chain, activation = next((item for item in chains if item[0]), ([], "none"))
    nodes = [indexed.producer[conv.input[0]], conv, *chain]
    pools = [x for x in follow(indexed, nodes[-1].output[0], ("MaxPool",)) if _halves(indexed, x)]
    nodes += pools
    rounding, scale = _quantisation(indexed, nodes[-1].output[0]) if int8 else ([], 0.0)
    nodes += rounding
    before, after = indexed.shape(INPUT), indexed.shape(output := nodes[-1].output[0])
    if not (before and after) or any(item.name == output for item in indexed.model.graph.output):
        return None
    biases = indexed.array(conv.input[2]) if any(conv.input[2:]) else np.zeros(len(kernel))
    return Stem(
        nodes=tuple(node.name for node in nodes),
        output=output,
        input_shape=(before[1], before[2], before[3]),
        output_shape=(after[1], after[2], after[3]),
        window=kernel.shape[2],
        stride=attribute(conv, "strides", [1])[0],
        padding=tuple(attribute(conv, "pads", [0, 0])[:2]),
        weights=tuple(kernel.ravel().tolist()),
        biases=tuple(biases.tolist()),
        activation=activation,
        slope=attribute(chain[0], "alpha", 0.01) if activation == "leaky" else 0.0,
        pool=2 if pools else 1,
        int8_scale=scale,
    )


def _is_plain(node: NodeProto) -> bool:
    undilated = set(attribute(node, "dilations", [1])) == {1}
    return undilated and attribute(node, "auto_pad", b"NOTSET") == b"NOTSET"


def _halves(indexed: GraphIndex, pool: NodeProto) -> bool:
    """Whether it takes windows of 2x2 side by side, none of which reaches into padding."""
    before, after = (indexed.shape(name) or () for name in (pool.input[0], pool.output[0]))
    return (
        attribute(pool, "kernel_shape", None) == attribute(pool, "strides", None) == [2, 2]
        and not any(attribute(pool, "pads", [])[:2])
        and [side // 2 for side in before[2:]] == list(after[2:])
        and len(pool.output) == 1
        and _is_plain(pool)
    )


def _quantisation(indexed: GraphIndex, name: str) -> tuple[list[NodeProto], float]:
    """Return the nodes that make a tensor INT8, with their scale, if nothing else reads it."""
    casts = follow(indexed, name, ("Cast",))
    readers = indexed.readers[casts[0].output[0] if casts else name]
    if [node.op_type for node in readers] != ["QuantizeLinear"]:
        return [], 0.0
    return [*casts, *readers], float(indexed.array(readers[0].input[1]))


def without_stem(model: onnx.ModelProto, stem: Stem, replacement: NodeProto | None = None) -> onnx.ModelProto:
    """With no node for a `replacement`, the stem's output becomes the graph's input."""
    indexed = GraphIndex(model)
    rest = [node for node in indexed.nodes if node.name not in stem.nodes]
    result = indexed.rebuilt([replacement, *rest] if replacement else rest, {})
    if not replacement:
        source = result.graph.input[0]
        source.name, tensor = stem.output, source.type.tensor_type
        tensor.elem_type = helper.np_dtype_to_tensor_dtype(np.dtype(TENSOR_TYPES[stem.output_type].dtype))
        for dim, size in zip(tensor.shape.dim[1:], stem.output_shape, strict=True):
            dim.dim_value = size
    return result
