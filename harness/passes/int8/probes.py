"""Statistics of a graph's tensors over a stream of images. Memory does not grow with their number."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from harness.graph.index import GraphIndex
from harness.graph.names import INPUT
from harness.graph.sessions import Session
from harness.support.arrays import Floats

BINS = 2048
Batches = Iterable[Floats]


class Channels(NamedTuple):
    peak: Floats
    """The largest magnitude."""
    mean: Floats
    square: Floats
    """The mean square."""

    def divided(self, factors: Floats) -> "Channels":
        return Channels(self.peak / factors, self.mean / factors, self.square / factors**2)


class _Probe:
    """Adds nodes to a graph, so that only their small results leave the runtime."""

    def __init__(self, indexed: GraphIndex) -> None:
        self._indexed, self._nodes, self._constants = indexed, list(indexed.nodes), dict[str, NDArray[Any]]()

    def add(self, operator: str, name: str, constant: NDArray[Any] | None = None, **attributes: Any) -> str:
        output = f"probe{len(self._nodes)}"
        if constant is not None:
            self._constants[f"{output}/constant"] = constant
        inputs = [name] if constant is None else [name, f"{output}/constant"]
        self._nodes.append(helper.make_node(operator, inputs, [output], **attributes))
        return output

    def run(self, outputs: Sequence[str], batches: Batches) -> Iterator[list[NDArray[Any]]]:
        model = self._indexed.rebuilt(self._nodes, self._constants)
        model.graph.ClearField("output")
        model.graph.output.extend(onnx.ValueInfoProto(name=name) for name in outputs)
        session = Session(model.SerializeToString())
        return (session.run({INPUT: batch}) for batch in batches)


def _each(
    indexed: GraphIndex, names: Sequence[str], batches: Batches, add: Callable[[_Probe, str], str]
) -> Iterator[Any]:
    probe = _Probe(indexed)
    return probe.run([add(probe, name) for name in names], batches) if names else iter(())


def peaks(indexed: GraphIndex, batches: Batches) -> dict[str, float]:
    """Return the largest magnitude of each computed float tensor."""
    names = [name for name in indexed.producer if name in indexed.floats]
    found = np.zeros(len(names))
    for values in _each(
        indexed, names, batches, lambda p, x: p.add("ReduceMax", p.add("Abs", x), keepdims=0)
    ):
        found = np.fmax(found, values)
    return dict(zip(names, found.tolist(), strict=True))


def channel_statistics(indexed: GraphIndex, names: Sequence[str], batches: Batches) -> dict[str, Channels]:
    """The tensors are feature maps."""
    probe, outputs = _Probe(indexed), []
    for name in names:
        size = probe.add("Abs", name)
        outputs += [probe.add("GlobalMaxPool", size), probe.add("GlobalAveragePool", name)]
        outputs.append(probe.add("GlobalAveragePool", probe.add("Pow", size, np.array(2, np.float32))))
    totals: list[Any] = [0] * len(outputs)
    count = 0
    for values in probe.run(outputs, batches):
        count += 1
        for index, value in enumerate(values):
            by_channel = value[:, :, 0, 0]
            totals[index] = (
                totals[index] + by_channel.mean(0)
                if index % 3
                else np.maximum(totals[index], by_channel.max(0))
            )
    return {
        name: Channels(totals[3 * index], totals[3 * index + 1] / count, totals[3 * index + 2] / count)
        for index, name in enumerate(names)
    }


def histograms(
    indexed: GraphIndex, tops: Mapping[str, float], batches: Batches
) -> dict[str, NDArray[np.int64]]:
    """Count each tensor's magnitudes in `BINS` equal bins from 0 to its top."""

    def bins(probe: _Probe, name: str) -> str:
        scaled = probe.add("Mul", probe.add("Abs", name), np.array(BINS / tops[name], np.float32))
        return probe.add(
            "Cast", probe.add("Min", scaled, np.array(BINS - 1, np.float32)), to=TensorProto.UINT16
        )

    counts = np.zeros((len(tops), BINS), np.int64)
    for values in _each(indexed, list(tops), batches, bins):
        for row, value in zip(counts, values, strict=True):
            row += np.bincount(value.ravel(), minlength=BINS)[:BINS]
    return dict(zip(tops, counts, strict=True))
