"""A rough model of an engine's time, by which the search weighs keeping one layer or another in FP16.

A layer takes as long as its arithmetic or its memory traffic, whichever is more, and half that in INT8. A
tensor that is wanted in both types is converted once, and so are the outputs if only some come from INT8
layers, since a plugin reads one type. The unit is the time of the whole network in FP16.
"""

import math
from collections.abc import Iterator, Set

from harness.passes.int8.qdq import PASSING, QdqPlacement
from harness.passes.int8.shares import share_of

_MULTIPLY_ADDS_PER_BYTE = 100
"""In FP16. By their data sheets, GPUs with tensor cores lie within a factor of two of this."""
_FP16_BYTES, _REFORMAT_BYTES = 2, 3
_LAUNCH_BYTES = 1_000_000
"""A reformat also parts a layer from its activation. At batch 16, launching those takes as long as this."""


class Costs:
    def __init__(self, placement: QdqPlacement) -> None:
        self._placement, indexed = placement, placement.indexed
        self._layers: dict[str, float] = {}
        readers: dict[str, set[str]] = {}
        for node in (x for x in indexed.nodes if x.name in placement.layers):
            moved = _FP16_BYTES * sum(map(self._size, (*indexed.computed(node), node.output[0])))
            self._layers[node.name] = max(indexed.multiply_adds.get(node.name, 0), self._time_for(moved))
            for source in (x for name in placement.layers[node.name] for x in self._sources(name)):
                readers.setdefault(source, set()).add(node.name)
        self._reformats = [
            (self._converting(name), {*users, *filter(None, [placement.writer(name)])})
            for name, users in readers.items()
        ]
        """What converting each tensor takes, and the layers that write or read it."""
        feeding = {placement.writer(source) for source in readers}
        self._outputs = {
            x.name: self._converting(x.output[0])
            for x in indexed.nodes
            if x.name in placement.layers and x.name not in feeding
        }

    def time(self, int8: Set[str]) -> float:
        layers = sum(time / 2 if name in int8 else time for name, time in self._layers.items())
        reformats = sum(time for time, users in self._reformats if 0 < len(users & int8) < len(users))
        if not int8.isdisjoint(self._outputs):
            reformats += sum(time for name, time in self._outputs.items() if name not in int8)
        return (layers + reformats) / max(sum(self._layers.values()), 1)

    def price(self, int8: Set[str]) -> float:
        """The model is rough, so the arithmetic that is left in FP16 also counts on its own."""
        return self.time(int8) + (1 - share_of(self._placement.indexed, int8)) / 2

    def _converting(self, name: str) -> int:
        return self._time_for(_LAUNCH_BYTES + _REFORMAT_BYTES * self._size(name))

    def _sources(self, name: str) -> Iterator[str]:
        """Yield the tensors whose values are passed on to this one."""
        node = self._placement.indexed.producer.get(name)
        if node is None or node.op_type not in PASSING:
            yield name
        else:
            yield from (x for source in self._placement.indexed.computed(node) for x in self._sources(source))

    def _size(self, name: str) -> int:
        return math.prod(self._placement.indexed.shape(name) or (0,))

    @staticmethod
    def _time_for(moved_bytes: int) -> int:
        return moved_bytes * _MULTIPLY_ADDS_PER_BYTE
