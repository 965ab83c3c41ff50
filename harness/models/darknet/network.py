"""The state that layer functions share while a cfg is converted."""

from dataclasses import dataclass, field

from harness.detect.head import YoloGrid
from harness.models.darknet.cfg import Section
from harness.models.darknet.weights import Weights
from harness.models.graph import Graph, Tensor


@dataclass
class Network:
    graph: Graph
    weights: Weights
    outputs: list[Tensor | None] = field(default_factory=list)
    """One for each section so far. A head has None."""
    heads: list[tuple[Section, YoloGrid]] = field(default_factory=list)

    def previous(self, section: Section) -> Tensor:
        return self._output(section, "", -1) if self.outputs else self.graph.input

    def sources(self, section: Section, key: str) -> list[Tensor]:
        """Return the outputs that a key lists, by index or, if negative, by distance."""
        return [self._output(section, key, reference) for reference in section.integers(key)]

    def _output(self, section: Section, key: str, reference: int) -> Tensor:
        count = len(self.outputs)
        if not -count <= reference < count:
            raise section.error(f"is layer {count}, so {key}={reference} is not an earlier layer", key)
        output = self.outputs[reference]
        if output is None:
            raise section.error("reads the output of a head, which is not supported", key)
        return output
