"""TensorFlow's operators. Another one is another line in the table."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from harness.models.tensorflow.calls import BaseCall, binary
from harness.models.tensorflow.graphdef_format import TYPES
from harness.models.tensorflow.network import Network, Tensor, Window
from harness.support.errors import InputError


@dataclass(frozen=True)
class Call(BaseCall):
    attributes: Mapping[str, Any]
    """Those at their default value may be left out."""

    def required(self, key: str) -> Any:
        if key not in self.attributes:
            raise InputError(f"'{self.name}' lacks its attribute {key}")
        return self.attributes[key]

    def listed(self, key: str, count: int) -> list[int]:
        if len(values := self.required(key)) != count:
            raise InputError(f"'{self.name}' needs {count} values for {key}, not {len(values)}")
        return list(values)


Operator = Callable[[Network, Call], Tensor | list[Tensor]]


def _window(net: Network, call: Call) -> tuple[Tensor, Window]:
    x, padding = call.x, call.required("padding")
    if padding == "EXPLICIT":
        x = net.pad(x, np.reshape(call.listed("explicit_paddings", 8), (4, 2)))
    elif padding not in ("SAME", "VALID"):
        raise InputError(f"'{call.name}' has the unknown padding {padding[:60]!r}")
    dilations = call.listed("dilations", 4) if "dilations" in call.attributes else [1] * 4
    return x, Window(call.listed("strides", 4)[1:3], padding == "SAME", dilations[1:3])


def _convolution(net: Network, call: Call) -> Tensor:
    x, window = _window(net, call)
    return net.convolution(x, net.kernel(call.input(1)).transpose(3, 2, 0, 1), None, window)


def _depthwise(net: Network, call: Call) -> Tensor:
    (x, window), kernel = _window(net, call), net.kernel(call.input(1))
    return net.convolution(x, kernel.reshape(*kernel.shape[:2], 1, -1).transpose(3, 2, 0, 1), None, window)


def _pool(operator: str) -> Operator:
    def convert(net: Network, call: Call) -> Tensor:
        size = call.listed("ksize", 4)
        if call.required("padding") == "EXPLICIT" or size[3] != 1:
            raise InputError(
                f"'{net.graph.scope}' has explicit padding or pools channels, which is not supported"
            )
        x, window = _window(net, call)
        return net.pool(operator, x, size[1:3], window)

    return convert


def _batch_norm(net: Network, call: Call) -> Tensor:
    if call.attributes.get("is_training", True):
        raise InputError(f"'{net.graph.scope}' is in training mode; export the graph for inference")
    gamma, beta, mean, variance = map(net.value, call.settings(4))
    if {part.shape for part in (gamma, beta, mean, variance)} != {net.shape(call.x)[-1:]}:
        raise InputError(f"'{net.graph.scope}' needs a scale, offset, mean and variance for each channel")
    gain = gamma / np.sqrt(variance + np.float32(call.attributes.get("epsilon", 1e-4)))
    if not np.isfinite(gain).all():
        raise InputError(f"'{net.graph.scope}' has NaN, infinity or a negative variance")
    return net.affine(call.x, gain, beta - mean * gain)


def _fake_quantise(net: Network, call: Call) -> Tensor:
    """Weights are rounded as they would be in TFLite. Activations are only kept in range, as there."""
    a = call.attributes
    low, high = map(net.value, call.settings(2)) if call.inputs[1:] else (a.get("min", -6), a.get("max", 6))
    if not 2 <= (bits := a.get("num_bits", 8)) <= 16:
        raise InputError(f"'{net.graph.scope}' has num_bits={bits}, which must be from 2 to 16")
    if not {np.shape(low), np.shape(high)} <= {(), (1,), net.shape(call.x)[-1:]}:
        raise InputError(f"'{net.graph.scope}' needs one range, or one for each channel")
    first, last = int(a.get("narrow_range", False)), 2**bits - 1
    scale = np.maximum(np.subtract(high, low, dtype=np.float32) / np.float32(last - first), np.float32(1e-30))
    zero = np.clip(np.floor(first - low / scale + np.float32(0.5)), first, last)
    low, high = (first - zero) * scale, (last - zero) * scale
    if not net.is_constant(call.x):
        if low.size > 1:
            raise InputError(f"'{net.graph.scope}' quantises activations by channel, which is not supported")
        return net.clamp(call.x, low.item(), high.item())
    steps = np.floor((np.clip(net.value(call.x), low, high) - low) * (1 / scale) + np.float32(0.5))
    return net.constant((steps * scale + low).astype(np.float32))


def _cast(net: Network, call: Call) -> Tensor:
    if (kind := call.required("DstT")) not in TYPES:
        raise InputError(f"'{call.name}' casts to the type {kind}, which is not supported")
    return net.cast(call.x, np.dtype(TYPES[kind]))


def _resize(mode: Literal["nearest", "linear"]) -> Operator:
    def convert(net: Network, call: Call) -> Tensor:
        corners, centres = (
            call.attributes.get(key, False) for key in ("align_corners", "half_pixel_centers")
        )
        return net.resize(call.x, net.integers(call.input(1)), mode, corners, centres)

    return convert


def _reduction(operator: str) -> Operator:
    return lambda net, call: net.reduce(
        operator, call.x, net.integers(call.input(1)), call.attributes.get("keep_dims", False)
    )


def _strided_slice(net: Network, call: Call) -> Tensor:
    kinds = ("begin", "end", "ellipsis", "new_axis", "shrink_axis")
    return net.strided_slice(
        call.x, call.settings(3), [call.attributes.get(f"{kind}_mask", 0) for kind in kinds]
    )


OPERATORS: dict[str, Operator] = {
    "Const": lambda net, call: net.constant(call.required("value")(net.graph.require_room)),
    **dict.fromkeys(("Identity", "IdentityN", "StopGradient"), lambda net, call: call.inputs),
    "Cast": _cast,
    "Conv2D": _convolution,
    "DepthwiseConv2dNative": _depthwise,
    **dict.fromkeys(("FusedBatchNorm", "FusedBatchNormV2", "FusedBatchNormV3"), _batch_norm),
    **{f"FakeQuantWithMinMax{kind}": _fake_quantise for kind in ("Args", "Vars", "VarsPerChannel")},
    "MaxPool": _pool("MaxPool"),
    "AvgPool": _pool("AveragePool"),
    "ResizeNearestNeighbor": _resize("nearest"),
    "ResizeBilinear": _resize("linear"),
    **dict.fromkeys(("Add", "AddV2", "AddN", "BiasAdd"), binary("Add")),
    "Sub": binary("Sub"),
    "Mul": binary("Mul"),
    "RealDiv": binary("Div"),
    "Maximum": binary("Max"),
    "Minimum": binary("Min"),
    "Mean": _reduction("ReduceMean"),
    "Sum": _reduction("ReduceSum"),
    "Sqrt": lambda net, call: net.unary("Sqrt", call.x),
    "Rsqrt": lambda net, call: net.unary("Reciprocal", net.unary("Sqrt", call.x)),
    "Sigmoid": lambda net, call: net.unary("Sigmoid", call.x, (0, 1)),
    "Tanh": lambda net, call: net.unary("Tanh", call.x, (-1, 1)),
    "Relu": lambda net, call: net.clamp(call.x, 0, math.inf),
    "Relu6": lambda net, call: net.clamp(call.x, 0, 6),
    "LeakyRelu": lambda net, call: net.unary("LeakyRelu", call.x, alpha=call.attributes.get("alpha", 0.2)),
    "Softmax": lambda net, call: net.softmax(call.x),
    "Reshape": lambda net, call: net.reshape(call.x, net.integers(call.input(1))),
    "Squeeze": lambda net, call: net.squeeze(call.x, call.attributes.get("squeeze_dims", [])),
    "ExpandDims": lambda net, call: net.expand_dims(call.x, net.integer(call.input(1))),
    "BroadcastTo": lambda net, call: net.broadcast(call.x, net.integers(call.input(1))),
    "Transpose": lambda net, call: net.transpose(call.x, net.integers(call.input(1))),
    "ConcatV2": lambda net, call: net.concat(call.inputs[:-1], net.integer(call.input(-1))),
    "Pack": lambda net, call: net.pack(call.inputs, call.attributes.get("axis", 0)),
    "Split": lambda net, call: net.split(call.input(1), net.integer(call.x), call.required("num_split")),
    "Pad": lambda net, call: net.pad(call.x, net.value(call.input(1))),
    "Shape": lambda net, call: net.constant(np.array(net.shape(call.x), np.int32)),
    "Fill": lambda net, call: net.fill(net.integers(call.x), call.input(1)),
    "Slice": lambda net, call: net.slice(call.x, net.integers(call.input(1)), net.integers(call.input(2))),
    "StridedSlice": _strided_slice,
}
