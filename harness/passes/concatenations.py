"""Giving a concatenation inputs that TensorRT 8.6 need not copy, or copies in fewer pieces.

A convolution and its swish write straight into a concatenation. A residual sum does not, and keeps the swish
before it out of its convolution. Each part of a `Split` is copied by a kernel of its own.
"""

from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto

from harness.graph.index import GraphIndex, attribute, with_inputs


def simplify_concatenations(model: onnx.ModelProto) -> onnx.ModelProto:
    indexed, outputs = GraphIndex(model), [item.name for item in model.graph.output]
    replacements: dict[str, NodeProto] = {}
    constants: dict[str, NDArray[Any]] = {}
    for concat in (node for node in indexed.nodes if node.op_type == "Concat"):
        if concat.output[0] in outputs or (conv := _only_convolution(indexed, concat)) is None:
            continue
        parts, kernel = _without_sums(indexed, list(concat.input), indexed.array(conv.input[1]))
        if (parts := _rejoined(indexed, parts)) != concat.input:
            constants[name := f"{concat.output[0]}/kernel"] = kernel
            replacements[concat.output[0]] = with_inputs(concat, parts)
            replacements[conv.output[0]] = with_inputs(conv, [conv.input[0], name, *conv.input[2:]])
    if not replacements:
        return model
    changed = GraphIndex(
        indexed.rebuilt([replacements.get(x.output[0], x) for x in indexed.nodes], constants)
    )
    return changed.rebuilt(changed.leading_to(outputs), {})


def _only_convolution(indexed: GraphIndex, concat: NodeProto) -> NodeProto | None:
    """Return the FP16 convolution that alone reads a concatenation of channels, and mixes them all."""
    conv, *others = indexed.readers[concat.output[0]]
    fits = (
        not others
        and conv.op_type == "Conv"
        and indexed.computed(conv) == [conv.input[0]]
        and indexed.constants[conv.input[1]].data_type == TensorProto.FLOAT16
        and attribute(conv, "group", 1) == attribute(concat, "axis", None) == 1
        and all(map(indexed.shape, concat.input))
    )
    return conv if fits else None


def _without_sums(
    indexed: GraphIndex, parts: list[str], kernel: NDArray[Any]
) -> tuple[list[str], NDArray[np.float16]]:
    """Weights U on x and V on x + y give the same as U + V on x and V on y."""
    shapes = [indexed.shape(name) or () for name in parts]
    weights = np.split(kernel.astype(np.float32), np.cumsum([shape[1] for shape in shapes[:-1]]), axis=1)
    for place in reversed(range(len(parts))):
        add = indexed.producer.get(parts[place])
        terms = indexed.computed(add) if add and add.op_type == "Add" else []
        if list(map(indexed.shape, terms)) == [shapes[place]] * 2:
            shared, other = sorted(terms, key=lambda name: name not in parts)
            if shared in parts:
                weights[parts.index(shared)] += weights[place]
                parts[place] = other
    return parts, np.concatenate(weights, axis=1).astype(np.float16)


def _rejoined(indexed: GraphIndex, parts: list[str]) -> list[str]:
    """Take a `Split`'s input in place of its outputs, where those come first and in their order."""
    split = indexed.producer.get(parts[0])
    if split and split.op_type == "Split" and attribute(split, "axis", 0) == 1:
        count = len(split.output)
        return [split.input[0], *parts[count:]] if parts[:count] == split.output else parts
    return parts
