"""One copy of a GPU engine, with its stream, its buffers and the plugin behind it."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple, Protocol

import numpy as np

from harness.backends.base import Pipeline
from harness.cuda.launcher import AttachedPlugin, PluginOutputs, load_program
from harness.cuda.memory import DeviceBuffer, upload
from harness.cuda.program import Plugin, tensor_bytes
from harness.cuda.streams import CudaGraph, Stream, lasting_stream
from harness.graph.names import INPUT, head_name
from harness.measure.layers import KernelTimes
from harness.measure.timing import Stage
from harness.support.arrays import Shaped
from harness.tasks.stem import Stem, stem_plugin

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
    pairs = zip(plugin.all_outputs, outputs.pointers, strict=True)
    return [Binding(name, (batch, *shape), dtype, pointer) for (name, shape, dtype), pointer in pairs]


class StreamContext:
    def __init__(
        self, engine: GpuEngine, pipeline: Pipeline, attach: bool, stem: Stem | None = None, copy: int = 0
    ) -> None:
        """`attach` launches the `stem` in front of the engine, and the plugin behind. Else it holds them."""
        self.engine, self._pipeline, self._attach, self._stem = engine, pipeline, attach, stem
        self.stream = lasting_stream(copy)
        self._buffers: list[DeviceBuffer] = []
        self.in_front: dict[str, Enqueue] = {}
        """The network's layers that run before the engine, by name."""
        self.steps: dict[Stage, Enqueue] = {}
        self._further = [x for plugin in pipeline.plugin.chain for x in plugin.further]
        self.mappings = [
            upload(np.ones((pipeline.batch, *x.shape), x.dtype), self.stream) for x in self._further
        ]
        """From the network's pixels to each image's, if a plugin needs that."""
        self._connect()
        # An engine finishes setting up for a shape on its first run, which must not be captured.
        self.input.clear(self.stream)
        next(iter(self.steps.values()))()
        self.stream.synchronize()
        self.launch = self.launcher(*self.steps.values())
        """Enqueues all from the input tensor to the final detections."""

    def _connect(self) -> None:
        """Allocate and bind the buffers, and list the steps, the network's first."""
        engine, pipeline, stream = self.engine, self._pipeline, self.stream
        attach, stem = self._attach, self._stem
        inputs = [self._allocate(INPUT, pipeline.preprocess.shape, "float32")]
        self.input: DeviceBuffer = self._buffers[0]
        if stem and attach:
            inputs = [self._allocate(stem.output, stem.output_shape, stem.output_type)]
            kernels, pointers = (
                load_program(stem_plugin(stem).program),
                [self.input.pointer, inputs[0].pointer, 0],
            )
            self.in_front[stem.layer] = partial(kernels.enqueue, pointers, pipeline.batch, stream)

        network = in_turn(*self.in_front.values(), partial(engine.enqueue, stream))
        plugin = pipeline.plugin
        self.steps["network" if attach else "engine"] = network
        if attach:
            attached, types = AttachedPlugin(plugin, pipeline.batch), plugin.inputs
            heads = [self._allocate(head_name(n), x, types[n]) for n, x in enumerate(pipeline.head.shapes)]
            self._heads = [head.pointer for head in heads]
            self._add_steps(attached)
            engine.bind(inputs, heads)
        else:
            self.outputs = PluginOutputs(plugin, pipeline.batch)
            for item, buffer in zip(self._further, self.mappings, strict=True):
                inputs.append(Binding(item.name, (pipeline.batch, *item.shape), item.dtype, buffer.pointer))
            engine.bind(inputs, output_bindings(plugin, self.outputs, pipeline.batch))

    @property
    def inputs(self) -> list[DeviceBuffer]:
        """All that change with the images."""
        return [self.input, *self.mappings]

    def map_to(self, images: Sequence[Shaped]) -> None:
        """Enqueue the images' mappings. The stream must be done with the last ones."""
        for buffer in self.mappings:
            given = self._pipeline.mappings(images)[..., :2].swapaxes(0, 1)
            stored = buffer.host.view(np.float32).reshape(-1, *given.shape[1:])
            stored[: len(given)], stored[len(given) :] = given, given[-1]
            buffer.upload(self.stream)

    def _add_steps(self, attached: AttachedPlugin, *before: Enqueue) -> None:
        boxes, *rest = self._steps_of(attached)
        self.outputs, self.steps["postprocess"] = attached.outputs, in_turn(*before, boxes)
        if task := self._pipeline.task:
            (self.steps[task.name],) = rest

    def _steps_of(self, attached: AttachedPlugin) -> list[Enqueue]:
        return attached.steps(self._heads, [buffer.pointer for buffer in self.mappings], self.stream)

    def attach(self, plugins: Sequence[Plugin]) -> tuple[list[PluginOutputs], list[Enqueue]]:
        """Return the outputs of more plugins on the same raw heads, and the steps that launch them."""
        batch = self._pipeline.batch
        workspace = DeviceBuffer(batch * max(plugin.workspace_bytes for plugin in plugins))
        attached = [AttachedPlugin(plugin, batch, workspace) for plugin in plugins]
        return [x.outputs for x in attached], [step for x in attached for step in self._steps_of(x)]

    def launcher(self, *steps: Enqueue) -> Enqueue:
        return CudaGraph(self.stream, *steps).launch if self._pipeline.load.cuda_graph else in_turn(*steps)

    def _allocate(self, name: str, shape: tuple[int, ...], dtype: str) -> Binding:
        self._buffers.append(DeviceBuffer(self._pipeline.batch * tensor_bytes(shape, dtype)))
        return Binding(name, (self._pipeline.batch, *shape), dtype, self._buffers[-1].pointer)


def in_turn(*steps: Enqueue) -> Enqueue:
    def launch() -> None:
        for step in steps:
            step()

    return launch
