"""What the passes need to know of a graph: who reads what, its shapes, and where its work is."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping
from functools import cached_property
from typing import Any

import onnx
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, helper, numpy_helper

from harness.graph.initializers import add_initializer
from harness.graph.shapes import Types, inferred_types, known_shape

WEIGHTED = ("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul")


def multiply_adds(operator: str, shapes: Iterable[tuple[int, ...] | None], transposed: bool = False) -> int:
    """`shapes` are those of a node's first two inputs and of its output."""
    if operator not in WEIGHTED or operator == "Einsum":
        return 0
    first, second, output = (shape or (0,) for shape in shapes)
    if operator in ("MatMul", "Gemm"):
        return math.prod(output) * first[0 if transposed else -1]
    return math.prod(output if operator == "Conv" else first) * math.prod(second[1:])


def attribute(node: NodeProto, name: str, default: Any) -> Any:
    return next((helper.get_attribute_value(item) for item in node.attribute if item.name == name), default)


class GraphIndex:
    def __init__(self, model: onnx.ModelProto) -> None:
        self.model, self.nodes = model, list(model.graph.node)
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.producer = {name: node for node in self.nodes for name in node.output}
        self.readers: dict[str, list[NodeProto]] = defaultdict(list)
        for node in self.nodes:
            for name in dict.fromkeys(node.input):
                self.readers[name].append(node)

    def array(self, name: str) -> NDArray[Any]:
        return numpy_helper.to_array(self.constants[name])

    def computed(self, node: NodeProto) -> list[str]:
        return [name for name in node.input if name and name not in self.constants]

    def leading_to(self, tensors: Iterable[str]) -> list[NodeProto]:
        """Return the nodes that these tensors depend on, in the graph's order."""
        needed, nodes = set(tensors), []
        for node in reversed(self.nodes):
            if needed.intersection(node.output):
                needed.update(node.input)
                nodes.append(node)
        return nodes[::-1]

    @cached_property
    def _types(self) -> Types:
        return inferred_types(self.model, [node.output[0] for node in self.nodes if node.op_type in WEIGHTED])

    @cached_property
    def floats(self) -> set[str]:
        return {name for name, kind in self._types.items() if kind.elem_type == TensorProto.FLOAT}

    def shape(self, name: str) -> tuple[int, ...] | None:
        return known_shape(self._types, name)

    @cached_property
    def multiply_adds(self) -> dict[str, int]:
        """Of each node that has any, by its name."""
        return {
            node.name: multiply_adds(
                node.op_type, map(self.shape, (*node.input[:2], node.output[0])), attribute(node, "transA", 0)
            )
            for node in self.nodes
            if node.op_type in WEIGHTED
        }

    def rebuilt(self, nodes: Iterable[NodeProto], constants: Mapping[str, NDArray[Any]]) -> onnx.ModelProto:
        """Return the model with these nodes, and with those of its own and these constants that they read."""
        source = self.model
        model = helper.make_model(
            helper.make_graph(list(nodes), source.graph.name, source.graph.input, source.graph.output),
            opset_imports=source.opset_import,
            ir_version=source.ir_version,
        )
        model.metadata_props.extend(source.metadata_props)
        for name in dict.fromkeys(name for node in model.graph.node for name in node.input):
            if name in constants:
                add_initializer(model.graph, name, constants[name])
            elif name in self.constants:
                model.graph.initializer.add().CopyFrom(self.constants[name])
        return model


def with_inputs(node: NodeProto, inputs: Iterable[str]) -> NodeProto:
    copy = NodeProto()
    copy.CopyFrom(node)
    copy.input[:] = inputs
    return copy
