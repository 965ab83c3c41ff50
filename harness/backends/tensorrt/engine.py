"""A serialised engine, loaded and ready to enqueue."""

from collections.abc import Sequence

from harness.backends.tensorrt.library import Library
from harness.errors import HarnessError
from harness.gpu.streams import Stream
from harness.models.model import INPUT, head_name


class Engine:
    def __init__(self, library: Library, plan: bytes) -> None:
        self._library = library
        self._runtime = library.trt.Runtime(library.logger)
        self._engine = self._runtime.deserialize_cuda_engine(plan)
        if self._engine is None:
            raise library.failure("load the engine")
        self._context = library.create_context(self._engine)
        if self._context is None:
            raise library.failure("create an execution context")

    def bind(self, shapes: Sequence[tuple[int, ...]], pointers: Sequence[int]) -> None:
        if not self._context.set_input_shape(INPUT, shapes[0]):
            raise self._library.failure(f"take an input of shape {shapes[0]}")
        names = [INPUT, *map(head_name, range(len(shapes) - 1))]
        for name, shape, pointer in zip(names, shapes, pointers, strict=True):
            actual = tuple(self._context.get_tensor_shape(name)), self._engine.get_tensor_dtype(name)
            if actual != (shape, self._library.trt.float32):
                raise HarnessError(f"the engine's tensor '{name}' is {actual}, but should be float32 {shape}")
            if not self._context.set_tensor_address(name, pointer):
                raise self._library.failure(f"bind '{name}'")

    def enqueue(self, stream: Stream) -> None:
        if not self._context.execute_async_v3(int(stream)):
            raise self._library.failure("run the engine")
