"""Times by layer, under the names that the layers have in the source model."""

import re
from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from harness.graph.names import MERGED, layer_of

PROFILED_RUNS = 20
KernelTimes = Mapping[str, Sequence[float]]
"""Milliseconds in each run, by the backend's name for a layer, which may have fused several nodes."""
_NODE_END = re.compile(r"/[A-Za-z]+\d+")


@dataclass(frozen=True)
class LayerTime:
    layers: list[str]
    """The source model's, in its order. None are known for some of the backend's own."""
    kind: Literal["compute", "reformat", "plugin"]
    kernel: str
    ms: float


def layer_times(
    kernels: KernelTimes,
    nodes: Iterable[str],
    inspected: Iterable[Mapping[str, object]] = (),
    plugins: Container[str] = (),
) -> list[LayerTime]:
    """`nodes` are the graph's, in order. From TensorRT 10 on, only its inspector says what a layer fused.

    `plugins` are the names of those inside the engine.
    """
    fused = {layer["Name"]: layer.get("Metadata", "") for layer in inspected}
    by_end: dict[str, list[tuple[int, str]]] = {}
    for index, node in enumerate(part for name in nodes for part in name.split(MERGED)):
        if not node.endswith("/int8"):  # A QuantizeLinear, named after its tensor.
            by_end.setdefault(node.removeprefix(layer_of(node)), []).append((index, node))
    times = []
    for kernel, values in kernels.items():
        text = f"{kernel} {fused.get(kernel, '')}"
        found = sorted(
            (index, node)
            for end in _NODE_END.finditer(text)
            for index, node in by_end.get(end[0], ())
            if text.endswith(node, 0, end.end())
        )
        layers = list(dict.fromkeys(layer_of(node) for _, node in found))
        copies = re.search(
            r"^Reformatting CopyNode|^Reorder(In|Out)put|(_copy_output| copy|/Cast|/int8)$", kernel
        )
        kind: Literal["compute", "reformat", "plugin"] = "reformat" if copies else "compute"
        times.append(LayerTime(layers, "plugin" if kernel in plugins else kind, kernel, median(values)))
    return times
