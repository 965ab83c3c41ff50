"""The end of a graph, after its last weights. Exports decode their boxes there, which needs FP32."""

from collections.abc import Sequence

from harness.graph.index import WEIGHTED


def decoding_outputs(nodes: Sequence[tuple[str, Sequence[str], Sequence[str]]]) -> set[str]:
    """From operators with their inputs and outputs, in order, return the tensors that lead to no weights."""
    upstream: set[str] = set()
    decoding: set[str] = set()
    for operator, inputs, outputs in reversed(nodes):
        if operator in WEIGHTED or upstream.intersection(outputs):
            upstream.update(inputs)
        else:
            decoding.update(outputs)
    return decoding
