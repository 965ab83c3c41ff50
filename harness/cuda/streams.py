"""Streams, events and CUDA graphs."""

from collections.abc import Callable
from functools import cache

from cuda.bindings import driver

from harness.cuda.device import call, owned


class Stream:
    def __init__(self) -> None:
        flags = driver.CUstream_flags.CU_STREAM_NON_BLOCKING.value
        self.handle = owned(self, call(driver.cuStreamCreate, flags), driver.cuStreamDestroy)

    def __int__(self) -> int:
        return int(self.handle)

    def synchronize(self) -> None:
        call(driver.cuStreamSynchronize, self.handle)


@cache
def lasting_stream(number: int) -> Stream:
    """Once a process has worked on further streams, all its kernels take longer. So timed work makes none."""
    return Stream()


class Event:
    def __init__(self) -> None:
        self._handle = owned(self, call(driver.cuEventCreate, 0), driver.cuEventDestroy)

    def record(self, stream: Stream) -> None:
        call(driver.cuEventRecord, self._handle, stream.handle)

    def ms_since(self, start: "Event") -> float:
        """Wait for this event, and return the milliseconds from `start` to it."""
        call(driver.cuEventSynchronize, self._handle)
        return float(call(driver.cuEventElapsedTime, start._handle, self._handle))


class CudaGraph:
    """The work that some functions enqueue on a stream, recorded once and replayed by one call."""

    def __init__(self, stream: Stream, *steps: Callable[[], None]) -> None:
        self._stream = stream
        mode = driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        call(driver.cuStreamBeginCapture, stream.handle, mode)
        try:
            for step in steps:
                step()
        except BaseException:
            driver.cuStreamEndCapture(stream.handle)
            raise
        graph = owned(self, call(driver.cuStreamEndCapture, stream.handle), driver.cuGraphDestroy)
        self._handle = owned(self, call(driver.cuGraphInstantiate, graph, 0), driver.cuGraphExecDestroy)

    def launch(self) -> None:
        call(driver.cuGraphLaunch, self._handle, self._stream.handle)
