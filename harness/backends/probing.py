"""Finding out whether a backend can run here. GPU libraries load in a child process."""

from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from functools import partial

from harness.backends.base import Platform
from harness.backends.requirements import installed_packages, require_cuda
from harness.backends.table import BACKENDS, PREFERRED, load_runtime
from harness.cuda.starting import start_driver
from harness.support.child import ChildOptions, ChildProcess, TimeLimit, run_in_child
from harness.support.console import Reporter
from harness.support.errors import HarnessError

_PROBE_LIMIT = TimeLimit(300)
"""A driver in a bad state can hang on the first call."""


class Prober:
    """Its children load the GPU backends of a sweep while the caller does something else."""

    def __init__(self, entries: Iterable[str] = ()) -> None:
        self.children = {name: ChildProcess(_probe) for name in _installed_for_gpu(entries)}
        for name, child in self.children.items():
            child.start(start_driver, partial(preload, name))

    def probe(self, name: str) -> Platform:
        """Describe a backend, or raise `HarnessError` with what is missing."""
        BACKENDS[name].require(name)
        if not BACKENDS[name].on_gpu:
            return load_runtime(name).probe()
        with closing(self.children.get(name) or ChildProcess(_probe)) as child:
            return child.call(name, options=ChildOptions(_PROBE_LIMIT))

    def close(self) -> None:
        for child in self.children.values():
            child.close()


def probe(name: str) -> Platform:
    return Prober().probe(name)


def _installed_for_gpu(entries: Iterable[str]) -> Iterator[str]:
    for name in dict.fromkeys(PREFERRED if entry == "auto" else entry for entry in entries):
        with suppress(HarnessError):
            if BACKENDS[name].on_gpu:
                BACKENDS[name].require(name)
                yield name


def preload(name: str) -> None:
    """Load the driver and a backend, without taking the GPU. Whoever uses them next reports any fault."""
    with suppress(HarnessError):
        _count_gpus(None, lambda *_: None)
        load_runtime(name)


def count_gpus() -> int:
    """Return how many are visible, or raise `HarnessError` with why there is none."""
    return run_in_child(_count_gpus, None, options=ChildOptions(_PROBE_LIMIT))


def _probe(name: str, report: Reporter) -> Platform:
    _count_gpus(None, report)
    from harness.cuda.device import describe_gpu
    from harness.cuda.nvrtc import nvrtc_version

    require_cuda(name, describe_gpu(), nvrtc_version(), installed_packages())
    return load_runtime(name).probe()


def _count_gpus(_: None, report: Reporter) -> int:
    try:
        from harness.cuda.device import describe_gpu, gpu_count
    except ImportError:
        raise HarnessError(
            "cuda-bindings is not installed; in a checkout of harness, run: pip install '.[cuda12]' "
            "or '.[cuda13]', to match the backend's CUDA version"
        ) from None
    try:
        describe_gpu()
    except (RuntimeError, OSError):
        raise HarnessError("no NVIDIA driver was found; it needs an NVIDIA GPU and its driver") from None
    except HarnessError as error:
        raise HarnessError(
            f"no usable GPU was found ({error}); check nvidia-smi and CUDA_VISIBLE_DEVICES"
        ) from None
    return gpu_count()
