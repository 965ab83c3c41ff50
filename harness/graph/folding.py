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
from onnx.shape_inference import InferenceError

from harness.graph.builder import OPSET
from harness.graph.index import multiply_adds
from harness.graph.initializers import add_initializer
from harness.graph.names import INPUT, head_name
from harness.graph.sessions import run_once
from harness.support.errors import HarnessError, InputError
from harness.support.limits import (
    CONSTANTS_PER_BYTE,
    MAX_CONSTANTS,
    MAX_ELEMENTS,
    MAX_FAN,
    MAX_LINKS,
    MAX_RANK,
    MAX_WEIGHTS,
    MAX_WINDOW,
    require_within,
)

Dims = tuple[int, ...]

_STEPS_PER_VALUE = 32
"""Reading or multiplying this many values, to fold a node, counts as making one."""
_WINDOW = {"kernel_shape": 1, "strides": 1, "dilations": 1, "pads": 0}
"""The least value of each."""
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

    def __init__(self, input_shape: Sequence[int | str], opset: int = OPSET, file_bytes: int = 0) -> None:
        """A larger source file may make more constants."""
        self.input_shape, self.opset, self.file_bytes = tuple(input_shape), opset, file_bytes
        self._batch = input_shape[0] if isinstance(input_shape[0], int) else 1
        self._spent = 0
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

    def partial_shape(self, name: str) -> list[int | None]:
        """It is empty if even the rank is unknown."""
        return [dim.dim_value or None for dim in self._types[name].tensor_type.shape.dim]

    def has(self, name: str) -> bool:
        return name in self._types

    def shape(self, name: str) -> Dims:
        shape = self.known_shape(name)
        if shape is None:
            raise InputError(f"the shape of '{name}' depends on the image")
        return shape

    def rank(self, name: str) -> int:
        """Return 0 if it is unknown."""
        return len(self._types[name].tensor_type.shape.dim)

    def element_type(self, name: str) -> int:
        return int(self._types[name].tensor_type.elem_type)

    def value(self, name: str) -> NDArray[Any]:
        if name not in self.values:
            raise InputError(f"'{self.scope}' needs a constant where it has a computed tensor")
        return self.values[name]

    def require_room(self, values: int) -> None:
        """Call this before making a constant that may be larger than what it is made from."""
        limit = MAX_CONSTANTS + CONSTANTS_PER_BYTE * self.file_bytes
        if self._spent + values > limit:
            where = f"at '{self.scope}', " if self.scope else ""
            subject = f"{where}the constants to work out from {self.file_bytes:,} bytes come to"
            require_within(subject, self._spent + values, limit, "values")

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> str:
        array, name = np.asarray(value, dtype), self._name("constant")
        self.require_room(array.size)
        self._spent += array.size
        self.values[name] = array
        self._types[name] = helper.make_tensor_type_proto(
            helper.np_dtype_to_tensor_dtype(array.dtype), array.shape
        )
        return name

    def integers(self, values: Iterable[int]) -> str:
        values = list(values)
        if any(not -(2**63) <= value < 2**63 for value in values):
            raise InputError(f"'{self.scope}' comes to a size or an index that 64 bits do not hold")
        return self.constant(values, np.int64)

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
        if operator == "Shape" and attributes:  # TensorRT 8.6 ignores `start` and `end`.
            bounds = attributes.get("start", 0), attributes.get("end", MAX_RANK)
            whole = self.add("Shape", inputs[0])
            return self.apply("Slice", [whole, *(self.integers([x]) for x in bounds)], {}, outputs)
        self._check_size(max(len(inputs), len(outputs)), attributes)
        names = tuple(name if self._is_free(name) else self._name(operator) for name in outputs)
        node = Node(operator, tuple(inputs), names, attributes, self.scope, self._name(operator))
        self._infer(node)
        if any(name and name not in self.values for name in inputs):
            self.nodes.append(node)
            return names
        return [self.constant(value) for value in self._evaluate(node)]

    def live_nodes(self, outputs: Iterable[str], given: Iterable[str] = ()) -> list[Node]:
        """Return those that compute the outputs from the input, and from any tensors that are `given`."""
        needed, given, live = set(outputs), set(given), []
        for node in reversed(self.nodes):
            if needed.intersection(node.outputs):
                needed.update(name for name in node.inputs if name not in given)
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
        for name in self.weights(nodes):
            add_initializer(graph, name, self.values[name])
        return model

    def weights(self, nodes: Iterable[Node]) -> list[str]:
        """Return the constants that these nodes read."""
        names = list(dict.fromkeys(name for node in nodes for name in node.inputs if name in self.values))
        require_within("it has", sum(self.values[name].size for name in names), MAX_WEIGHTS, "weights")
        return names

    def _check_size(self, fan: int, attributes: Mapping[str, Any]) -> None:
        require_within(f"'{self.scope}' has", fan, MAX_FAN, "inputs or outputs")
        require_within("its nodes have", len(self._types) + fan, MAX_LINKS, "inputs and outputs")
        for key, least in _WINDOW.items():
            if sizes := attributes.get(key):
                if min(sizes) < least:  # ONNX's inference would divide by a stride of 0.
                    raise InputError(
                        f"'{self.scope}' has {key} of {min(sizes)}, which must be at least {least}"
                    )
                require_within(f"'{self.scope}' has {key} of", max(sizes), MAX_WINDOW, "pixels")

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
        if fault := _fatal_to_the_runtime(node):
            raise self.invalid(fault)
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
        except (onnx.checker.ValidationError, InferenceError, RuntimeError, ValueError) as error:
            raise self.invalid(error) from None
        for name in node.outputs:
            self._types[name] = types.get(name, onnx.TypeProto())
            shape = self.known_shape(name) or ()
            subject = f"'{node.scope}' has an output of"
            require_within(subject, len(self._types[name].tensor_type.shape.dim), MAX_RANK, "dimensions")
            if min(shape, default=0) < 0:
                raise self.invalid(f"its output would have the shape {shape}")
            require_within(subject, math.prod(filter(None, shape)) // self._batch, MAX_ELEMENTS, "elements")
        if node.operator == "Reshape":  # ONNX's own inference does not compare the two.
            shapes = [self.known_shape(name) for name in (node.inputs[0], node.outputs[0])]
            if len({math.prod(shape) for shape in shapes if shape is not None}) > 1:
                raise self.invalid(f"it cannot turn {shapes[0]} into {shapes[1]}")
        if node.operator == "PRelu":  # Nor does it see that ONNX Runtime would enlarge the input.
            data, slope = map(self.known_shape, node.inputs)
            if data is not None and slope is not None and math.prod(slope) > math.prod(data):
                raise self.invalid(f"its slope of {slope} is larger than its input of {data}")

    def _evaluate(self, node: Node) -> list[NDArray[Any]]:
        model, feeds = self._empty_model(), {name: self.values[name] for name in node.inputs if name}
        made = sum(math.prod(self.known_shape(name) or ()) for name in node.outputs)
        shapes = (self.known_shape(name) for name in (*node.inputs[:2], node.outputs[0]))
        steps = multiply_adds(node.operator, shapes) or made * math.prod(
            node.attributes.get("kernel_shape", [0])
        )
        self._spent += (
            steps + sum(self.values[name].size for name in node.inputs if name)
        ) // _STEPS_PER_VALUE
        self.require_room(made)
        model.graph.node.append(node.proto())
        model.graph.input.extend(helper.make_value_info(name, self._types[name]) for name in feeds)
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in node.outputs)
        try:
            values = run_once(model.SerializeToString(), feeds)
        except HarnessError as error:
            raise self.invalid(error) from None
        if not all(isinstance(value, np.ndarray) for value in values):
            raise self.invalid("its result is not a tensor, which is not supported")
        return values

    def invalid(self, cause: object) -> InputError:
        """Return the error for the layer that was last entered."""
        kind = self.kinds.get(self.scope, "layer")
        return InputError(f"the {kind} '{self.scope}' is not valid: {' '.join(str(cause).split())}")


def _fatal_to_the_runtime(node: Node) -> str | None:
    """ONNX's checks let these through, and ONNX Runtime crashes on them."""
    if node.operator in ("Concat", "Einsum", "Max", "Mean", "Min", "Sum") and "" in node.inputs:
        return "one of its inputs is left out"
    setting = node.attributes.get
    if node.operator.startswith("Random") and not (
        setting("scale", 1) > 0 and setting("low", 0) <= setting("high", 1)
    ):
        return "its distribution is empty"
    return None
