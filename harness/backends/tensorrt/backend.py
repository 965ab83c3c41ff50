"""The backend that TensorRT and TensorRT-RTX share."""

import os
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from harness.backends.base import BackendName, EngineSpec, Platform, Task
from harness.backends.gpu_detector import GpuDetector
from harness.backends.tensorrt.build import engine_from_onnx
from harness.backends.tensorrt.engine import Engine
from harness.backends.tensorrt.hosts import graph_with_plugin, load_host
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
        }
        around = {
            "driver": driver_version() or "unknown",
            "cuda_driver": gpu.cuda_version,
            "nvrtc": nvrtc_version(),
        }
        for cuda in (12, 13):
            with suppress(PackageNotFoundError):
                around["nvimgcodec"] = version(f"nvidia-nvimgcodec-cu{cuda}")
        has_tf32 = gpu.capability >= (8, 0) and os.environ.get("NVIDIA_TF32_OVERRIDE") != "0"
        return Platform(self._name, "cuda_events", gpu.name, details, has_tf32, around)

    def build(self, graph: bytes, spec: EngineSpec) -> bytes:
        if spec.embedded:
            open_gpu()  # The builder may run the plugin.
            load_host(spec.embedded.host, self._library)
            graph = graph_with_plugin(graph, spec.embedded.plugin, spec.platform)
        return engine_from_onnx(self._library, graph, spec)

    def layers(self, engine: bytes, spec: EngineSpec) -> list[dict[str, Any]]:
        return self._load(engine, spec).layers()

    def open(self, engine: bytes, spec: EngineSpec, task: Task) -> GpuDetector:
        return GpuDetector(self._load(engine, spec), task, attach=spec.embedded is None)

    def _load(self, engine: bytes, spec: EngineSpec) -> Engine:
        open_gpu()
        if spec.embedded:
            load_host(spec.embedded.host, self._library)
        return Engine(self._library, engine)
