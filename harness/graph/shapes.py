"""The types and shapes of a finished graph's tensors, and graphs whose input takes any height and width."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import NodeProto, helper, numpy_helper

SIDES = ("height", "width")
"""The names of those dimensions, where they are free."""
_MAX_SHAPE_VALUES = 64

Types = dict[str, onnx.TypeProto.Tensor]


def fix_sides(model: onnx.ModelProto, width: int, height: int) -> None:
    """Declare one size. The nodes still suit any."""
    *_, rows, columns = model.graph.input[0].type.tensor_type.shape.dim
    rows.dim_value, columns.dim_value = height, width


def free_sides(model: onnx.ModelProto) -> None:
    """Declare that the nodes suit any size."""
    *_, rows, columns = model.graph.input[0].type.tensor_type.shape.dim
    rows.dim_param, columns.dim_param = SIDES
    for dim in (dim for output in model.graph.output for dim in output.type.tensor_type.shape.dim[1:]):
        dim.Clear()
    model.graph.ClearField("value_info")


def made_from_shapes(nodes: Sequence[NodeProto], constants: Sequence[str]) -> set[str]:
    """Return the computed tensors that no pixel changes."""
    known = {"", *constants}
    for node in nodes:
        if node.op_type in ("Shape", "Size") or known.issuperset(node.input):
            known.update(node.output)
    return known.difference(constants)


def known_shape(types: Types, name: str) -> tuple[int, ...] | None:
    dims = tuple(dim.dim_value for dim in types[name].shape.dim) if name in types else ()
    return dims if dims and all(dims) else None


def inferred_types(model: onnx.ModelProto, wanted: Sequence[str]) -> Types:
    """They are for one batch. ONNX follows little arithmetic on shapes, so what the `wanted` need is done."""
    small = (x for x in model.graph.initializer if math.prod(x.dims) <= _MAX_SHAPE_VALUES)
    nodes, values = list(model.graph.node), {x.name: numpy_helper.to_array(x) for x in small}
    while True:
        types = _infer(model, nodes, values)
        if all(known_shape(types, name) for name in wanted):
            return types
        left = [node for node in nodes if not _evaluate(model, node, types, values)]
        if len(left) == len(nodes):
            return types
        nodes = left


def _infer(model: onnx.ModelProto, nodes: Sequence[NodeProto], values: dict[str, NDArray[Any]]) -> Types:
    """It works on a copy without the weights, which would be slow to pass."""
    source, made = model.graph, {name for node in nodes for name in node.output}
    small = [numpy_helper.from_array(value, name) for name, value in values.items()]
    constants = {x.name: x for x in (*source.initializer, *small)}.values()
    weights = [helper.make_tensor_value_info(x.name, x.data_type, x.dims) for x in constants]
    outputs = [onnx.ValueInfoProto(name=item.name) for item in source.output if item.name in made]
    graph = helper.make_graph(nodes, source.name, [*source.input, *weights], outputs, small)
    for item in graph.input[: len(source.input)]:
        batch = item.type.tensor_type.shape.dim[0]
        batch.dim_value = batch.dim_value or 1
    bare = helper.make_model(graph, opset_imports=model.opset_import, ir_version=model.ir_version)
    graph = onnx.shape_inference.infer_shapes(bare, data_prop=True).graph
    return {item.name: item.type.tensor_type for item in (*graph.input, *graph.value_info, *graph.output)}


def _evaluate(model: onnx.ModelProto, node: NodeProto, types: Types, values: dict[str, NDArray[Any]]) -> bool:
    """Add a node's results to the `values`, if they follow from those and are small."""
    from onnx.reference import ReferenceEvaluator

    feeds = {name: values[name] for name in node.input if name in values}
    if node.op_type == "Shape" and (shape := known_shape(types, node.input[0])):
        feeds = {node.input[0]: np.broadcast_to(np.False_, shape)}
    if not feeds.keys() >= set(filter(None, node.input)):
        return False
    graph = helper.make_graph([node], "node", [], [onnx.ValueInfoProto(name=name) for name in node.output])
    results = ReferenceEvaluator(graph, {"": model.opset_import[0].version}).run(None, feeds)
    if small := all(np.size(result) <= _MAX_SHAPE_VALUES for result in results):
        values.update(zip(node.output, map(np.asarray, results), strict=True))
    return small
