"""The table of sections. Another layer is another function and a line in `LAYERS`."""

from collections.abc import Callable

from harness.graph.builder import Tensor
from harness.models.darknet import heads
from harness.models.darknet.activations import activate
from harness.models.darknet.cfg import Section
from harness.models.darknet.convolutions import batchnorm, convolutional, deconvolutional
from harness.models.darknet.joins import (
    control_channels,
    route,
    route_lhalf,
    sam,
    scale_channels,
    shift_channels,
    shortcut,
)
from harness.models.darknet.network import Network
from harness.models.darknet.spatial import avgpool, focus, local_avgpool, maxpool, reorg, reorg3d, upsample


def activation(net: Network, section: Section) -> Tensor:
    return activate(net.graph, section, net.previous(section))


def dropout(net: Network, section: Section) -> Tensor:
    return net.previous(section)


def implicit(net: Network, section: Section) -> Tensor:
    """A learnt constant, which later layers use."""
    shape = section.integer("filters", 128, minimum=1), section.integer("atoms", 1, minimum=1), 1
    values = net.weights.take(1, *shape, mean=float(section.name == "implicit_mul"), spread=0.02)
    net.weights.require_finite(section.line, values)
    return Tensor(net.graph.constant(values), shape, batched=False)


LAYERS: dict[str, Callable[[Network, Section], Tensor | None]] = {
    **dict.fromkeys(("convolutional", "conv"), convolutional),
    **dict.fromkeys(("deconvolutional", "deconv"), deconvolutional),
    "batchnorm": batchnorm,
    "activation": activation,
    **dict.fromkeys(("maxpool", "max"), maxpool),
    **dict.fromkeys(("local_avgpool", "local_avg"), local_avgpool),
    **dict.fromkeys(("avgpool", "avg"), avgpool),
    "upsample": upsample,
    "reorg": reorg,
    "reorg3d": reorg3d,
    **dict.fromkeys(("Focus", "focus", "reorgV5"), focus),
    "route": route,
    "route_lhalf": route_lhalf,
    "shortcut": shortcut,
    "sam": sam,
    "scale_channels": scale_channels,
    **dict.fromkeys(("implicit", "implicit_add", "implicit_mul"), implicit),
    "shift_channels": shift_channels,
    "control_channels": control_channels,
    **dict.fromkeys(("dropout", "empty", "silence"), dropout),
    "yolo": heads.yolo,
    "Gaussian_yolo": heads.gaussian_yolo,
    "region": heads.region,
}
