"""From a newer opset to 17, the highest that TensorRT 8.6 reads."""

import math
from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from harness.graph.builder import OPSET
from harness.graph.folding import Node, StaticGraph
from harness.graph.names import INPUT
from harness.graph.operators import REDUCTIONS
from harness.support.errors import InputError

_NEWER_MODES = (b"wrap", b"half_pixel_symmetric", b"max", b"min")


def lowered(source: StaticGraph, outputs: Sequence[str]) -> tuple[StaticGraph, list[str]]:
    """Return the graph and its outputs at opset 17, or as they are if some node needs their own."""
    if source.opset <= OPSET:
        return source, list(outputs)
    graph, names = StaticGraph(source.input_shape, OPSET, source.file_bytes), {INPUT: INPUT, "": ""}

    def renamed(name: str) -> str:
        if name not in names:
            names[name] = graph.constant(source.values[name])
        return names[name]

    try:
        for node in source.live_nodes(outputs):
            graph.enter(node.scope, source.kinds[node.scope])
            results = _lower(graph, source, node, list(map(renamed, node.inputs)))
            names.update(zip(node.outputs, results, strict=True))
    except (InputError, onnx.defs.SchemaError):
        return source, list(outputs)
    return graph, list(map(renamed, outputs))


def _lower(graph: StaticGraph, source: StaticGraph, node: Node, inputs: list[str]) -> Sequence[str]:
    """An attribute or input that is left over, and that opset 17 lacks, makes the graph refuse the node."""
    operator, x = node.operator, inputs[0]
    schema = onnx.defs.get_schema(operator, source.opset)
    attributes = {
        key: value
        for key, value in node.attributes.items()
        if not schema.attributes[key].default_value.name
        or value != helper.get_attribute_value(schema.attributes[key].default_value)
    }
    if operator == "Mish":
        return [graph.add("Mul", x, graph.add("Tanh", graph.add("Softplus", x)))]
    if operator == "Gelu" and not attributes:
        root, one, half = (graph.constant(value, np.float32) for value in (math.sqrt(0.5), 1, 0.5))
        gate = graph.add("Add", graph.add("Erf", graph.add("Mul", x, root)), one)
        return [graph.add("Mul", graph.add("Mul", x, gate), half)]
    if operator in REDUCTIONS and operator != "ReduceSum" and len(inputs) > 1:
        if axes := inputs.pop():
            attributes["axes"] = graph.value(axes).tolist()
    elif operator == "Split" and attributes.pop("num_outputs", None):
        axis = attributes.get("axis", 0)
        shapes = [*filter(None, map(source.known_shape, node.outputs))]
        inputs = [x, graph.integers(shape[axis] for shape in shapes)] if shapes else [x]  # Or equal parts.
    elif operator == "GridSample" and attributes.get("mode") == b"cubic":
        attributes["mode"] = b"bicubic"
    elif operator == "AveragePool" and set(attributes.get("dilations", ())) == {1}:
        del attributes["dilations"]
    elif any(value in _NEWER_MODES for value in attributes.values()):
        raise InputError(f"{operator} has a mode that opset {OPSET} lacks")
    return graph.apply(operator, inputs, attributes, node.outputs)
