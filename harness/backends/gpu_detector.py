"""Any GPU engine as a detector: preprocessing in front, the plugin behind, and timing on CUDA events."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple, Protocol

from harness.arrays import Image
from harness.backends.base import Task
from harness.data.images import ImageFile, read_batches
from harness.detect.head import Detections
from harness.detect.postprocess import detections_from_plugin, plugin_from_head
from harness.gpu.feeder import DeviceImage, Feeder
from harness.gpu.jpeg import open_decoder
from harness.gpu.launcher import AttachedPlugin, PluginOutputs
from harness.gpu.memory import DeviceBuffer
from harness.gpu.program import Plugin
from harness.gpu.streams import Event, Graph, Stream
from harness.measure.timing import Sampler, Samples, Stage
from harness.models.model import INPUT, head_name

_QUEUE_DEPTH = 32
"""Samples enqueued before waiting, at least. The host stays ahead, so launch overhead is not timed."""


class Binding(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    pointer: int


class GpuEngine(Protocol):
    def bind(self, inputs: Sequence[Binding], outputs: Sequence[Binding]) -> None: ...

    def enqueue(self, stream: Stream) -> None: ...


def output_bindings(plugin: Plugin, outputs: PluginOutputs, batch: int) -> list[Binding]:
    pairs = zip(plugin.outputs, outputs.pointers, strict=True)
    return [Binding(name, (batch, *shape), dtype, pointer) for (name, shape, dtype), pointer in pairs]


class GpuDetector:
    def __init__(self, engine: GpuEngine, task: Task, attach: bool) -> None:
        """`attach` launches the plugin behind the engine; otherwise the engine holds it."""
        self._task, self.gpu_decoded = task, 0
        stream = self._stream = Stream()
        self._feeder = Feeder(task.preprocess, task.batch, stream)
        self._buffers: list[DeviceBuffer] = []
        inputs = [self._allocate(INPUT, task.preprocess.shape)]
        self._input = self._buffers[0]

        plugin = plugin_from_head(task.head, task.thresholds)
        self._steps: dict[Stage, Callable[[], None]] = {"network": lambda: engine.enqueue(stream)}
        if attach:
            attached = AttachedPlugin(plugin, task.batch)
            heads = [self._allocate(head_name(index), shape) for index, shape in enumerate(task.head.shapes)]
            self._steps["postprocess"] = lambda: attached.enqueue([head.pointer for head in heads], stream)
            self._outputs = attached.outputs
            engine.bind(inputs, heads)
        else:
            self._outputs = PluginOutputs(plugin, task.batch)
            engine.bind(inputs, output_bindings(plugin, self._outputs, task.batch))
        # TensorRT finishes setting up for a shape on its first run, which must not be captured.
        self._input.clear(stream)
        engine.enqueue(stream)
        stream.synchronize()
        self._graph = Graph(stream, *self._steps.values())

    def _allocate(self, name: str, shape: tuple[int, ...]) -> Binding:
        self._buffers.append(DeviceBuffer(4 * self._task.batch * math.prod(shape)))
        return Binding(name, (self._task.batch, *shape), "float32", self._buffers[-1].pointer)

    def detect_files(self, files: Sequence[ImageFile]) -> Iterator[list[Detections]]:
        decoder = open_decoder() if any(file.plain_jpeg for file in files) else None
        yield from map(
            self.detect, (decoder.read_batches if decoder else read_batches)(files, self._task.batch)
        )
        self.gpu_decoded += decoder.decoded if decoder else 0

    def detect(self, images: Sequence[Image | DeviceImage]) -> list[Detections]:
        self._feeder.feed(images, self._input.pointer)
        self._graph.launch()
        task, by_image = self._task, zip(*self._outputs.read(self._stream), strict=True)
        return [
            task.in_image(detections_from_plugin(outputs, task.head, task.thresholds), image)
            for image, outputs in zip(images, by_image, strict=False)
        ]

    def samplers(self, batches: Sequence[Sequence[Image]]) -> list[Sampler]:
        tensors = [DeviceBuffer(self._input.size) for _ in batches]
        for images, tensor in zip(batches, tensors, strict=True):
            self._feeder.feed(images, tensor.pointer)
        tensors *= math.ceil(_QUEUE_DEPTH / len(tensors))
        samplers = [self._graph_sampler(tensors, {"latency": self._graph})]
        if len(self._steps) > 1:  # No event can come between the layers of one engine.
            by_stage = {stage: Graph(self._stream, step) for stage, step in self._steps.items()}
            samplers.append(self._graph_sampler(tensors, by_stage))
        return [*samplers, self._end_to_end_sampler(batches)]

    def _graph_sampler(self, tensors: list[DeviceBuffer], graphs: dict[Stage, Graph]) -> Sampler:
        stream = self._stream
        events = [[Event() for _ in range(len(graphs) + 1)] for _ in tensors]

        def sample() -> Samples:
            self._graph.launch()  # Untimed: it keeps the GPU busy while the first sample is enqueued.
            for tensor, (start, *ends) in zip(tensors, events, strict=True):
                self._input.copy_from(tensor, stream)
                start.record(stream)
                for graph, end in zip(graphs.values(), ends, strict=True):
                    graph.launch()
                    end.record(stream)
            stream.synchronize()
            return {stage: [row[i + 1].ms_since(row[i]) for row in events] for i, stage in enumerate(graphs)}

        return sample

    def _end_to_end_sampler(self, batches: Sequence[Sequence[Image]]) -> Sampler:
        start, end = Event(), Event()

        def time(images: Sequence[Image]) -> float:
            start.record(self._stream)  # The stream is idle at both events, so the host's work counts.
            self.detect(images)
            end.record(self._stream)
            return end.ms_since(start)

        return lambda: {"end_to_end": [time(images) for images in batches]}
