"""The layers that pool, enlarge or rearrange a feature map."""

import numpy as np

from harness.graph.builder import Shape, Tensor
from harness.models.darknet.cfg import Section
from harness.models.darknet.network import Network


def read_strides(section: Section) -> list[int]:
    stride = section.window("stride", 1)
    return [section.window(key, stride) for key in ("stride_y", "stride_x")]


def windowed(section: Section, shape: Shape, size: int, strides: list[int], padding: int) -> Shape:
    """Return the shape that a sliding window leaves. `padding` is the total over both sides."""
    channels, height, width = shape
    if min(height, width) + padding < size:
        raise section.error(f"size={size} is larger than its {width}x{height} input", "size")
    return channels, (height + padding - size) // strides[0] + 1, (width + padding - size) // strides[1] + 1


def maxpool(net: Network, section: Section) -> Tensor:
    section.refuse("antialiasing", "maxpool_zero_nonmax")
    if not section.integer("maxpool_depth", 0):
        return _pool(net, section, "MaxPool")
    x, kept = net.previous(section), section.integer("out_channels", 1, minimum=1)
    channels, height, width = x.shape
    if channels % kept:
        raise section.error(f"out_channels={kept} must divide its {channels} channels", "out_channels")
    split = net.graph.reshape(x, (channels // kept, kept, height, width), x, (2, 3))
    return net.graph.add("ReduceMax", split, shape=(kept, height, width), axes=[1], keepdims=0)


def local_avgpool(net: Network, section: Section) -> Tensor:
    return _pool(net, section, "AveragePool", count_include_pad=int(net.dialect != "darknet"))


def _pool(net: Network, section: Section, operator: str, **attributes: int) -> Tensor:
    x, strides = net.previous(section), read_strides(section)
    size = section.window("size", section.integer("stride", 1))
    padding = section.window("padding", size - 1, minimum=0)
    if net.dialect != "darknet":
        section.refuse("padding")
        padding = (size - 1) // 2 * 2  # PyTorch pads both sides alike.
        if (size, *strides) == (2, 1, 1):
            grown = x.shape[0], x.shape[1] + 1, x.shape[2] + 1
            x = net.graph.add("Pad", x, net.graph.constant([0] * 6 + [1, 1], np.int64), shape=grown)
    shape = windowed(section, x.shape, size, strides, padding)
    before = padding // 2
    after = [max(0, (shape[i] - 1) * strides[i - 1] + size - x.shape[i] - before) for i in (1, 2)]
    after = [padding - before] * 2 if net.graph.any_size else after
    if max(before, *after) >= size:
        raise section.error(f"padding={padding} leaves windows with no input", "padding")
    window = {"kernel_shape": [size, size], "strides": strides, "pads": [before, before, *after]}
    return net.graph.add(operator, x, shape=shape, **window, **attributes)


def avgpool(net: Network, section: Section) -> Tensor:
    x = net.previous(section)
    return net.graph.add("GlobalAveragePool", x, shape=(x.shape[0], 1, 1))


def upsample(net: Network, section: Section) -> Tensor:
    x, graph = net.previous(section), net.graph
    stride, scale = section.window("stride", 2, minimum=-(2**31)), section.number("scale", 1)
    if stride == 0:
        raise section.error("stride must not be 0", "stride")
    if stride < 0:  # The sum of each block.
        _, *size = _folded_shape(section, x, -stride)
        block, scale = [-stride] * 2, scale * stride**2
        y = graph.add(
            "AveragePool", x, shape=(x.shape[0], size[0], size[1]), kernel_shape=block, strides=block
        )
    else:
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
    return y if scale == 1 else graph.add("Mul", y, graph.by_channel([scale]))


def reorg(net: Network, section: Section) -> Tensor:
    """YOLOv2's layer, which reinterprets memory and is not a true space-to-depth."""
    if net.dialect != "darknet":
        return focus(net, section)
    section.refuse("reverse", "flatten", "extra")
    x, stride = net.previous(section), section.integer("stride", 1, minimum=1)
    shape, (channels, height, width) = _folded_shape(section, x, stride), x.shape
    if channels % stride**2:
        raise section.error(f"the square of stride={stride} must divide its {channels} channels", "stride")
    split = net.graph.reshape(x, (channels // stride**2, height, stride, width, stride), x, (1, 3))
    return net.graph.reshape(net.graph.add("Transpose", split, perm=[0, 3, 5, 1, 2, 4]), shape, x)


def reorg3d(net: Network, section: Section) -> Tensor:
    section.refuse("reverse")
    if net.dialect == "yolor":
        raise section.error(
            "does nothing in YOLOR, so this cfg is not in its dialect; use `dialect: darknet`"
        )
    x, stride = net.previous(section), section.integer("stride", 1, minimum=1)
    return net.graph.add("SpaceToDepth", x, shape=_folded_shape(section, x, stride), blocksize=stride)


def focus(net: Network, section: Section) -> Tensor:
    """YOLOv5's slicing: a space-to-depth whose blocks are read down each column first."""
    section.choice("stride", "2", ["2"])
    x = net.previous(section)
    shape = _folded_shape(section, x, 2)
    split = net.graph.reshape(x, (x.shape[0], shape[1], 2, shape[2], 2), x, (1, 3))
    return net.graph.reshape(net.graph.add("Transpose", split, perm=[0, 5, 3, 1, 2, 4]), shape, x)


def _folded_shape(section: Section, x: Tensor, stride: int) -> Shape:
    channels, height, width = x.shape
    if height % stride or width % stride:
        raise section.error(f"stride={stride} must divide its {width}x{height} input", "stride")
    return channels * stride**2, height // stride, width // stride
