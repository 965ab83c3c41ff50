"""An ONNX graph under construction that knows its shapes, and works out at once what needs no image."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike, NDArray
from onnx import TensorProto, helper, numpy_helper

from harness.errors import HarnessError, InputError
from harness.initializers import add_initializer
from harness.models.graph import OPSET
from harness.models.model import INPUT, head_name
from harness.sessions import run_once

Dims = tuple[int, ...]

_MAX_ELEMENTS = 500_000_000  # An ONNX file holds at most 2 GiB.
_MAX_SHAPE_VALUES = 256
"""Larger constants are data, whose values no shape depends on."""
_RESERVED = re.compile(r"|head\d+|counts|boxes|scores|classes|num_detections")
"""No name at all, and those of the heads and of the plugins' outputs."""


@dataclass(frozen=True)
class Node:
    operator: str
    inputs: tuple[str, ...]
    """An optional input that is left out is ''."""
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    scope: str
    """The source model's name for the layer."""
    name: str = ""

    def proto(self) -> onnx.NodeProto:
        node = helper.make_node(self.operator, self.inputs, self.outputs, self.name or self.outputs[0])
        for key, value in sorted(self.attributes.items()):
            kind = onnx.AttributeProto.INTS if isinstance(value, list | tuple) and not value else None
            node.attribute.append(helper.make_attribute(key, value, attr_type=kind))
        return node


class StaticGraph:
    """Tensors are referred to by the names that the graph returns."""

    def __init__(self, input_shape: Sequence[int | str], opset: int = OPSET) -> None:
        self.input_shape, self.opset = tuple(input_shape), opset
        self.nodes: list[Node] = []
        self.values: dict[str, NDArray[Any]] = {}
        self.scope = ""
        self.kinds: dict[str, str] = {}
        """The source model's operator in each scope."""
        self._types = {INPUT: helper.make_tensor_type_proto(TensorProto.FLOAT, input_shape)}
        self._numbers = count()
        self._opsets = [helper.make_opsetid("", opset)]

    def enter(self, scope: str, kind: str) -> None:
        self.scope, self.kinds[scope] = scope, kind

    def known_shape(self, name: str) -> Dims | None:
        tensor = self._types[name].tensor_type
        known = tensor.HasField("shape") and all(dim.HasField("dim_value") for dim in tensor.shape.dim)
        return tuple(dim.dim_value for dim in tensor.shape.dim) if known else None

    def shape(self, name: str) -> Dims:
        shape = self.known_shape(name)
        if shape is None:
            raise InputError(f"the shape of '{name}' depends on the image")
        return shape

    def element_type(self, name: str) -> int:
        return int(self._types[name].tensor_type.elem_type)

    def value(self, name: str) -> NDArray[Any]:
        if name not in self.values:
            raise InputError(f"'{self.scope}' needs a constant where it has a computed tensor")
        return self.values[name]

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        array, name = np.asarray(value, dtype), self._name("constant")
        self.values[name] = array
        self._types[name] = helper.make_tensor_type_proto(
            helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        return name

    def integers(self, values: Iterable[int]) -> str:
        return self.constant(list(values), np.int64)

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        return self.apply(operator, inputs, attributes)[0]

    def apply(
        self,
        operator: str,
        inputs: Sequence[str],
        attributes: Mapping[str, Any],
        outputs: Sequence[str] = ("",),
    ) -> Sequence[str]:
        """`outputs` has the name to give each, if it is free. Calibration tables refer to those names."""
        if operator == "Identity" or (
            operator == "Cast" and attributes["to"] == self.element_type(inputs[0])
        ):
            return inputs
        if operator in ("Shape", "Size") and (shape := self.known_shape(inputs[0])) is not None:
            part = shape[attributes.get("start", 0) : attributes.get("end")]
            return [self.constant(part if operator == "Shape" else math.prod(shape), np.int64)]
        names = tuple(name if self._is_free(name) else self._name(operator) for name in outputs)
        node = Node(operator, tuple(inputs), names, attributes, self.scope, self._name(operator))
        self._infer(node)
        if any(name and name not in self.values for name in inputs):
            self.nodes.append(node)
            return names
        return [self.constant(value) for value in self._evaluate(node)]

    def live_nodes(self, outputs: Iterable[str]) -> list[Node]:
        needed, live = set(outputs), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(node.inputs)
                live.append(node)
        return live[::-1]

    def model(self, heads: Sequence[tuple[str, Dims]]) -> onnx.ModelProto:
        """Return the part that computes these tensors, each with its shape for one image, as the heads."""
        model = self._empty_model()
        graph, nodes = model.graph, self.live_nodes(name for name, _ in heads)
        graph.input.append(helper.make_value_info(INPUT, self._types[INPUT]))
        for index, (name, shape) in enumerate(heads):
            nodes.append(Node("Identity", (name,), (head_name(index),), {}, ""))
            dims = [self.input_shape[0], *shape]
            graph.output.append(helper.make_tensor_value_info(head_name(index), TensorProto.FLOAT, dims))
        graph.node.extend(node.proto() for node in nodes)
        constants = dict.fromkeys(name for node in nodes for name in node.inputs if name in self.values)
        if sum(self.values[name].size for name in constants) > _MAX_ELEMENTS:
            raise InputError(f"it has more than {_MAX_ELEMENTS:,} weights, the most that ONNX holds")
        for name in constants:
            add_initializer(graph, name, self.values[name])
        return model

    def _name(self, kind: str) -> str:
        names = (f"{self.scope}/{kind}{number}" for number in self._numbers)
        return next(filter(self._is_free, names))

    def _is_free(self, name: str) -> bool:
        return name not in self._types and not _RESERVED.fullmatch(name)

    def _empty_model(self) -> onnx.ModelProto:
        version = helper.find_min_ir_version_for(self._opsets)
        graph = helper.make_graph([], "detector", [], [])
        return helper.make_model(graph, opset_imports=self._opsets, ir_version=version)

    def _infer(self, node: Node) -> None:
        inputs = [name for name in node.inputs if name]
        small = [
            name for name in inputs if name in self.values and self.values[name].size <= _MAX_SHAPE_VALUES
        ]
        try:
            types = onnx.shape_inference.infer_node_outputs(
                onnx.defs.get_schema(node.operator, self.opset),
                node.proto(),
                {name: self._types[name] for name in inputs},
                {name: numpy_helper.from_array(self.values[name], name) for name in small},
                opset_imports=self._opsets,
            )
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, RuntimeError) as error:
            raise self._invalid(node, error) from None
        for name in node.outputs:
            self._types[name] = types.get(name, onnx.TypeProto())
            shape = self.known_shape(name) or ()
            if min(shape, default=0) < 0 or math.prod(shape) > 4 * _MAX_ELEMENTS:
                raise self._invalid(node, f"its output would have the shape {shape}")
        if node.operator == "Reshape":  # ONNX's own inference does not compare the two.
            shapes = [self.known_shape(name) for name in (node.inputs[0], node.outputs[0])]
            if len({math.prod(shape) for shape in shapes if shape is not None}) > 1:
                raise self._invalid(node, f"it cannot turn {shapes[0]} into {shapes[1]}")

    def _evaluate(self, node: Node) -> list[NDArray[Any]]:
        model, feeds = self._empty_model(), {name: self.values[name] for name in node.inputs if name}
        model.graph.node.append(node.proto())
        model.graph.input.extend(helper.make_value_info(name, self._types[name]) for name in feeds)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.outputs)
        try:
            return run_once(model.SerializeToString(), feeds)
        except HarnessError as error:
            raise self._invalid(node, error) from None

    def _invalid(self, node: Node, cause: object) -> InputError:
        kind = self.kinds.get(node.scope, node.operator)
        return InputError(f"the {kind} '{node.scope}' is not valid: {' '.join(str(cause).split())}")
