"""Finding the activation behind a layer."""

from onnx import NodeProto

from harness.graph.index import GraphIndex


def follow(indexed: GraphIndex, start: str, operators: tuple[str, ...]) -> list[NodeProto]:
    """Return a chain of these operators that reads nothing else, and that nothing else reads, or none.

    A `Mul` in it multiplies by `start`.
    """
    tensors, nodes = [start], []
    for operator in operators:
        wanted = {tensors[-1], start} if operator == "Mul" else {tensors[-1]}
        readers = (x for x in indexed.readers[tensors[-1]] if x.op_type == operator)
        if (node := next((x for x in readers if set(x.input) == wanted), None)) is None:
            return []
        nodes.append(node)
        tensors.append(node.output[0])
    closed = all(node.output[0] in tensors for name in tensors[:-1] for node in indexed.readers[name])
    return nodes if closed else []
