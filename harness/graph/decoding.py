"""The end of a graph, after its last weights. Exports decode their boxes there, which needs FP32."""

from collections.abc import Sequence

from harness.graph.index import WEIGHTED


def decoding_outputs(nodes: Sequence[tuple[str, Sequence[str], Sequence[str]]]) -> set[str]:
    """From operators with their inputs and outputs, in order, return the tensors that lead to no weights."""
    upstream: set[str] = set()
    decoding: set[str] = set()
    gates = {outputs[0]: inputs[0] for operator, inputs, outputs in nodes if operator == "Sigmoid"}
    learned = {outputs[0] for operator, _, outputs in nodes if operator in WEIGHTED}
    for operator, inputs, outputs in reversed(nodes):
        # A convolution's swish, which ends a YOLO's prototypes, is part of its layer.
        swish = operator == "Mul" and any(gates.get(x) in learned.intersection(inputs) for x in inputs)
        if operator in WEIGHTED or swish or upstream.intersection(outputs):
            upstream.update(inputs)
        else:
            decoding.update(outputs)
    return decoding
