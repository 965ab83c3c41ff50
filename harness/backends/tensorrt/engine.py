"""A serialised engine, loaded and ready to enqueue."""

import json
from collections.abc import Sequence
from typing import Any

from harness.backends.gpu.context import Binding, Enqueue
from harness.backends.tensorrt.library import Library
from harness.cuda.program import TENSOR_TYPES
from harness.cuda.streams import Stream
from harness.measure.layers import KernelTimes
from harness.support.errors import HarnessError


class Engine:
    def __init__(self, library: Library, plan: bytes) -> None:
        self._library = library
        self._runtime = library.start("Runtime")
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise library.failure("load the engine")
        self._create_context()

    def _create_context(self) -> None:
        self._context: Any = None  # On 8.6 it holds the optimization profile that the next one needs.
        self._profiler: object = None
        self._context = self._library.create_context(self._engine)
        if self._context is None:
            raise self._library.failure("create an execution context")

    def drop_profiler(self) -> None:
        """One would slow down a new CUDA graph. It goes only with its context, and so with the bindings."""
        if self._profiler is not None:
            self._create_context()

    def layers(self) -> list[dict[str, Any]]:
        style = self._library.trt.LayerInformationFormat.JSON
        try:
            listed = json.loads(
                self._engine.create_engine_inspector().get_engine_information(style), strict=False
            )
        except ValueError:  # TensorRT does not escape every name. The engine is none the worse.
            return []
        return [layer for layer in listed.get("Layers", ()) if isinstance(layer, dict)]

    def bind(self, inputs: Sequence[Binding], outputs: Sequence[Binding]) -> None:
        for name, shape, _, _ in inputs:
            if not self._context.set_input_shape(name, shape):
                raise self._library.failure(f"take '{name}' with shape {shape}")
        for name, shape, dtype, pointer in (*inputs, *outputs):
            actual = tuple(self._context.get_tensor_shape(name)), self._engine.get_tensor_dtype(name)
            kind = TENSOR_TYPES[dtype]
            if kind.format_code and int(found := self._engine.get_tensor_format(name)) != kind.format_code:
                raise HarnessError(f"the engine's tensor '{name}' lies as {found}, but should be {dtype}")
            if (actual[0], int(actual[1])) != (shape, kind.type_code):
                raise HarnessError(f"the engine's tensor '{name}' is {actual}, but should be {dtype} {shape}")
            if not self._context.set_tensor_address(name, pointer):
                raise self._library.failure(f"bind '{name}'")

    def enqueue(self, stream: Stream) -> None:
        if not self._context.execute_async_v3(int(stream)):
            raise self._library.failure("run the engine")

    def profile(self, runs: Sequence[Enqueue], stream: Stream) -> KernelTimes:
        times: dict[str, list[float]] = {}

        class Profiler(self._library.trt.IProfiler):  # type: ignore[name-defined,misc]
            def report_layer_time(self, name: str, ms: float) -> None:
                times.setdefault(name, []).append(ms)

        self._context.profiler = self._profiler = Profiler()
        for prepare in runs:
            prepare()
            self.enqueue(stream)
            stream.synchronize()
        self._context.enqueue_emits_profile = False  # It then sees only the runs that ask for it.
        return times
