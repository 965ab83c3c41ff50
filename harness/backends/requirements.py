"""Whether the installed packages suit the GPU and its driver, and the command that installs those that do."""

import re
from collections.abc import Collection, Iterable
from functools import cache
from importlib.metadata import distributions
from importlib.util import find_spec
from typing import TYPE_CHECKING

from harness.support.errors import HarnessError

if TYPE_CHECKING:
    from harness.cuda.device import Gpu

_TURING, _BLACKWELL = (7, 5), (10, 0)
_FOR_CUDA = re.compile(r"(tensorrt|tensorrt-rtx|nvidia-nvimgcodec|nvidia-nvimgcodec-tegra)-cu(\d+)(-\w+)?")
_CUDA_13_ONLY = ("tensorrt", "tensorrt-rtx", "nvidia-cuda-nvrtc")
"""What the extras for CUDA 13 bring, beside the packages that have cu13 in their name."""


@cache  # It reads every package's metadata, and a probe asks twice.
def installed_packages() -> frozenset[str]:
    return frozenset(re.sub(r"[-_.]+", "-", item.name or "").lower() for item in distributions())


def require_package(backend: str) -> None:
    if find_spec(backend.replace("-", "_")) is None:
        raise HarnessError(
            f"it is not installed; in a checkout of harness, run: pip install '.[{backend}]', "
            f"or '.[{backend}-cu12]' if nvidia-smi shows CUDA 12"
        )


def require_cuda_provider(backend: str) -> None:
    import onnxruntime

    from harness.graph.sessions import CUDA_PROVIDER

    if CUDA_PROVIDER not in onnxruntime.get_available_providers():
        raise HarnessError(
            "this ONNX Runtime is built for the CPU only; its GPU build has to replace it: "
            "pip uninstall -y onnxruntime onnxruntime-gpu && pip install 'onnxruntime-gpu[cuda,cudnn]'"
        )


def require_cuda(backend: str, gpu: "Gpu", nvrtc: str, packages: Collection[str]) -> None:
    """Raise if the backend or NVRTC was made for a CUDA that this driver or this GPU cannot run."""
    driver = _major(gpu.cuda_version)
    if gpu.capability < (7, 0):
        raise HarnessError(f"the {gpu.name} has {_capability(gpu)}, but harness's kernels need 7.0 or later")
    if driver < 12:
        raise HarnessError(
            f"the driver is for CUDA {gpu.cuda_version}; update it to 525 or later, for CUDA 12"
        )
    built = max((int(x[2]) for x in map(_FOR_CUDA.fullmatch, packages) if x and x[1] == backend), default=0)
    for name, cuda, replaced in ((backend, built, backend), ("NVRTC", _major(nvrtc), None)):
        if cuda >= 13 and gpu.capability < _TURING:
            fault = f"which does not run on the {gpu.name} ({_capability(gpu)})"
        elif cuda > driver:
            fault = f"but the driver supports only CUDA {gpu.cuda_version}"
        else:
            continue
        raise HarnessError(
            f"the installed {name} is for CUDA {cuda}, {fault}; {_advice(replaced, gpu, packages)}"
        )


def require_tensorrt(version: str, gpu: "Gpu", packages: Collection[str]) -> None:
    """Raise if this release of TensorRT has no kernels for the GPU."""
    release = tuple(map(int, version.split(".")[:2]))
    if release >= (10, 5) and gpu.capability < _TURING:
        fault = "which TensorRT 10.5 dropped"
    elif release < (10, 8) and gpu.capability >= _BLACKWELL:
        fault = "which needs TensorRT 10.8 or later"
    else:
        return
    raise HarnessError(
        f"TensorRT {version} does not support the {gpu.name}: it has {_capability(gpu)}, {fault}; "
        + _advice("tensorrt", gpu, packages)
    )


def _advice(backend: str | None, gpu: "Gpu", packages: Iterable[str]) -> str:
    """Return how to replace CUDA's packages, and a backend's. Those of two versions share their files."""
    if backend is None:
        wanted = "'.[cuda12]'"
    elif gpu.capability < _TURING:
        wanted = "'.[tensorrt-cu12]' 'tensorrt-cu12<10.5'"
    else:
        wanted = f"'.[{backend}{'-cu12' if _major(gpu.cuda_version) < 13 else ''}]'"
    ours = (name for name in packages if _FOR_CUDA.fullmatch(name) or name in _CUDA_13_ONLY)
    unwanted = sorted(name for name in ours if backend or name.startswith("nvidia"))
    removal = f"pip uninstall -y {' '.join(unwanted)} && " if unwanted else ""
    return f"in a checkout of harness, run: {removal}pip install {wanted}"


def _major(version: str) -> int:
    return int(version.partition(".")[0])


def _capability(gpu: "Gpu") -> str:
    return "compute capability {}.{}".format(*gpu.capability)
