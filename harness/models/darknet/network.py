"""The state that layer functions share while a cfg is converted."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

from harness.graph.builder import GraphBuilder, Tensor
from harness.models.darknet.cfg import Section
from harness.models.darknet.weights import Weights
from harness.models.model import Dialect, Layer
from harness.support.arrays import Floats
from harness.support.limits import MAX_CHANNELS, MAX_ELEMENTS, MAX_LINKS, MAX_NODES, MAX_WEIGHTS
from harness.tasks.boxes.head import YoloGrid


@dataclass
class Network:
    graph: GraphBuilder
    weights: Weights
    dialect: Dialect = "darknet"
    outputs: list[Tensor | None] = field(default_factory=list)
    """One for each section so far. A head has None."""
    heads: list[tuple[Section, YoloGrid]] = field(default_factory=list)
    layers: list[Layer] = field(default_factory=list)
    filters: dict[int, tuple[tuple[int, ...], Floats, Floats]] = field(default_factory=dict)
    """The dimensions, kernel and bias of each convolution, by layer index, for `share_index`."""
    multiply_adds: int = 0
    """Of the section in hand."""
    unstored: int = 0
    """The graph's weights so far that are not in the file, such as the copies of shared filters."""
    warnings: list[str] = field(default_factory=list)
    _links: int = 0
    _read: list[Tensor] = field(default_factory=list)

    def append(self, section: Section, convert: Callable[["Network", Section], Tensor | None]) -> None:
        name = self.graph.scope = f"{len(self.outputs)}_{section.name}"
        self._read, self.multiply_adds, taken = [], 0, self.weights.taken
        output = convert(self, section)
        self.outputs.append(output)
        inputs, shape = tuple(x.shape for x in self._read), (output or self._read[0]).shape
        self._links += len(inputs) + 1
        for subject, value, limit, unit in (
            ("brings the model to", self.weights.taken + self.unstored, MAX_WEIGHTS, "weights"),
            ("brings the graph to", self.graph.nodes, MAX_NODES, "nodes"),
            ("brings the layers to", self._links, MAX_LINKS, "inputs and outputs"),
            ("has an output of", math.prod(shape), MAX_ELEMENTS, "elements"),
            ("has an output of", shape[0], MAX_CHANNELS, "channels"),
        ):
            section.require_within(subject, value, limit, unit)
        self.layers.append(
            Layer(name, section.name, inputs, shape, self.weights.taken - taken, 2 * self.multiply_adds)
        )

    def previous(self, section: Section) -> Tensor:
        self._read.append(self._output(section, "", -1) if self.outputs else self.graph.input)
        return self._read[-1]

    def sources(self, section: Section, key: str) -> list[Tensor]:
        """Return the outputs that a key lists, by index or, if negative, by distance."""
        found = [self._output(section, key, reference) for reference in section.integers(key)]
        self._read += found
        return found

    def index(self, section: Section, key: str, reference: int) -> int:
        count = len(self.outputs)
        if not -count <= reference < count:
            raise section.error(f"is layer {count}, so {key}={reference} is not an earlier layer", key)
        return reference % count

    def _output(self, section: Section, key: str, reference: int) -> Tensor:
        output = self.outputs[self.index(section, key, reference)]
        if output is None:
            raise section.error("reads the output of a head, which is not supported", key)
        return output
