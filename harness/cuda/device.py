"""The GPU, through the driver API, which is the same under every CUDA runtime that TensorRT may bring."""

import weakref
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from uuid import UUID

from cuda.bindings import driver

from harness.support.errors import HarnessError


def call(function: Callable[..., tuple[Any, ...]], *arguments: object) -> Any:
    """Call the driver, raise if it fails, and return its result if it has one."""
    status, *values = function(*arguments)
    if status != driver.CUresult.CUDA_SUCCESS:
        hint = ": out of memory" if status == driver.CUresult.CUDA_ERROR_OUT_OF_MEMORY else ""
        raise HarnessError(f"{function.__name__} failed with {status.name}{hint}")
    return values[0] if values else None


def owned(owner: object, handle: Any, release: Callable[[Any], object]) -> Any:
    """Return a driver handle that is released when its owner is collected."""
    weakref.finalize(owner, release, handle).atexit = False
    return handle


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]
    multiprocessors: int
    cuda_version: str
    """The newest that the driver supports."""


def describe_gpu() -> Gpu:
    """Describe the first visible GPU, without creating a context on it."""
    call(driver.cuInit, 0)
    device = call(driver.cuDeviceGet, 0)
    major, minor, multiprocessors = map(
        attribute, ("COMPUTE_CAPABILITY_MAJOR", "COMPUTE_CAPABILITY_MINOR", "MULTIPROCESSOR_COUNT")
    )
    name = call(driver.cuDeviceGetName, 256, device).partition(b"\0")[0].decode().strip()
    version = call(driver.cuDriverGetVersion)
    return Gpu(name, (major, minor), multiprocessors, f"{version // 1000}.{version % 1000 // 10}")


def gpu_count() -> int:
    call(driver.cuInit, 0)
    return int(call(driver.cuDeviceGetCount))


def attribute(name: str) -> int:
    which = getattr(driver.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
    return int(call(driver.cuDeviceGetAttribute, which, call(driver.cuDeviceGet, 0)))


def is_shareable() -> bool:
    """Whether several processes may hold the GPU at once."""
    return attribute("COMPUTE_MODE") == 0


def bus_id() -> str:
    call(driver.cuInit, 0)
    return str(call(driver.cuDeviceGetPCIBusId, 32, call(driver.cuDeviceGet, 0)).partition(b"\0")[0].decode())


def device_uuid() -> UUID:
    """Under MIG it is the instance's, and not the card's."""
    query = getattr(driver, "cuDeviceGetUuid_v2", driver.cuDeviceGetUuid)  # CUDA 13 dropped the suffix.
    return UUID(bytes=bytes(call(query, call(driver.cuDeviceGet, 0)).bytes))


def free_memory() -> int:
    return int(call(driver.cuMemGetInfo))


def open_gpu() -> Gpu:
    """Make the first visible GPU's primary context, which TensorRT also uses, current on this thread."""
    gpu = describe_gpu()
    call(driver.cuCtxSetCurrent, call(driver.cuDevicePrimaryCtxRetain, call(driver.cuDeviceGet, 0)))
    return gpu


def open_nvml() -> Any:
    """Return the module `pynvml`, or None where there is no NVML, as on older Jetsons."""
    try:
        import pynvml
    except ImportError:
        return None
    try:
        pynvml.nvmlInit()
    except pynvml.NVMLError:
        return None
    return pynvml


def driver_version() -> str | None:
    """Return the display driver's version, if NVML tells it."""
    if nvml := open_nvml():
        with suppress(nvml.NVMLError):
            return str(nvml.nvmlSystemGetDriverVersion())
    return None
