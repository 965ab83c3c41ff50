"""The source model's layers, read back from the nodes that they became."""

import math
from collections.abc import Sequence

from harness.models.model import INPUT, Layer
from harness.models.static.graph import Dims, Node, StaticGraph

_SETTINGS_ONLY = ("Clip", "Pad", "Resize")
"""Their float constants are no weights."""


def layers_from_graph(graph: StaticGraph, outputs: Sequence[str]) -> tuple[Layer, ...]:
    """Layers that were folded into others, or into constants, do not appear."""
    groups: dict[str, list[Node]] = {}
    for node in graph.live_nodes(outputs):
        groups.setdefault(node.scope, []).append(node)
    return tuple(_layer(graph, nodes) for nodes in groups.values())


def _layer(graph: StaticGraph, nodes: list[Node]) -> Layer:
    batch, scope = graph.shape(INPUT)[0], nodes[0].scope

    def shape(name: str) -> Dims | None:
        dims = graph.known_shape(name)
        return dims[1:] if dims and dims[0] == batch else dims

    made = {name for node in nodes for name in node.outputs}
    inputs = [name for node in nodes for name in node.inputs if name and name not in made]
    constants = {name for node in nodes if node.operator not in _SETTINGS_ONLY for name in node.inputs}
    weights = [graph.values[name] for name in constants if name in graph.values]
    return Layer(
        scope,
        graph.kinds[scope],
        tuple(shape(name) for name in dict.fromkeys(inputs) if name not in graph.values),
        shape(nodes[-1].outputs[0]),
        sum(array.size for array in weights if array.dtype.kind == "f" and array.ndim),
        2 * sum(_multiply_adds(graph, node) for node in nodes) // batch,
    )


def _multiply_adds(graph: StaticGraph, node: Node) -> int:
    if node.operator not in ("Conv", "ConvTranspose", "MatMul", "Gemm"):
        return 0
    first, second, output = (graph.known_shape(name) or (0,) for name in (*node.inputs[:2], node.outputs[0]))
    if node.operator in ("MatMul", "Gemm"):
        return math.prod(output) * first[0 if node.attributes.get("transA") else -1]
    return math.prod(output if node.operator == "Conv" else first) * math.prod(second[1:])
