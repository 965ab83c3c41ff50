"""TFLite's builtin operators. Another one is another line in the table."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any, Literal, NamedTuple

import numpy as np

from harness.models.tensorflow.network import UNBOUNDED, Bounds, Network, Tensor, Window

FUSED_BOUNDS: dict[int, Bounds] = {0: UNBOUNDED, 1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}
"""By the code of a fused activation."""
_SAME = 0


class Call(NamedTuple):
    inputs: list[Tensor]
    options: Any
    output_types: list[np.dtype[Any]]

    @property
    def x(self) -> Tensor:
        return self.inputs[0]


Operator = Callable[[Network, Call], Tensor | list[Tensor]]


def _convolution(order: tuple[int, ...]) -> Operator:
    def convert(net: Network, call: Call) -> Tensor:
        o, (kernel, *bias) = call.options, map(net.value, call.inputs[1:])
        window = Window(
            (o.StrideH(), o.StrideW()), o.Padding() == _SAME, (o.DilationHFactor(), o.DilationWFactor())
        )
        return net.convolution(call.x, kernel.transpose(order), bias[0] if bias else None, window)

    return convert


def _pool(operator: str) -> Operator:
    def convert(net: Network, call: Call) -> Tensor:
        o = call.options
        window = Window((o.StrideH(), o.StrideW()), o.Padding() == _SAME)
        return net.pool(operator, call.x, (o.FilterHeight(), o.FilterWidth()), window)

    return convert


def _resize(mode: Literal["nearest", "linear"]) -> Operator:
    def convert(net: Network, call: Call) -> Tensor:
        o = call.options
        flags = (o.AlignCorners(), o.HalfPixelCenters()) if o else (False, False)
        return net.resize(call.x, net.integers(call.inputs[1]), mode, *flags)

    return convert


def _binary(operator: str) -> Operator:
    return lambda net, call: reduce(lambda a, b: net.binary(operator, a, b), call.inputs)


def _reduction(operator: str) -> Operator:
    return lambda net, call: net.reduce(
        operator, call.x, net.integers(call.inputs[1]), bool(call.options and call.options.KeepDims())
    )


def _reshape(net: Network, call: Call) -> Tensor:
    if len(call.inputs) > 1 and len(net.shape(call.inputs[1])) == 1:
        return net.reshape(call.x, net.integers(call.inputs[1]))
    return net.reshape(call.x, call.options.NewShapeAsNumpy().tolist())


def _squeeze(net: Network, call: Call) -> Tensor:
    o = call.options
    return net.squeeze(call.x, o.SqueezeDimsAsNumpy().tolist() if o and o.SqueezeDimsLength() else [])


def _softmax(net: Network, call: Call) -> Tensor:
    beta = np.float32(call.options.Beta())
    return net.softmax(call.x if beta == 1 else net.binary("Mul", call.x, net.constant(beta)))


def _strided_slice(net: Network, call: Call) -> Tensor:
    o = call.options
    masks = o.BeginMask(), o.EndMask(), o.EllipsisMask(), o.NewAxisMask(), o.ShrinkAxisMask()
    return net.strided_slice(call.x, call.inputs[1:], masks)


OPERATORS: dict[str, Operator] = {
    "CONV_2D": _convolution((0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": _convolution((3, 0, 1, 2)),
    "MAX_POOL_2D": _pool("MaxPool"),
    "AVERAGE_POOL_2D": _pool("AveragePool"),
    "RESIZE_NEAREST_NEIGHBOR": _resize("nearest"),
    "RESIZE_BILINEAR": _resize("linear"),
    **dict.fromkeys(("ADD", "ADD_N"), _binary("Add")),
    "SUB": _binary("Sub"),
    "MUL": _binary("Mul"),
    "DIV": _binary("Div"),
    "MAXIMUM": _binary("Max"),
    "MINIMUM": _binary("Min"),
    "MEAN": _reduction("ReduceMean"),
    "SUM": _reduction("ReduceSum"),
    "LOGISTIC": lambda net, call: net.unary("Sigmoid", call.x, (0, 1)),
    "TANH": lambda net, call: net.unary("Tanh", call.x, (-1, 1)),
    "RELU": lambda net, call: net.clamp(call.x, 0, math.inf),
    "RELU6": lambda net, call: net.clamp(call.x, 0, 6),
    "RELU_N1_TO_1": lambda net, call: net.clamp(call.x, -1, 1),
    "RELU_0_TO_1": lambda net, call: net.clamp(call.x, 0, 1),
    "LEAKY_RELU": lambda net, call: net.unary("LeakyRelu", call.x, alpha=call.options.Alpha()),
    "HARD_SWISH": lambda net, call: net.hard_swish(call.x),
    "SOFTMAX": _softmax,
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE"), lambda net, call: call.x),  # Every tensor is already real.
    "CAST": lambda net, call: net.cast(call.x, call.output_types[0]),
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda net, call: net.expand_dims(call.x, net.integers(call.inputs[1])[0]),
    "BROADCAST_TO": lambda net, call: net.broadcast(call.x, net.integers(call.inputs[1])),
    "TRANSPOSE": lambda net, call: net.transpose(call.x, net.integers(call.inputs[1])),
    "CONCATENATION": lambda net, call: net.concat(call.inputs, call.options.Axis()),
    "PACK": lambda net, call: net.pack(call.inputs, call.options.Axis()),
    "SPLIT": lambda net, call: net.split(call.inputs[1], net.integers(call.x)[0], len(call.output_types)),
    "PAD": lambda net, call: net.pad(call.x, net.value(call.inputs[1])),
    "SHAPE": lambda net, call: net.constant(np.array(net.shape(call.x), np.int32)),
    "SLICE": lambda net, call: net.slice(call.x, net.integers(call.inputs[1]), net.integers(call.inputs[2])),
    "STRIDED_SLICE": _strided_slice,
}
