"""The hardware and versions that every GPU backend records."""

import os
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version

from harness.backends.base import Platform
from harness.cuda.device import describe_gpu, driver_version
from harness.cuda.nvrtc import nvrtc_version


def gpu_platform(backend: str, versions: dict[str, str]) -> Platform:
    gpu = describe_gpu()
    details = {
        **versions,
        "compute_capability": "{}.{}".format(*gpu.capability),
        "multiprocessors": str(gpu.multiprocessors),
    }
    around = {
        "driver": driver_version() or "unknown",
        "cuda_driver": gpu.cuda_version,
        "nvrtc": nvrtc_version(),
    }
    for variant in ("cu12", "tegra-cu12", "cu13"):
        with suppress(PackageNotFoundError):
            around["nvimgcodec"] = version(f"nvidia-nvimgcodec-{variant}")
    has_tf32 = gpu.capability >= (8, 0) and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
    return Platform(backend, "cuda_events", gpu.name, details, has_tf32, around)
