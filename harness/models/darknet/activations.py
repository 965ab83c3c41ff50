"""Darknet's activations. Another one is another line in the table."""

from collections.abc import Callable

from harness.models.darknet.cfg import Section
from harness.models.graph import Graph, Tensor

ACTIVATIONS: dict[str, Callable[[Graph, Tensor], Tensor]] = {
    "linear": lambda g, x: x,
    "leaky": lambda g, x: g.add("LeakyRelu", x, alpha=0.1),
    "logistic": lambda g, x: g.add("Sigmoid", x),
    "mish": lambda g, x: g.add("Mul", x, g.add("Tanh", g.add("Softplus", x))),
    "relu": lambda g, x: g.add("Relu", x),
    "relu6": lambda g, x: g.add("Clip", x, g.constant(0), g.constant(6)),
    "swish": lambda g, x: g.add("Mul", x, g.add("Sigmoid", x)),
    "tanh": lambda g, x: g.add("Tanh", x),
}


def activate(graph: Graph, section: Section, x: Tensor, default: str = "linear") -> Tensor:
    return ACTIVATIONS[section.choice("activation", default, ACTIVATIONS)](graph, x)
