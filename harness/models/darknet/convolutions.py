"""The layers with kernels or batch normalisation."""

import math

import numpy as np

from harness.graph.builder import Tensor
from harness.models.darknet.activations import activate
from harness.models.darknet.cfg import Section
from harness.models.darknet.network import Network
from harness.models.darknet.spatial import read_strides, windowed
from harness.support.arrays import Floats

_EPSILON = {"darknet": 1e-5, "yolor": 1e-4, "yolov5": 1e-3}
_YOLOR_ACTIVATIONS = ("linear", "leaky", "logistic", "mish", "silu", "swish")


def convolutional(net: Network, section: Section) -> Tensor:
    section.refuse("antialiasing", "binary", "bin_output", "xnor", "coordconv")
    section.refuse("sway", "rotate", "stretch", "stretch_sway")
    if net.dialect == "yolor":  # It ignores these, so the cfg cannot mean what it says.
        section.refuse("padding")
        section.choice("dilation", "1", ["1"])
        section.choice("activation", "", _YOLOR_ACTIVATIONS)
    x = net.previous(section)
    filters, groups = (section.integer(key, 1, minimum=1) for key in ("filters", "groups"))
    size = section.window("size", 1)
    if x.shape[0] % groups or filters % groups:
        raise section.error(
            f"groups={groups} must divide {x.shape[0]} channels and {filters} filters", "groups"
        )
    padding = _padding(net, section, size)
    dilation = section.window("dilation", 1) if size > 1 else 1
    if dilation > 1 and 2 * padding != size - 1:
        raise section.error("dilation needs an odd size and pad=1", "dilation")
    strides = read_strides(section)
    shape = windowed(section, (filters, *x.shape[1:]), size, strides, 2 * padding)
    dimensions = filters, x.shape[0] // groups, size, size
    kernel, bias = (_shared_filters if "share_index" in section.values else _filters)(
        net, section, dimensions
    )
    net.filters[len(net.outputs)] = (*dimensions, _normalises(section)), kernel, bias
    net.multiply_adds = math.prod((*dimensions, *shape[1:]))
    y = net.graph.add(
        "Conv",
        x,
        net.graph.constant(kernel),
        net.graph.constant(bias),
        shape=shape,
        kernel_shape=[size, size],
        strides=strides,
        pads=[padding * dilation] * 4,
        dilations=[dilation] * 2,
        group=groups,
    )
    return activate(net.graph, section, y, default="logistic")


def deconvolutional(net: Network, section: Section) -> Tensor:
    section.refuse("flipped", "share_index", "stride_x", "stride_y", "output_padding")
    for key in ("groups", "dilation"):
        section.choice(key, "1", ["1"])
    x = net.previous(section)
    filters = section.integer("filters", 1, minimum=1)
    size, stride = section.window("size", 1), section.window("stride", 1)
    padding = _padding(net, section, size)
    height, width = ((side - 1) * stride + size - 2 * padding for side in x.shape[1:])
    if min(height, width) < 1:
        raise section.error(f"a padding of {padding} leaves no output", "padding")
    kernel, bias = _filters(net, section, (x.shape[0], filters, size, size), filter_axis=1)
    net.multiply_adds = math.prod(x.shape) * filters * size * size
    y = net.graph.add(
        "ConvTranspose",
        x,
        net.graph.constant(kernel),
        net.graph.constant(bias),
        shape=(filters, height, width),
        kernel_shape=[size, size],
        strides=[stride] * 2,
        pads=[padding] * 4,
    )
    return activate(net.graph, section, y, default="logistic")


def batchnorm(net: Network, section: Section) -> Tensor:
    x, graph = net.previous(section), net.graph
    if section.integer("filters", x.shape[0]) != x.shape[0]:
        raise section.error(f"filters must be {x.shape[0]}, the channels of its input", "filters")
    gain, shift = _normalisation(net, section, x.shape[0])
    net.weights.require_finite(section.line, gain, shift)
    y = graph.add("Add", graph.add("Mul", x, graph.by_channel(gain)), graph.by_channel(shift))
    return activate(graph, section, y)


def _padding(net: Network, section: Section, size: int) -> int:
    if not section.integer("pad", 0):
        return section.window("padding", 0, minimum=0)
    return (size - 1) // 2 if net.dialect == "yolov5" else size // 2


def _normalises(section: Section) -> bool:
    return bool(section.integer("batch_normalize", 0) or section.integer("cbn", 0))


@np.errstate(all="ignore")
def _filters(
    net: Network, section: Section, dimensions: tuple[int, int, int, int], filter_axis: int = 0
) -> tuple[Floats, Floats]:
    """Read a kernel and its bias, and fold the batch normalisation into them."""
    weights, count, normalises = net.weights, dimensions[filter_axis], _normalises(section)

    def read_kernel() -> Floats:
        spread = (math.prod(dimensions) / count) ** -0.5
        if section.integer("flipped", 0):
            return weights.take(*dimensions[1:], count, spread=spread).transpose(3, 0, 1, 2)
        return weights.take(*dimensions, spread=spread)

    def read_bias() -> Floats:
        present = section.integer("bias", int(not normalises))
        return weights.take(count, spread=0.1) if present else np.zeros(1, np.float32)

    def read_normalisation() -> tuple[Floats, Floats]:
        if normalises:
            return _normalisation(net, section, count)
        return np.ones(1, np.float32), np.zeros(1, np.float32)

    if weights.is_text:
        kernel, bias, (gain, shift) = read_kernel(), read_bias(), read_normalisation()
    else:
        (gain, shift), bias, kernel = read_normalisation(), read_bias(), read_kernel()
    kernel = kernel * gain.reshape(-1, *[1] * (3 - filter_axis))
    bias = np.broadcast_to(bias * gain + shift, kernel.shape[filter_axis])
    weights.require_finite(section.line, kernel, bias)
    return kernel, bias


def _shared_filters(
    net: Network, section: Section, dimensions: tuple[int, int, int, int]
) -> tuple[Floats, Floats]:
    index = net.index(section, "share_index", section.integer("share_index", minimum=-(2**31)))
    if index not in net.filters or net.filters[index][0] != (*dimensions, _normalises(section)):
        raise section.error(f"shares with layer {index}, which is not a convolution like it", "share_index")
    net.unstored += math.prod(dimensions) + dimensions[0]
    return net.filters[index][1:]


@np.errstate(all="ignore")
def _normalisation(net: Network, section: Section, count: int) -> tuple[Floats, Floats]:
    """Read a batch normalisation, and return the gain and the shift that it comes to."""
    take = net.weights.take
    if net.weights.is_text:
        gamma, beta = take(count), take(count)
    else:
        beta, gamma = take(count, spread=0.1), take(count, mean=1)
    mean, variance = take(count), take(count, mean=1)
    gain = gamma / np.sqrt(variance + np.float32(section.number("eps", _EPSILON[net.dialect])))
    return gain, beta - mean * gain
