"""TFLite's builtin operators. Another one is another line in the table."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import tflite

from harness.models.tensorflow.calls import BaseCall, binary
from harness.models.tensorflow.network import UNBOUNDED, Bounds, Network, Tensor, Window
from harness.support.errors import InputError

FUSED_BOUNDS: dict[int, Bounds] = {0: UNBOUNDED, 1: (0, math.inf), 2: (-1, 1), 3: (0, 6)}
"""By the code of a fused activation."""
_SAME = 0


@dataclass(frozen=True)
class Call(BaseCall):
    options: Any
    output_types: list[np.dtype[Any]]

    def options_of(self, *kinds: type, required: bool = True) -> Any:
        if not isinstance(self.options, kinds) and (required or self.options is not None):
            raise InputError(f"the file is damaged: '{self.name}' lacks its options")
        return self.options


Operator = Callable[[Network, Call], Tensor | list[Tensor]]


def _convolution(kind: type, order: tuple[int, ...]) -> Operator:
    def convert(net: Network, call: Call) -> Tensor:
        o, kernel = call.options_of(kind), net.kernel(call.input(1))
        bias = net.value(call.input(2)) if call.inputs[2:] else None
        window = Window(
            (o.StrideH(), o.StrideW()), o.Padding() == _SAME, (o.DilationHFactor(), o.DilationWFactor())
        )
        return net.convolution(call.x, kernel.transpose(order), bias, window)

    return convert


def _pool(operator: str) -> Operator:
    def convert(net: Network, call: Call) -> Tensor:
        o = call.options_of(tflite.Pool2DOptions)
        window = Window((o.StrideH(), o.StrideW()), o.Padding() == _SAME)
        return net.pool(operator, call.x, (o.FilterHeight(), o.FilterWidth()), window)

    return convert


def _resize(mode: Literal["nearest", "linear"]) -> Operator:
    def convert(net: Network, call: Call) -> Tensor:
        kinds = tflite.ResizeBilinearOptions, tflite.ResizeNearestNeighborOptions
        o = call.options_of(*kinds, required=False)
        flags = (o.AlignCorners(), o.HalfPixelCenters()) if o else (False, False)
        return net.resize(call.x, net.integers(call.input(1)), mode, *flags)

    return convert


def _reduction(operator: str) -> Operator:
    def convert(net: Network, call: Call) -> Tensor:
        o = call.options_of(tflite.ReducerOptions, required=False)
        return net.reduce(operator, call.x, net.integers(call.input(1)), bool(o and o.KeepDims()))

    return convert


def _reshape(net: Network, call: Call) -> Tensor:
    if len(call.inputs) > 1 and len(net.shape(call.input(1))) == 1:
        return net.reshape(call.x, net.integers(call.input(1)))
    o = call.options_of(tflite.ReshapeOptions)
    return net.reshape(call.x, o.NewShapeAsNumpy().tolist() if o.NewShapeLength() else [])


def _squeeze(net: Network, call: Call) -> Tensor:
    o = call.options_of(tflite.SqueezeOptions, required=False)
    return net.squeeze(call.x, o.SqueezeDimsAsNumpy().tolist() if o and o.SqueezeDimsLength() else [])


def _softmax(net: Network, call: Call) -> Tensor:
    beta = np.float32(call.options_of(tflite.SoftmaxOptions).Beta())
    return net.softmax(call.x if beta == 1 else net.binary("Mul", call.x, net.constant(beta)))


def _strided_slice(net: Network, call: Call) -> Tensor:
    o = call.options_of(tflite.StridedSliceOptions)
    masks = o.BeginMask(), o.EndMask(), o.EllipsisMask(), o.NewAxisMask(), o.ShrinkAxisMask()
    return net.strided_slice(call.x, call.settings(3), masks)


OPERATORS: dict[str, Operator] = {
    "CONV_2D": _convolution(tflite.Conv2DOptions, (0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": _convolution(tflite.DepthwiseConv2DOptions, (3, 0, 1, 2)),
    "MAX_POOL_2D": _pool("MaxPool"),
    "AVERAGE_POOL_2D": _pool("AveragePool"),
    "RESIZE_NEAREST_NEIGHBOR": _resize("nearest"),
    "RESIZE_BILINEAR": _resize("linear"),
    **dict.fromkeys(("ADD", "ADD_N"), binary("Add")),
    "SUB": binary("Sub"),
    "MUL": binary("Mul"),
    "DIV": binary("Div"),
    "MAXIMUM": binary("Max"),
    "MINIMUM": binary("Min"),
    "MEAN": _reduction("ReduceMean"),
    "SUM": _reduction("ReduceSum"),
    "LOGISTIC": lambda net, call: net.unary("Sigmoid", call.x, (0, 1)),
    "TANH": lambda net, call: net.unary("Tanh", call.x, (-1, 1)),
    "RELU": lambda net, call: net.clamp(call.x, 0, math.inf),
    "RELU6": lambda net, call: net.clamp(call.x, 0, 6),
    "RELU_N1_TO_1": lambda net, call: net.clamp(call.x, -1, 1),
    "RELU_0_TO_1": lambda net, call: net.clamp(call.x, 0, 1),
    "LEAKY_RELU": lambda net, call: net.unary(
        "LeakyRelu", call.x, alpha=call.options_of(tflite.LeakyReluOptions).Alpha()
    ),
    "HARD_SWISH": lambda net, call: net.hard_swish(call.x),
    "SOFTMAX": _softmax,
    **dict.fromkeys(("QUANTIZE", "DEQUANTIZE"), lambda net, call: call.x),  # Every tensor is already real.
    "CAST": lambda net, call: net.cast(call.x, call.output_types[0]),
    "RESHAPE": _reshape,
    "SQUEEZE": _squeeze,
    "EXPAND_DIMS": lambda net, call: net.expand_dims(call.x, net.integer(call.input(1))),
    "BROADCAST_TO": lambda net, call: net.broadcast(call.x, net.integers(call.input(1))),
    "TRANSPOSE": lambda net, call: net.transpose(call.x, net.integers(call.input(1))),
    "CONCATENATION": lambda net, call: net.concat(
        call.inputs, call.options_of(tflite.ConcatenationOptions).Axis()
    ),
    "PACK": lambda net, call: net.pack(call.inputs, call.options_of(tflite.PackOptions).Axis()),
    "SPLIT": lambda net, call: net.split(call.input(1), net.integer(call.x), len(call.output_types)),
    "PAD": lambda net, call: net.pad(call.x, net.value(call.input(1))),
    "SHAPE": lambda net, call: net.constant(np.array(net.shape(call.x), np.int32)),
    "SLICE": lambda net, call: net.slice(call.x, net.integers(call.input(1)), net.integers(call.input(2))),
    "STRIDED_SLICE": _strided_slice,
}
