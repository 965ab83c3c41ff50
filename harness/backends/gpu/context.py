"""One copy of a GPU engine, with its stream, its buffers and the plugin behind it."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

from harness.backends.base import Pipeline
from harness.cuda.device import describe_gpu
from harness.cuda.launcher import AttachedPlugin, PluginOutputs
from harness.cuda.memory import DeviceBuffer
from harness.cuda.nvrtc import cubin_from_program
from harness.cuda.program import Plugin
from harness.cuda.streams import CudaGraph, Stream
from harness.graph.names import INPUT, head_name
from harness.measure.layers import KernelTimes
from harness.measure.timing import Stage
from harness.support.waiting import map_in_threads

Enqueue = Callable[[], None]


class Binding(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: str
    pointer: int


class GpuEngine(Protocol):
    def bind(self, inputs: Sequence[Binding], outputs: Sequence[Binding]) -> None: ...

    def enqueue(self, stream: Stream) -> None: ...

    def profile(self, runs: Sequence[Enqueue], stream: Stream) -> KernelTimes:
        """Run once after each of `runs`, timing the layers. An engine that cannot do so returns none."""


def output_bindings(plugin: Plugin, outputs: PluginOutputs, batch: int) -> list[Binding]:
    pairs = zip(plugin.outputs, outputs.pointers, strict=True)
    return [Binding(name, (batch, *shape), dtype, pointer) for (name, shape, dtype), pointer in pairs]


class StreamContext:
    def __init__(self, engine: GpuEngine, pipeline: Pipeline, attach: bool) -> None:
        """`attach` launches the plugin behind the engine; otherwise the engine holds it."""
        self.engine, self._pipeline = engine, pipeline
        stream = self.stream = Stream()
        self._buffers: list[DeviceBuffer] = []
        inputs = [self._allocate(INPUT, pipeline.preprocess.shape)]
        self.input = self._buffers[0]

        plugin = pipeline.plugin
        self.steps: dict[Stage, Enqueue] = {"network" if attach else "engine": lambda: engine.enqueue(stream)}
        if attach:
            attached = AttachedPlugin(plugin, pipeline.batch)
            heads = [
                self._allocate(head_name(index), shape) for index, shape in enumerate(pipeline.head.shapes)
            ]
            self._heads = [head.pointer for head in heads]
            self.steps["postprocess"] = partial(attached.enqueue, self._heads, stream)
            self.outputs = attached.outputs
            engine.bind(inputs, heads)
        else:
            self.outputs = PluginOutputs(plugin, pipeline.batch)
            engine.bind(inputs, output_bindings(plugin, self.outputs, pipeline.batch))
        # An engine finishes setting up for a shape on its first run, which must not be captured.
        self.input.clear(stream)
        engine.enqueue(stream)
        stream.synchronize()
        self.launch = self.launcher(*self.steps.values())
        """Enqueues all from the input tensor to the boxes."""

    def attach(self, plugins: Sequence[Plugin]) -> tuple[list[PluginOutputs], list[Enqueue]]:
        """Return the outputs of more plugins on the same raw heads, and the steps that launch them."""
        batch, capability = self._pipeline.batch, describe_gpu().capability
        list(map_in_threads(lambda plugin: cubin_from_program(plugin.program, capability), plugins))
        workspace = DeviceBuffer(batch * max(plugin.workspace_bytes for plugin in plugins))
        attached = [AttachedPlugin(plugin, batch, workspace) for plugin in plugins]
        return [x.outputs for x in attached], [partial(x.enqueue, self._heads, self.stream) for x in attached]

    def launcher(self, *steps: Enqueue) -> Enqueue:
        if self._pipeline.load.cuda_graph:
            return CudaGraph(self.stream, *steps).launch

        def launch() -> None:
            for step in steps:
                step()

        return launch

    def _allocate(self, name: str, shape: tuple[int, ...]) -> Binding:
        self._buffers.append(DeviceBuffer(4 * self._pipeline.batch * math.prod(shape)))
        return Binding(name, (self._pipeline.batch, *shape), "float32", self._buffers[-1].pointer)
