"""Darknet's activations, and DeepStream-Yolo's additions. Another one is another line in the table."""

from collections.abc import Callable

import numpy as np

from harness.graph.builder import GraphBuilder, Tensor
from harness.models.darknet.cfg import Section


def _times(g: GraphBuilder, x: Tensor, factor: float) -> Tensor:
    return g.add("Mul", x, g.constant(factor))


def _plus(g: GraphBuilder, x: Tensor, term: float) -> Tensor:
    return g.add("Add", x, g.constant(term))


def _clip(g: GraphBuilder, x: Tensor, low: float, high: float) -> Tensor:
    return g.add("Clip", x, g.constant(low), g.constant(high))


def _leaky_clip(g: GraphBuilder, x: Tensor, low: float, high: float, inside: float, outside: float) -> Tensor:
    """Lines through the origin with one slope between the limits and another beyond them."""
    return g.add("Add", _times(g, _clip(g, x, low, high), inside - outside), _times(g, x, outside))


def _gelu(g: GraphBuilder, x: Tensor) -> Tensor:
    inner = g.add("Mul", x, _plus(g, _times(g, g.add("Mul", x, x), 0.035677), 0.797885))
    return g.add("Mul", _times(g, x, 0.5), _plus(g, g.add("Tanh", inner), 1))


def _stair(g: GraphBuilder, x: Tensor) -> Tensor:
    step = g.add("Floor", _times(g, x, 0.5))
    return g.add("Add", step, g.add("Relu", _plus(g, g.add("Sub", x, _times(g, step, 2)), -1)))


def _shares(g: GraphBuilder, x: Tensor) -> Tensor:
    return g.add("Div", x, _plus(g, g.add("ReduceSum", x, g.constant([1], np.int64)), 1e-4))


ACTIVATIONS: dict[str, Callable[[GraphBuilder, Tensor], Tensor]] = {
    "linear": lambda g, x: x,
    **dict.fromkeys(("leaky", "revleaky"), lambda g, x: g.add("LeakyRelu", x, alpha=0.1)),
    **dict.fromkeys(("logistic", "sigmoid"), lambda g, x: g.add("Sigmoid", x)),
    **dict.fromkeys(("swish", "silu"), lambda g, x: g.add("Mul", x, g.add("Sigmoid", x))),
    "mish": lambda g, x: g.add("Mul", x, g.add("Tanh", g.add("Softplus", x))),
    "hard_mish": lambda g, x: g.add("Mul", x, g.add("HardSigmoid", x, alpha=0.5, beta=1.0)),
    "relu": lambda g, x: g.add("Relu", x),
    "relu6": lambda g, x: _clip(g, x, 0, 6),
    "relie": lambda g, x: g.add("LeakyRelu", x, alpha=0.01),
    "ramp": lambda g, x: g.add("Add", g.add("Relu", x), _times(g, x, 0.1)),
    "elu": lambda g, x: g.add("Elu", x),
    "selu": lambda g, x: g.add("Selu", x, alpha=1.6732, gamma=1.0507),
    "gelu": _gelu,
    "tanh": lambda g, x: g.add("Tanh", x),
    "loggy": lambda g, x: g.add("Tanh", _times(g, x, 0.5)),
    "hardtan": lambda g, x: _clip(g, x, -1, 1),
    "lhtan": lambda g, x: _leaky_clip(g, x, 0, 1, 1, 0.001),
    "plse": lambda g, x: _plus(g, _leaky_clip(g, x, -4, 4, 0.125, 0.01), 0.5),
    "stair": _stair,
    "normalize_channels": lambda g, x: _shares(g, g.add("Relu", x)),
    "normalize_channels_softmax": lambda g, x: _shares(g, g.add("Exp", x)),
    "normalize_channels_softmax_maxval": lambda g, x: _shares(
        g, g.add("Exp", g.add("Sub", x, g.add("ReduceMax", x, axes=[1])))
    ),
    "softplus": lambda g, x: g.add("Softplus", x),
    "hardsigmoid": lambda g, x: g.add("HardSigmoid", x, alpha=1 / 6),
    "hardswish": lambda g, x: g.add("Mul", x, g.add("HardSigmoid", x, alpha=1 / 6)),
}
NOT_IN_DARKNET = {"sigmoid", "silu", "softplus", "hardsigmoid", "hardswish"}


def activate(graph: GraphBuilder, section: Section, x: Tensor, default: str = "linear") -> Tensor:
    return ACTIVATIONS[section.choice("activation", default, ACTIVATIONS)](graph, x)
