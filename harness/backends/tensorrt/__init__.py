"""TensorRT 8.6, 10 and 11, and TensorRT-RTX."""

import os

from harness.backends.base import BackendName, EngineSpec, Platform, Task
from harness.backends.gpu_detector import GpuDetector
from harness.backends.tensorrt.build import engine_from_onnx
from harness.backends.tensorrt.engine import Engine
from harness.backends.tensorrt.library import Library
from harness.gpu.device import describe_gpu, driver_version, open_gpu
from harness.gpu.nvrtc import nvrtc_version


class TensorRT:
    def __init__(self, name: BackendName, module: str) -> None:
        self._name = name
        self._library = Library(module)

    def probe(self) -> Platform:
        gpu = describe_gpu()
        self._library.require_support(gpu)
        details = {
            self._name: self._library.version,
            "compute_capability": "{}.{}".format(*gpu.capability),
            "multiprocessors": str(gpu.multiprocessors),
            "driver": driver_version() or "unknown",
            "cuda_driver": gpu.cuda_version,
            "nvrtc": nvrtc_version(),
        }
        has_tf32 = gpu.capability >= (8, 0) and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
        return Platform(self._name, "cuda_events", gpu.name, details, has_tf32)

    def build(self, graph: bytes, spec: EngineSpec) -> bytes:
        return engine_from_onnx(self._library, graph, spec)

    def open(self, engine: bytes, task: Task) -> GpuDetector:
        open_gpu()
        return GpuDetector(Engine(self._library, engine), task)
