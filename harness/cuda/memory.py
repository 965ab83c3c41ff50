"""Device memory and page-locked host memory."""

import ctypes
from typing import Any

import numpy as np
from cuda.bindings import driver
from numpy.typing import NDArray

from harness.cuda.device import call, owned
from harness.cuda.streams import Stream


class DeviceBuffer:
    def __init__(self, size: int) -> None:
        self.size = size
        self.pointer = int(owned(self, call(driver.cuMemAlloc, size), driver.cuMemFree))

    def clear(self, stream: Stream) -> None:
        call(driver.cuMemsetD8Async, self.pointer, 0, self.size, stream.handle)

    def copy_from(self, other: "DeviceBuffer", stream: Stream) -> None:
        call(driver.cuMemcpyDtoDAsync, self.pointer, other.pointer, self.size, stream.handle)


class MirroredBuffer(DeviceBuffer):
    """Device memory with a pinned copy on the host. Copies between them do not wait."""

    def __init__(self, size: int) -> None:
        super().__init__(size)
        self._address = int(call(driver.cuMemAllocHost, size))
        memory = (ctypes.c_uint8 * size).from_address(self._address)
        owned(memory, self._address, driver.cuMemFreeHost)  # It lives as long as any view of it.
        self.host = np.frombuffer(memoryview(memory), np.uint8)

    def upload(self, stream: Stream, size: int | None = None, start: int = 0) -> None:
        target, source = self.pointer + start, self._address + start
        call(driver.cuMemcpyHtoDAsync, target, source, size or self.size - start, stream.handle)

    def download(self, stream: Stream) -> None:
        call(driver.cuMemcpyDtoHAsync, self._address, self.pointer, self.size, stream.handle)


def upload(array: NDArray[Any], stream: Stream) -> MirroredBuffer:
    """Enqueue the copy of an array to a new buffer."""
    buffer = MirroredBuffer(array.nbytes)
    buffer.host[:] = array.reshape(-1).view(np.uint8)
    buffer.upload(stream)
    return buffer


def keep_freed_memory(size: int) -> None:
    """Have this process's stream-ordered allocator keep so many bytes, which it would free at each wait."""
    status, pool = driver.cuDeviceGetDefaultMemPool(call(driver.cuDeviceGet, 0))
    if status == driver.CUresult.CUDA_SUCCESS:  # Not every GPU has one.
        threshold = driver.CUmemPool_attribute.CU_MEMPOOL_ATTR_RELEASE_THRESHOLD
        call(driver.cuMemPoolSetAttribute, pool, threshold, driver.cuuint64_t(size))
