"""The table of backends."""

from dataclasses import replace
from pkgutil import resolve_name

from harness.backends.base import Backend, Runtime
from harness.backends.requirements import require_cuda_provider, require_package
from harness.support.errors import HarnessError
from harness.support.registry import Registry

_TENSORRT = Backend(
    "TensorRT", "harness.backends.tensorrt.backend:TensorRT", True, require_package, has_builder=True
)
BACKENDS = Registry(
    "backend",
    {
        "tensorrt": replace(_TENSORRT, holds_plugins=True),
        "tensorrt-rtx": replace(_TENSORRT, title="TensorRT-RTX"),
        "onnxruntime": Backend("ONNX Runtime", "harness.backends.onnxruntime:OnnxRuntime"),
        "onnxruntime-cuda": Backend(
            "ONNX Runtime",
            "harness.backends.onnxruntime_cuda:OnnxRuntimeCuda",
            True,
            require_cuda_provider,
            cannot_quantise="ONNX Runtime's CUDA provider has no INT8 convolutions, "
            "so it would time an emulation",
        ),
    },
    "harness.backends",
    Backend,
)
PREFERRED, FALLBACK = "tensorrt", "onnxruntime"
"""What `auto` is."""
BASELINE = "onnxruntime-cuda"
"""What a report sets the other GPU backends against."""
WITH_BUILDER = [name for name, backend in BACKENDS.built_in.items() if backend.has_builder]


def load_runtime(name: str) -> Runtime:
    try:
        runtime: Runtime = resolve_name(BACKENDS[name].runtime)(name)
    except ImportError as error:
        raise HarnessError(f"it cannot be loaded: {error}") from None
    return runtime
