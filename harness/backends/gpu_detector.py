"""Any GPU engine as a detector: preprocessing in front, the plugin behind, and timing on CUDA events."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

from harness.arrays import Image
from harness.backends.base import Task
from harness.detect.head import Detections
from harness.detect.kernels import yolo_plugin
from harness.gpu.feeder import Feeder
from harness.gpu.launcher import AttachedPlugin
from harness.gpu.memory import DeviceBuffer
from harness.gpu.streams import Event, Graph, Stream
from harness.measure.timing import Sampler, Samples, Stage

_QUEUE_DEPTH = 32
"""Samples enqueued before waiting, at least. The host stays ahead, so launch overhead is not timed."""


class GpuEngine(Protocol):
    def bind(self, shapes: Sequence[tuple[int, ...]], pointers: Sequence[int]) -> None:
        """Set the shape and address of the input, and then of each output."""

    def enqueue(self, stream: Stream) -> None: ...


class GpuDetector:
    def __init__(self, engine: GpuEngine, task: Task) -> None:
        self._task = task
        stream = self._stream = Stream()
        self._feeder = Feeder(task.preprocess, task.batch, stream)
        self._plugin = AttachedPlugin(yolo_plugin(task.head, task.thresholds), task.batch)
        shapes = [(task.batch, *shape) for shape in (task.preprocess.shape, *task.head.shapes)]
        self._input, *heads = buffers = [DeviceBuffer(4 * math.prod(shape)) for shape in shapes]
        engine.bind(shapes, [buffer.pointer for buffer in buffers])

        plugin = self._plugin
        self._steps: dict[Stage, Callable[[], None]] = {
            "network": lambda: engine.enqueue(stream),
            "postprocess": lambda: plugin.enqueue([head.pointer for head in heads], stream),
        }
        # TensorRT finishes setting up for a shape on its first run, which must not be captured.
        self._input.clear(stream)
        engine.enqueue(stream)
        stream.synchronize()
        self._graph = Graph(stream, *self._steps.values())

    def detect(self, images: Sequence[Image]) -> list[Detections]:
        self._feeder.feed(images, self._input.pointer)
        self._graph.launch()
        counts, *columns = self._plugin.outputs.read(self._stream)
        return [
            self._task.in_image(Detections(*(column[slot, : counts[slot, 0]] for column in columns)), image)
            for slot, image in enumerate(images)
        ]

    def samplers(self, batches: Sequence[Sequence[Image]]) -> list[Sampler]:
        tensors = [DeviceBuffer(self._input.size) for _ in batches]
        for images, tensor in zip(batches, tensors, strict=True):
            self._feeder.feed(images, tensor.pointer)
        tensors *= math.ceil(_QUEUE_DEPTH / len(tensors))
        by_stage = {stage: Graph(self._stream, step) for stage, step in self._steps.items()}
        return [
            self._graph_sampler(tensors, {"latency": self._graph}),
            self._graph_sampler(tensors, by_stage),
            self._end_to_end_sampler(batches),
        ]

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
