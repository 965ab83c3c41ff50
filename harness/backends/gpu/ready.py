"""The buffers around a ready-made engine, in the types and layouts that it has."""

import math
from functools import partial

import numpy as np

from harness.backends.base import Pipeline
from harness.backends.gpu.context import Binding, Enqueue, GpuEngine, StreamContext
from harness.cuda.launcher import AttachedPlugin, load_program
from harness.cuda.memory import DeviceBuffer, MirroredBuffer, upload
from harness.cuda.program import tensor_bytes
from harness.cuda.streams import Stream
from harness.models.engine import Port, Wiring
from harness.tasks.boxes.kernels import cast_program


class EngineBuffers:
    def __init__(self, engine: GpuEngine, wiring: Wiring, batch: int, stream: Stream) -> None:
        def allocated(port: Port) -> MirroredBuffer:
            return MirroredBuffer(max(batch * tensor_bytes(port.shape, port.dtype), 1))

        def bound(port: Port, buffer: DeviceBuffer) -> Binding:
            return Binding(port.name, (batch, *port.shape), port.dtype, buffer.pointer)

        self.input = allocated(wiring.image)
        self.outputs = {port: allocated(port) for port in wiring.outputs}
        self._constants = {
            port: upload(np.resize(np.array(values, port.dtype), (batch, *port.shape)), stream)
            for port, values in wiring.constants
        }
        inputs = {wiring.image: self.input, **self._constants}
        engine.bind([bound(*x) for x in inputs.items()], [bound(*x) for x in self.outputs.items()])


class ReadyContext(StreamContext):
    """Its network is the engine alone. Turning outputs into floats counts as post-processing."""

    def __init__(self, engine: GpuEngine, pipeline: Pipeline, wiring: Wiring, copy: int = 0) -> None:
        self._wiring = wiring
        super().__init__(engine, pipeline, True, copy=copy)

    def _connect(self) -> None:
        wiring, batch, stream = self._wiring, self._pipeline.batch, self.stream
        self._own = EngineBuffers(self.engine, wiring, batch, stream)
        self.input, self._heads, casts = self._own.input, [], list[Enqueue]()
        ports = {port.name: port for port in wiring.outputs}
        for port in (ports[name] for name in wiring.heads):
            pointers, swap = [self._own.outputs[port].pointer], port.name == wiring.y_first
            if swap or port.dtype != "float32":
                pointers.append(self._allocate(port.name, port.shape, "float32").pointer)
                kernels = load_program(cast_program(math.prod(port.shape), port.dtype, swap))
                casts.append(partial(kernels.enqueue, pointers, batch, stream))
            self._heads.append(pointers[-1])
        self.steps["network"] = partial(self.engine.enqueue, stream)
        self._add_steps(AttachedPlugin(self._pipeline.plugin, batch), *casts)
