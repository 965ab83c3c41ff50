"""Merging convolutions that read the same tensor, together with their swish.

TensorRT 8.6 merges such convolutions itself, but then runs each one's swish as a kernel of its own. One
convolution with one swish stays fused, and the convolutions behind a `Split` read their parts in place.
"""

from collections import defaultdict

import numpy as np
import onnx
from onnx import NodeProto, TensorProto, helper

from harness.cuda.program import PACKED_FP16, TENSOR_TYPES
from harness.graph.activations import follow
from harness.graph.index import GraphIndex, attribute, with_inputs
from harness.graph.names import MERGED

_CHANNEL_UNIT = TENSOR_TYPES[PACKED_FP16].channel_unit
"""Each part is kept to a multiple of this, so that it needs no padding."""


def merge_siblings(model: onnx.ModelProto) -> onnx.ModelProto:
    indexed, groups = GraphIndex(model), defaultdict[object, list[list[NodeProto]]](list)
    for conv in (node for node in indexed.nodes if node.op_type == "Conv"):
        if chain := _chain(indexed, conv):
            settings = frozenset(item.SerializeToString() for item in conv.attribute)
            groups[conv.input[0], tuple(indexed.constants[conv.input[1]].dims[1:]), settings].append(chain)

    replacements: dict[str, list[NodeProto]] = {}
    constants = {}
    for chains in (group for group in groups.values() if len(group) > 1):
        convs, ends = [chain[0] for chain in chains], [chain[-1].output[0] for chain in chains]
        kernel, bias, sizes, whole = (f"{ends[0]}/{x}" for x in ("kernel", "bias", "sizes", "merged"))
        constants[kernel], constants[bias] = (
            np.concatenate([indexed.array(conv.input[place]) for conv in convs]) for place in (1, 2)
        )
        constants[sizes] = np.array([indexed.constants[conv.input[1]].dims[0] for conv in convs], np.int64)
        conv, sigmoid, product = merged = [with_inputs(node, node.input) for node in chains[0]]
        for node, originals in zip(merged, zip(*chains, strict=True), strict=True):
            node.name = MERGED.join(original.name for original in originals)
        conv.input[1:], product.output[0] = [kernel, bias], whole
        split = helper.make_node("Split", [whole, sizes], ends, f"{ends[0]}/Split", axis=1)
        replacements |= {node.output[0]: [] for chain in chains for node in chain}
        replacements[conv.output[0]] = [conv, sigmoid, product, split]
    nodes = [new for node in indexed.nodes for new in replacements.get(node.output[0], [node])]
    return indexed.rebuilt(nodes, constants) if replacements else model


def _chain(indexed: GraphIndex, conv: NodeProto) -> list[NodeProto]:
    """Return an FP16 convolution and its swish, if only convolutions read that. A `Concat` would copy it."""
    swish = follow(indexed, conv.output[0], ("Sigmoid", "Mul"))
    if not swish or [name in indexed.constants for name in conv.input] != [False, True, True]:
        return []
    kernel, outputs = indexed.constants[conv.input[1]], {item.name for item in indexed.model.graph.output}
    fits = (
        kernel.data_type == TensorProto.FLOAT16
        and kernel.dims[0] % _CHANNEL_UNIT == 0
        and attribute(conv, "group", 1) == 1
        and outputs.isdisjoint(node.output[0] for node in (conv, *swish))
        and {node.op_type for node in indexed.readers[swish[-1].output[0]]} == {"Conv"}
    )
    return [conv, *swish] if fits else []
