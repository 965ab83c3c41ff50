"""One function for each kind of section. Another layer is another function and a line in `LAYERS`."""

from collections.abc import Callable

import numpy as np

from harness.arrays import Floats
from harness.models.darknet import heads
from harness.models.darknet.activations import activate
from harness.models.darknet.cfg import Section
from harness.models.darknet.network import Network
from harness.models.graph import Shape, Tensor

BATCH_NORM_EPSILON = 1e-5


def convolutional(net: Network, section: Section) -> Tensor:
    section.refuse("antialiasing", "binary", "bin_output", "xnor", "coordconv", "flipped", "dontloadscales")
    section.refuse("sway", "rotate", "stretch", "stretch_sway")
    if "share_index" in section.values:
        raise section.error("share_index is not supported", "share_index")
    x = net.previous(section)
    filters, size, groups = (section.integer(key, 1, minimum=1) for key in ("filters", "size", "groups"))
    if x.shape[0] % groups or filters % groups:
        raise section.error(
            f"groups={groups} must divide {x.shape[0]} channels and {filters} filters", "groups"
        )
    padding = size // 2 if section.integer("pad", 0) else section.integer("padding", 0)
    dilation = section.integer("dilation", 1, minimum=1) if size > 1 else 1
    if dilation > 1 and 2 * padding != size - 1:
        raise section.error("dilation needs an odd size and pad=1", "dilation")
    strides = _strides(section)
    shape = _windowed(section, (filters, *x.shape[1:]), size, strides, 2 * padding)
    kernel, bias = _folded_weights(net, section, filters, x.shape[0] // groups, size)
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


def _folded_weights(
    net: Network, section: Section, filters: int, depth: int, size: int
) -> tuple[Floats, Floats]:
    """Read a convolution's kernel and bias, and fold its batch normalisation into them."""
    bias, gain = net.weights.take(filters, spread=0.1), np.ones(filters, np.float32)
    with np.errstate(all="ignore"):
        if section.integer("batch_normalize", 0) or section.integer("cbn", 0):
            gamma, mean, variance = (net.weights.take(filters, mean=typical) for typical in (1, 0, 1))
            gain = gamma / np.sqrt(variance + np.float32(BATCH_NORM_EPSILON))
            bias = bias - mean * gain
        kernel = net.weights.take(filters, depth, size, size, spread=(depth * size * size) ** -0.5)
        kernel = kernel * gain[:, None, None, None]
    net.weights.require_finite(section.line, kernel, bias)
    return kernel, bias


def maxpool(net: Network, section: Section) -> Tensor:
    section.refuse("antialiasing", "maxpool_depth", "maxpool_zero_nonmax")
    return _pool(net, section, "MaxPool")


def local_avgpool(net: Network, section: Section) -> Tensor:
    return _pool(net, section, "AveragePool")


def _pool(net: Network, section: Section, operator: str) -> Tensor:
    x, strides = net.previous(section), _strides(section)
    size = section.integer("size", section.integer("stride", 1), minimum=1)
    padding = section.integer("padding", size - 1)  # The total over both sides.
    shape = _windowed(section, x.shape, size, strides, padding)
    before = padding // 2
    after = [max(0, (shape[i] - 1) * strides[i - 1] + size - x.shape[i] - before) for i in (1, 2)]
    if max(before, *after) >= size:
        raise section.error(f"padding={padding} leaves windows with no input", "padding")
    pads = [before, before, *after]
    return net.graph.add(operator, x, shape=shape, kernel_shape=[size, size], strides=strides, pads=pads)


def _strides(section: Section) -> list[int]:
    stride = section.integer("stride", 1, minimum=1)
    return [section.integer(key, stride, minimum=1) for key in ("stride_y", "stride_x")]


def _windowed(section: Section, shape: Shape, size: int, strides: list[int], padding: int) -> Shape:
    channels, height, width = shape
    if min(height, width) + padding < size:
        raise section.error(f"size={size} is larger than its {width}x{height} input", "size")
    return channels, (height + padding - size) // strides[0] + 1, (width + padding - size) // strides[1] + 1


def avgpool(net: Network, section: Section) -> Tensor:
    x = net.previous(section)
    return net.graph.add("GlobalAveragePool", x, shape=(x.shape[0], 1, 1))


def upsample(net: Network, section: Section) -> Tensor:
    x, graph = net.previous(section), net.graph
    stride, scale = section.integer("stride", 2, minimum=1), section.number("scale", 1)
    y = graph.add(
        "Resize",
        x,
        "",
        graph.constant([1, 1, stride, stride]),
        shape=(x.shape[0], x.shape[1] * stride, x.shape[2] * stride),
        mode="nearest",
        nearest_mode="floor",
        coordinate_transformation_mode="asymmetric",
    )
    return y if scale == 1 else graph.add("Mul", y, graph.constant([[[[scale]]]]))


def reorg(net: Network, section: Section) -> Tensor:
    """YOLOv2's layer, which reinterprets memory and is not a true space-to-depth."""
    section.refuse("flatten", "extra")
    x, stride, shape = _space_to_depth(net, section)
    channels, height, width = x.shape
    if channels % stride**2:
        raise section.error(f"the square of stride={stride} must divide its {channels} channels", "stride")
    graph = net.graph
    split = graph.add(
        "Reshape", x, graph.constant([0, channels // stride**2, height, stride, width, stride], np.int64)
    )
    moved = graph.add("Transpose", split, perm=[0, 3, 5, 1, 2, 4])
    return graph.add("Reshape", moved, graph.constant([0, *shape], np.int64), shape=shape)


def reorg3d(net: Network, section: Section) -> Tensor:
    x, stride, shape = _space_to_depth(net, section)
    return net.graph.add("SpaceToDepth", x, shape=shape, blocksize=stride)


def _space_to_depth(net: Network, section: Section) -> tuple[Tensor, int, Shape]:
    section.refuse("reverse")
    x, stride = net.previous(section), section.integer("stride", 1, minimum=1)
    channels, height, width = x.shape
    if height % stride or width % stride:
        raise section.error(f"stride={stride} must divide its {width}x{height} input", "stride")
    return x, stride, (channels * stride**2, height // stride, width // stride)


def route(net: Network, section: Section) -> Tensor:
    sources = net.sources(section, "layers")
    _require_same_size(section, "layers", *sources)
    groups, group = section.integer("groups", 1, minimum=1), section.integer("group_id", 0)
    if group >= groups or any(x.shape[0] % groups for x in sources):
        raise section.error(f"cannot take part {group} of {groups} equal parts of each source", "groups")
    parts = [(x, x.shape[0] // groups) for x in sources]
    return net.graph.concat(*(net.graph.channels(x, group * size, (group + 1) * size) for x, size in parts))


def shortcut(net: Network, section: Section) -> Tensor:
    section.choice("weights_type", "none", ["none"])
    for key in ("alpha", "beta"):
        if section.number(key, 1) != 1:
            raise section.error(f"{key} is not supported", key)
    graph, total = net.graph, net.previous(section)
    width = total.shape[0]
    for source in net.sources(section, "from"):
        _require_same_size(section, "from", total, source)
        shared = min(width, source.shape[0])
        added = graph.add("Add", graph.channels(total, 0, shared), graph.channels(source, 0, shared))
        total = added if shared == width else graph.concat(added, graph.channels(total, shared, width))
    return activate(graph, section, total)


def sam(net: Network, section: Section) -> Tensor:
    return _gate(net, section, lambda shape: shape)


def scale_channels(net: Network, section: Section) -> Tensor:
    spatial = section.integer("scale_wh", 0)
    return _gate(net, section, lambda shape: (1, *shape[1:]) if spatial else (shape[0], 1, 1))


def _gate(net: Network, section: Section, gate_shape: Callable[[Shape], Shape]) -> Tensor:
    """Multiply the `from` layer by the previous one."""
    gate, source = net.previous(section), net.sources(section, "from")[0]
    if gate.shape != gate_shape(source.shape):
        raise section.error(f"needs an input of shape {gate_shape(source.shape)}, not {gate.shape}", "from")
    return activate(net.graph, section, net.graph.add("Mul", source, gate))


def _require_same_size(section: Section, key: str, *tensors: Tensor) -> None:
    if len({x.shape[1:] for x in tensors}) > 1:
        sizes = " and ".join(f"{x.shape[2]}x{x.shape[1]}" for x in tensors)
        raise section.error(f"joins layers of different sizes, {sizes}; check width and height in [net]", key)


def dropout(net: Network, section: Section) -> Tensor:
    return net.previous(section)


LAYERS: dict[str, Callable[[Network, Section], Tensor | None]] = {
    "convolutional": convolutional,
    "conv": convolutional,
    "maxpool": maxpool,
    "max": maxpool,
    "local_avgpool": local_avgpool,
    "local_avg": local_avgpool,
    "avgpool": avgpool,
    "avg": avgpool,
    "upsample": upsample,
    "reorg": reorg,
    "reorg3d": reorg3d,
    "route": route,
    "shortcut": shortcut,
    "sam": sam,
    "scale_channels": scale_channels,
    "dropout": dropout,
    "yolo": heads.yolo,
    "Gaussian_yolo": heads.gaussian_yolo,
    "region": heads.region,
}
