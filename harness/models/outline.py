"""The source model's layers, read back from the nodes that they became."""

from collections.abc import Sequence

from harness.graph.folding import Dims, Node, StaticGraph
from harness.graph.index import multiply_adds
from harness.graph.names import INPUT
from harness.models.model import Layer

_SETTINGS_ONLY = ("Clip", "Pad", "Resize")
"""Their float constants are no weights."""


def layers_from_graph(graph: StaticGraph, outputs: Sequence[str]) -> tuple[Layer, ...]:
    """Layers that were folded into others, or into constants, do not appear."""
    groups: dict[str, list[Node]] = {}
    live = graph.live_nodes(outputs)
    graph.weights(live)  # An outline has the same limits as a model.
    for node in live:
        groups.setdefault(node.scope, []).append(node)
    return tuple(_layer(graph, nodes) for nodes in groups.values())


def flops_in_graph(graph: StaticGraph, outputs: Sequence[str]) -> int:
    return _flops(graph, graph.live_nodes(outputs))


def _flops(graph: StaticGraph, nodes: Sequence[Node]) -> int:
    return 2 * sum(_multiply_adds(graph, node) for node in nodes) // graph.shape(INPUT)[0]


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
        _flops(graph, nodes),
    )


def _multiply_adds(graph: StaticGraph, node: Node) -> int:
    shapes = map(graph.known_shape, (*node.inputs[:2], node.outputs[0]))
    return multiply_adds(node.operator, shapes, node.attributes.get("transA", False))
