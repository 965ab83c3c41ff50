"""An ONNX file, checked and brought to one form: float32, one image input, and no operator we cannot run."""

import hashlib
import math
from collections import ChainMap
from collections.abc import Iterable, Iterator, MutableMapping, Sequence
from graphlib import CycleError, TopologicalSorter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import TensorProto, external_data_helper, helper, numpy_helper, version_converter
from onnx.shape_inference import InferenceError

from harness.graph.builder import OPSET
from harness.graph.folding import StaticGraph
from harness.graph.names import INPUT
from harness.graph.operators import QDQ
from harness.graph.parameters import learned_parameters
from harness.graph.shapes import SIDES
from harness.models.inputs import MASK, has_channels_last, side_input
from harness.models.onnx.nms_plugins import take_off_plugin
from harness.models.onnx.quantised import Quantisers, refusal, refuse_integer_operators
from harness.support.errors import InputError
from harness.support.limits import (
    MAX_BATCH,
    MAX_FAN,
    MAX_LINKS,
    MAX_NODES,
    MAX_RANK,
    MAX_WEIGHTS,
    require_sides,
    require_within,
)
from harness.tasks.preprocess import Size

_OTHER_FLOATS = (TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE)
_STANDARD = ("", "ai.onnx")
_OTHER_CONSTANTS = ("sparse_value", "value_string", "value_strings")
_Callee = tuple[str, str, str]
"""An operator's or a function's domain, name and overload."""


class Export:
    def __init__(self, data: bytes, folder: Path, keep_qdq: bool = False) -> None:
        model, external = _parse(data, folder)
        self.metadata = {item.key: item.value for item in model.metadata_props}
        source_opset = next(item.version for item in model.opset_import if item.domain in _STANDARD)
        self.nms_plugin = take_off_plugin(model.graph)
        operators = {str(node.op_type) for node in _all_nodes(model.graph)}
        refuse_integer_operators(operators)
        _check_operators(model.graph, source_opset)
        self.params = learned_parameters(model.graph)
        self.quantisers = Quantisers(keep_qdq)
        self.has_qdq = not operators.isdisjoint(QDQ)
        self.opset = max(source_opset, OPSET)
        self._graph = (_upgraded(model, source_opset) if source_opset < OPSET else model).graph
        self._constants = {tensor.name: _array(tensor) for tensor in self._graph.initializer}
        self._graph.ClearField("initializer")
        self._bytes = len(data) + external
        digest = hashlib.sha256(data)
        for array in self._constants.values() if external else ():
            digest.update(array.tobytes())
        self.digest = digest.hexdigest()

        self._inputs = [item for item in self._graph.input if item.name not in self._constants]
        self.input_names = {item.name for item in self._inputs}
        images = [item for item in self._inputs if len(_dims(item)) == 4]
        if len(images) != 1:
            raise InputError(
                f"it should have one input with four dimensions, the image, but has {len(images)}"
            )
        self._image, (self.batch, *dims) = images[0], _dims(images[0])
        require_within("it is exported for a batch of", self.batch or 1, MAX_BATCH, "images")
        self.input_name = self._image.name
        self.raw_pixels = self._image.type.tensor_type.elem_type == TensorProto.UINT8
        self._channels_last = has_channels_last(dims)
        channels, self.height, self.width = (dims[2], *dims[:2]) if self._channels_last else dims
        self.channels = channels or 3
        if self.channels not in (1, 3):
            raise InputError(f"its input '{self._image.name}' has {self.channels} channels, not 1 or 3")

    def trace(self, batch: int | str, size: Size | None) -> tuple[StaticGraph, dict[str, str]]:
        """Return the graph at this input shape, or any, and its tensor for each of the export's outputs."""
        graph = StaticGraph((batch, self.channels, *(size[::-1] if size else SIDES)), self.opset, self._bytes)
        names = {"": "", **{name: graph.constant(value) for name, value in self._constants.items()}}
        for item in self._inputs:
            graph.enter(item.name, "input")
            if item is not self._image:
                names[item.name] = _side_input(graph, item, size) if size else _free_side_input(graph, item)
        graph.enter(self._image.name, "input")
        names[self._image.name] = (
            graph.add("Transpose", INPUT, perm=[0, 2, 3, 1]) if self._channels_last else INPUT
        )
        outputs = _trace(graph, self._graph, names, self.quantisers)
        return graph, dict(zip((item.name for item in self._graph.output), outputs, strict=True))

    def declared_shape(self, output: str) -> list[int | None]:
        return next(_dims(item) for item in self._graph.output if item.name == output)


def _parse(data: bytes, folder: Path) -> tuple[onnx.ModelProto, int]:
    """Return the model, and the bytes of its weights that are in other files."""
    try:
        model = onnx.load_model_from_string(data)
    except DecodeError:
        raise InputError("not an ONNX model, or one that is cut short") from None
    if not model.graph.output or not any(item.domain in _STANDARD for item in model.opset_import):
        raise InputError("not an ONNX model, or one that is cut short: it has no outputs or no opset")
    _check_size(model)
    apart = [tensor for tensor in model.graph.initializer if external_data_helper.uses_external_data(tensor)]
    try:
        external_data_helper.load_external_data_for_model(model, str(folder))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"its external data cannot be read: {error}") from None
    external = sum(4 * math.prod(tensor.dims) for tensor in apart)
    try:
        return onnx.inliner.inline_local_functions(model) if model.functions else model, external
    except (RuntimeError, onnx.checker.ValidationError, version_converter.ConvertError) as error:
        raise InputError(f"its functions cannot be inlined: {error}") from None


def _check_size(model: onnx.ModelProto) -> None:
    graph = model.graph
    require_within("it has", len(graph.node), MAX_NODES, "nodes")
    require_within("it has", len(graph.initializer), MAX_NODES, "initializers")
    require_within("it has", len(graph.output), MAX_FAN, "outputs")
    require_within("it has", sum(map(_elements, graph.initializer)), MAX_WEIGHTS, "weights")
    if not model.functions:
        return
    # Inlining multiplies the nodes of functions that call each other.
    calls = {(item.domain, item.name, item.overload): _calls(item) for item in model.functions}
    sizes: dict[_Callee, int] = {}

    def size(callees: Iterable[_Callee]) -> int:
        return sum(sizes.get(callee, 1) for callee in callees)

    try:
        for name in TopologicalSorter(calls).static_order():
            sizes[name] = max(size(calls.get(name, ())), 1)
            require_within(f"its function '{name[1]}' comes to", sizes[name], MAX_NODES, "nodes")
    except CycleError as error:
        raise InputError(f"its function '{error.args[1][0][1]}' calls itself") from None
    require_within("with its functions it has", size(_calls(graph)), MAX_NODES, "nodes")


def _calls(body: onnx.GraphProto | onnx.FunctionProto) -> list[_Callee]:
    return [(node.domain, node.op_type, node.overload) for node in _all_nodes(body)]


def _elements(tensor: TensorProto) -> int:
    require_within(f"the tensor '{tensor.name}' has", len(tensor.dims), MAX_RANK, "dimensions")
    return abs(math.prod(tensor.dims))


def _all_nodes(graph: onnx.GraphProto | onnx.FunctionProto) -> Iterator[onnx.NodeProto]:
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            if attribute.HasField("g"):
                yield from _all_nodes(attribute.g)


def _check_operators(graph: onnx.GraphProto, opset: int) -> None:
    if opset > onnx.defs.onnx_opset_version():
        raise InputError(f"its opset {opset} is newer than the installed onnx package knows")
    links = 0
    for count, node in enumerate(_all_nodes(graph), start=1):
        links += len(node.input) + len(node.output)
        require_within("with its branches it has at least", count, MAX_NODES, "nodes")
        require_within("its nodes have at least", links, MAX_LINKS, "inputs and outputs")
        names = (node.name, node.op_type, node.domain, *node.input, *node.output)
        if not all(isinstance(name, str) for name in (*names, *(item.name for item in node.attribute))):
            raise InputError(f"the file is damaged: node {count} has a name that is not UTF-8")
        if not any(node.output):
            raise InputError(f"the {node.op_type} '{node.name}' has no output")
        where = (
            f"{'.'.join(filter(None, (node.domain, node.op_type)))} (node '{node.name or node.output[0]}')"
        )
        if node.domain not in _STANDARD and node.op_type.endswith("uantizeLinear"):
            raise refusal(f"{where} is not standard Q/DQ")
        if node.domain not in _STANDARD or not onnx.defs.has(node.op_type, opset):
            advice = "; export it without NMS" if "NMS" in node.op_type else ""
            raise InputError(f"unknown operator {where}{advice}")


def _upgraded(model: onnx.ModelProto, opset: int) -> onnx.ModelProto:
    model.graph.ClearField("value_info")  # Tools that edit a graph leave these stale.
    try:
        model = version_converter.convert_version(model, OPSET)
    except (RuntimeError, ValueError, version_converter.ConvertError, InferenceError) as error:
        raise InputError(f"it cannot be converted from opset {opset} to {OPSET}: {error}") from None
    for node in _all_nodes(model.graph):
        if node.op_type == "Resize" and opset < 11:  # The converter leaves these at the newer defaults.
            kept = [item for item in node.attribute if item.name == "mode"]
            old = {"coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            node.ClearField("attribute")
            node.attribute.extend([*kept, *(helper.make_attribute(*item) for item in old.items())])
    return model


def _dims(value: onnx.ValueInfoProto) -> list[int | None]:
    return [dim.dim_value if dim.dim_value > 0 else None for dim in value.type.tensor_type.shape.dim]


def _array(tensor: TensorProto) -> NDArray[Any]:
    if tensor.data_type not in helper.get_all_tensor_dtypes():
        raise InputError(f"the tensor '{tensor.name}' has the unknown type {tensor.data_type}")
    try:
        array = numpy_helper.to_array(tensor)
    except (ValueError, OSError, onnx.checker.ValidationError) as error:
        cause = str(error).partition(" Failed to reshape")[0]
        raise InputError(f"the tensor '{tensor.name}' is damaged or cut short: {cause}") from None
    return array.astype(np.float32) if tensor.data_type in _OTHER_FLOATS else array


def _side_input(graph: StaticGraph, item: onnx.ValueInfoProto, size: Size) -> str:
    """Feed an input beside the image with what it is for an image that fills the network."""
    kind, (shape, repeated) = item.type.tensor_type.elem_type, side_input(item.name, _dims(item)[1:], size)
    require_sides(shape, f"its {item.name}")
    graph.require_room(math.prod(shape))
    values = np.broadcast_to(repeated, (1, *shape))
    if kind not in helper.get_all_tensor_dtypes():
        raise InputError(f"its input '{item.name}' has the unknown type {kind}")
    single = graph.constant(
        values, np.float32 if kind in _OTHER_FLOATS else helper.tensor_dtype_to_np_dtype(kind)
    )
    batch = graph.add("Gather", graph.add("Shape", INPUT), graph.integers([0]))
    return graph.add("Expand", single, graph.add("Concat", batch, graph.integers(values.shape[1:]), axis=0))


def _free_side_input(graph: StaticGraph, item: onnx.ValueInfoProto) -> str:
    """Do as `_side_input`, which has accepted it, at any size."""
    kind, shape = item.type.tensor_type.elem_type, graph.add("Shape", INPUT)
    kind = TensorProto.FLOAT if kind in _OTHER_FLOATS else kind

    def sizes(*axes: int) -> str:
        return graph.add("Gather", shape, graph.integers(axes))

    if item.name == MASK:
        fixed = [graph.integers([side]) if side else sizes(2 + n) for n, side in enumerate(_dims(item)[1:])]
        values, tail = graph.constant(1, np.int32), fixed
    else:
        values, tail = sizes(3, 2), [graph.integers([2])]
    return graph.add(
        "Cast", graph.add("Expand", values, graph.add("Concat", sizes(0), *tail, axis=0)), to=kind
    )


def _trace(
    graph: StaticGraph, source: onnx.GraphProto, names: MutableMapping[str, str], quantisers: Quantisers
) -> list[str]:
    names.update((tensor.name, graph.constant(_array(tensor))) for tensor in source.initializer)

    def find(name: str) -> str:
        if name not in names:
            raise InputError(f"the tensor '{name}' is used before anything computes it")
        return names[name]

    for node in source.node:
        graph.enter(node.name or node.output[0], node.op_type)
        attributes = _attributes(graph, node)
        inputs = list(map(find, node.input))
        results: Sequence[str]
        if node.op_type == "Constant":
            results = [_constant(graph, attributes)]
        elif node.op_type == "If" and len(inputs) == 1 and inputs[0] in graph.values:
            branch = _branch(graph, graph.values[inputs[0]], attributes)
            results = _trace(graph, branch, ChainMap({}, names), quantisers)
        elif node.op_type in ("If", "Loop", "Scan"):
            raise InputError(f"the control flow in the {node.op_type} '{graph.scope}' is not supported")
        elif quantisers.handles(node):
            results = [quantisers.apply(graph, node, inputs, attributes)]
        else:
            results = _apply(graph, node, inputs, attributes)
        names.update((name, result) for name, result in zip(node.output, results, strict=False) if name)
    if not all(item.name for item in source.output):
        raise InputError("one of its outputs has no name")
    quantisers.require_floats(item.name for item in source.output)
    return [find(item.name) for item in source.output]


def _attributes(graph: StaticGraph, node: onnx.NodeProto) -> dict[str, Any]:
    """Return their values, once ONNX has found that they and the inputs suit the operator."""
    if node.op_type in ("If", "Loop", "Scan"):  # The checker would not know what their bodies can see.
        return {item.name: item.g for item in node.attribute if item.HasField("g")}
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports, node.domain = onnx.IR_VERSION, {"": graph.opset}, ""
    try:
        onnx.checker.check_node(node, context)
        return {item.name: helper.get_attribute_value(item) for item in node.attribute}
    except (onnx.checker.ValidationError, ValueError) as error:
        raise graph.invalid(str(error).partition("==> Context")[0]) from None


def _branch(graph: StaticGraph, condition: NDArray[Any], branches: dict[str, Any]) -> Any:
    if condition.size != 1 or set(branches) != {"then_branch", "else_branch"}:
        raise graph.invalid("it needs one value as its condition, and two branches")
    return branches["then_branch" if condition.item() else "else_branch"]


def _constant(graph: StaticGraph, attributes: dict[str, Any]) -> str:
    if len(attributes) != 1 or not attributes.keys().isdisjoint(_OTHER_CONSTANTS):
        raise graph.invalid(f"it needs one dense tensor of numbers, not {list(attributes)}")
    ((key, value),) = attributes.items()
    if key == "value":
        return graph.constant(_array(value))
    return graph.constant(value, np.int64 if key.startswith("value_int") else np.float32)


def _is_decoding(factor: NDArray[Any]) -> bool:
    """D-FINE averages its bins with a vector, and DeepStream-Yolo makes corners with a matrix.

    As a MatMul, either would count as weights, and take the decoding before it out of FP32.
    """
    return factor.ndim == 1 or factor.shape == (4, 4)


def _apply(
    graph: StaticGraph, node: onnx.NodeProto, inputs: list[str], attributes: dict[str, Any]
) -> Sequence[str]:
    if node.op_type == "Dropout":
        return inputs[:1]
    if node.op_type == "MatMul" and inputs[1] in graph.values and _is_decoding(graph.values[inputs[1]]):
        rank = graph.values[inputs[1]].ndim
        rows = graph.add("Unsqueeze", inputs[0], graph.integers([-1])) if rank == 2 else inputs[0]
        terms = graph.add("Mul", rows, inputs[1])
        return graph.apply("ReduceSum", [terms, graph.integers([-rank])], {"keepdims": 0}, node.output)
    if node.op_type == "CastLike":
        return [graph.add("Cast", inputs[0], to=graph.element_type(inputs[1]))]
    if node.op_type == "Cast" and attributes.get("to") in _OTHER_FLOATS:
        attributes["to"] = TensorProto.FLOAT
    if isinstance(attributes.get("value"), TensorProto):
        attributes["value"] = numpy_helper.from_array(_array(attributes["value"]))
    if node.op_type == "Resize":  # Older opsets give an empty tensor for an input that is left out.
        inputs = ["" if name in graph.values and not graph.values[name].size else name for name in inputs]
    count = max(index for index, name in enumerate(node.output) if name) + 1
    return graph.apply(node.op_type, inputs, attributes, node.output[:count])
