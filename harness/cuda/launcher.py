"""Loading compiled programs and launching their kernels."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import accumulate
from typing import Any, SupportsInt

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from harness.cuda.device import call, describe_gpu, owned
from harness.cuda.memory import DeviceBuffer, MirroredBuffer, upload
from harness.cuda.nvrtc import cubin_from_program
from harness.cuda.program import Launch, Plugin, Program, aligned
from harness.cuda.streams import Stream, lasting_stream
from harness.support.waiting import map_in_threads


class Kernels:
    """A cubin, loaded on the current GPU."""

    def __init__(self, cubin: bytes, launches: Sequence[Launch]) -> None:
        module = owned(self, call(driver.cuModuleLoadData, cubin), driver.cuModuleUnload)
        self._launches = [
            (call(driver.cuModuleGetFunction, module, kernel.encode()), blocks, threads)
            for kernel, blocks, threads in launches
        ]

    def enqueue(self, pointers: Sequence[int], batch: int, stream: SupportsInt) -> None:
        argument = np.array(pointers, np.uint64)
        arguments = np.array([argument.ctypes.data], np.uint64)
        for function, blocks, threads in self._launches:
            grid, block = (blocks, batch, 1), (threads, 1, 1)
            call(driver.cuLaunchKernel, function, *grid, *block, 0, int(stream), arguments.ctypes.data, 0)


def load_program(program: Program) -> Kernels:
    return Kernels(cubin_from_program(program, describe_gpu().capability), program.launches)


def compile_programs(programs: Iterable[Program]) -> None:
    """Fill the cache that `load_program` reads."""
    capability = describe_gpu().capability
    list(map_in_threads(lambda program: cubin_from_program(program, capability), programs))


class PluginOutputs:
    """A plugin's outputs for one batch size. They share one buffer, so that one copy fetches them."""

    def __init__(self, plugin: Plugin, batch: int) -> None:
        *offsets, total = accumulate((aligned(batch * item.bytes) for item in plugin.all_outputs), initial=0)
        self.buffer = MirroredBuffer(total)
        self.pointers = [self.buffer.pointer + offset for offset in offsets]
        self.arrays: list[NDArray[Any]] = [
            item.array(batch, self.buffer.host, offset)
            for item, offset in zip(plugin.all_outputs, offsets, strict=True)
        ]
        """On the host. The next download overwrites them."""

    def read(self, stream: Stream) -> list[NDArray[Any]]:
        """Wait for the stream and return the outputs."""
        self.buffer.download(stream)
        stream.synchronize()
        return [array.copy() for array in self.arrays]


class AttachedPlugin:
    """A plugin that is launched on its own, behind whatever wrote its inputs."""

    def __init__(self, plugin: Plugin, batch: int, workspace: DeviceBuffer | None = None) -> None:
        """Plugins on one stream can share a `workspace` that is large enough for each."""
        self._kernels, self._batch = [load_program(x.program) for x in plugin.chain], batch
        self._own = len(plugin.outputs)
        self._workspace = workspace or DeviceBuffer(max(batch * plugin.workspace_bytes, 1))
        self.outputs = PluginOutputs(plugin, batch)
        stream = lasting_stream(0)
        self._constants = [upload(np.frombuffer(data, np.uint8), stream) for data in plugin.constants]
        stream.synchronize()

    def enqueue(self, inputs: Sequence[int], stream: Stream) -> None:
        """For a plugin that has no other behind it."""
        (step,) = self.steps(inputs, (), stream)
        step()

    def steps(
        self, inputs: Sequence[int], further: Sequence[int], stream: Stream
    ) -> list[Callable[[], None]]:
        """Return what enqueues each plugin of the chain. They share the workspace."""
        first = [
            *inputs,
            *(buffer.pointer for buffer in self._constants),
            *self.outputs.pointers[: self._own],
        ]
        second = [*first, *further, *self.outputs.pointers[self._own :]]

        def enqueue(kernels: Kernels, pointers: list[int]) -> None:
            kernels.enqueue([*pointers, self._workspace.pointer], self._batch, stream)

        return [partial(enqueue, *pair) for pair in zip(self._kernels, (first, second), strict=False)]
