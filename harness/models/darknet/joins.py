"""The layers that combine the outputs of others."""

from collections.abc import Callable

import numpy as np

from harness.graph.builder import Shape, Tensor
from harness.models.darknet.activations import activate
from harness.models.darknet.cfg import Section
from harness.models.darknet.network import Network
from harness.support.arrays import Floats


def route(net: Network, section: Section) -> Tensor:
    section.refuse("axis")
    if net.dialect == "yolor":  # It ignores the keys.
        return _parts(net, section, 0, 1)
    return _parts(net, section, section.integer("group_id", 0), section.integer("groups", 1, minimum=1))


def route_lhalf(net: Network, section: Section) -> Tensor:
    return _parts(net, section, 0, 2)


def _parts(net: Network, section: Section, group: int, groups: int) -> Tensor:
    sources = net.sources(section, "layers")
    _require_same_size(section, "layers", *sources)
    if group >= groups or any(x.shape[0] % groups for x in sources):
        raise section.error(f"cannot take part {group} of {groups} equal parts of each source", "groups")
    parts = [(x, x.shape[0] // groups) for x in sources]
    return net.graph.concat(*(net.graph.channels(x, group * size, (group + 1) * size) for x, size in parts))


def shortcut(net: Network, section: Section) -> Tensor:
    if section.choice("mode", "add", ["add", "mul"]) == "mul":  # DeepStream-Yolo's.
        return _broadcast(net, section, "Mul")
    graph, terms = net.graph, [net.previous(section), *net.sources(section, "from")]
    _require_same_size(section, "from", *terms)
    width = terms[0].shape[0]
    terms = [graph.channels(x, 0, min(width, x.shape[0])) for x in terms]
    factors = _shortcut_factors(net, section, terms)
    if factors is not None:
        terms = [
            graph.add("Mul", x, graph.by_channel(row[: x.shape[0]]))
            for x, row in zip(terms, factors, strict=True)
        ]
    total, *others = terms
    for x in others:
        added = graph.add("Add", graph.channels(total, 0, x.shape[0]), x)
        total = (
            added if x.shape[0] == width else graph.concat(added, graph.channels(total, x.shape[0], width))
        )
    return total if net.dialect == "yolor" else activate(graph, section, total)


@np.errstate(all="ignore")
def _shortcut_factors(net: Network, section: Section, terms: list[Tensor]) -> Floats | None:
    """Return a row for each term, of one factor or of one for each channel."""
    count, width = len(terms), terms[0].shape[0]
    kind = section.choice("weights_type", "none", ["none", "per_feature", "per_layer", "per_channel"])
    alpha, beta = section.number("alpha", 1), section.number("beta", 1)
    if (alpha, beta) != (1, 1):  # pjreddie's, which leaves the channels that the source lacks alone.
        if count > 2 or kind != "none":
            raise section.error("alpha and beta need a single source and no weights_type", "alpha")
        scales = np.ones((2, width), np.float32)
        scales[:, : terms[1].shape[0]] = [[alpha], [beta]]
        net.unstored += scales.size
        return scales
    if kind == "none":
        return None

    columns = width if kind == "per_channel" and net.dialect != "yolor" else 1
    factors = net.weights.take(count, columns, mean=1)
    method = section.choice("weights_normalization", "none", ["none", "relu", "avg_relu", "softmax"])
    if net.dialect == "yolor":
        factors = 2 / count / (1 + np.exp(-factors))
    elif method != "none":
        factors = np.exp(factors - factors.max(axis=0)) if method == "softmax" else np.maximum(factors, 0.001)
        factors = factors / (factors.sum(axis=0) + 1e-4)
    net.weights.require_finite(section.line, factors)
    return np.broadcast_to(factors, (count, columns))


def sam(net: Network, section: Section) -> Tensor:
    return _gate(net, section, lambda shape: shape)


def scale_channels(net: Network, section: Section) -> Tensor:
    spatial = section.integer("scale_wh", 0)
    return _gate(net, section, lambda shape: (1, *shape[1:]) if spatial else (shape[0], 1, 1))


def _gate(net: Network, section: Section, gate_shape: Callable[[Shape], Shape]) -> Tensor:
    """Multiply the `from` layer by the previous one."""
    gate, source = net.previous(section), _one_source(net, section)
    if gate.shape != gate_shape(source.shape):
        raise section.error(f"needs an input of shape {gate_shape(source.shape)}, not {gate.shape}", "from")
    return activate(net.graph, section, net.graph.add("Mul", source, gate))


def shift_channels(net: Network, section: Section) -> Tensor:
    return _broadcast(net, section, "Add")


def control_channels(net: Network, section: Section) -> Tensor:
    return _broadcast(net, section, "Mul")


def _broadcast(net: Network, section: Section, operator: str) -> Tensor:
    x, source = net.previous(section), _one_source(net, section)
    channels, height, width = map(max, x.shape, source.shape)
    shape = channels, height, width
    if any(
        side not in (1, full) for item in (x, source) for side, full in zip(item.shape, shape, strict=True)
    ):
        raise section.error(f"cannot combine shapes {x.shape} and {source.shape}", "from")
    return activate(net.graph, section, net.graph.add(operator, x, source, shape=shape))


def _one_source(net: Network, section: Section) -> Tensor:
    source, *others = net.sources(section, "from")
    if others:
        raise section.error("takes only one layer in `from`", "from")
    return source


def _require_same_size(section: Section, key: str, *tensors: Tensor) -> None:
    if len({x.shape[1:] for x in tensors}) > 1:
        sizes = " and ".join(dict.fromkeys(f"{x.shape[2]}x{x.shape[1]}" for x in tensors))
        raise section.error(f"joins layers of different sizes, {sizes}; check the input's size", key)
