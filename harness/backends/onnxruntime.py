"""ONNX Runtime on the CPU, with the NumPy references around it."""

import re
from collections.abc import Iterator, Sequence
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import onnx
import onnxruntime

from harness.arrays import Image
from harness.backends.base import EngineSpec, Platform, Task
from harness.data.images import ImageFile, read_batches
from harness.detect.head import Detections
from harness.detect.postprocess import detections_from_outputs
from harness.detect.preprocess import tensor_from_image
from harness.measure.layers import PROFILED_RUNS, KernelTimes
from harness.measure.timing import Pacer, Sampler, Samples
from harness.models.model import INPUT
from harness.results.environment import cpu_name, usable_cores
from harness.sessions import Session

_PROFILE_SECONDS = 0.5
_FUSED = re.compile("(?:InsertedPrecisionFreeCast_)?(.*?)(?:_bn|_mul)?_nchwc")


class OnnxRuntime:
    def probe(self) -> Platform:
        details = {
            "onnxruntime": onnxruntime.__version__,
            "numpy": np.__version__,
            "cores": str(usable_cores()),
        }
        return Platform("onnxruntime", "wall_clock", cpu_name(), details)

    def build(self, graph: bytes, spec: EngineSpec) -> bytes:
        """The graph is its own engine, once ONNX Runtime has shown that it loads."""
        Session(graph)
        return graph

    def layers(self, engine: bytes, spec: EngineSpec) -> None:
        return None

    def open(self, engine: bytes, spec: EngineSpec, task: Task) -> "CpuDetector":
        return CpuDetector(engine, task)


class CpuDetector:
    gpu_decoded = 0

    def __init__(self, graph: bytes, task: Task) -> None:
        self._session, self._task = Session(graph, timed=True), task
        self._graph, self._timed = graph, 0
        self._input = np.zeros((task.batch, *task.preprocess.shape), np.float32)

    def detect(self, images: Sequence[Image]) -> list[Detections]:
        return self._run(images)[0]

    def detect_files(self, files: Sequence[ImageFile]) -> Iterator[list[Detections]]:
        return map(self.detect, read_batches(files, self._task.batch))

    def samplers(self, batches: Sequence[Sequence[Image]]) -> list[Sampler]:
        upcoming, pacer = cycle(batches), Pacer(self._task.load.pace_ms)

        def sample() -> Samples:
            pacer.wait()
            self._timed += self._task.batch
            return self._run(next(upcoming))[1]

        return [sample]

    def images_timed(self) -> int:
        return self._timed

    def kernel_times(self) -> KernelTimes:
        with TemporaryDirectory() as folder:
            session, start = Session(self._graph, timed=True, trace=Path(folder)), perf_counter()
            for run in range(PROFILED_RUNS):
                if run < 3 or perf_counter() - start < _PROFILE_SECONDS:
                    session.run({INPUT: self._input})
            times = session.node_times()
        # It names a fused node after its output.
        makers = {x.output[0]: x.name for x in onnx.load_model_from_string(self._graph).graph.node}
        return {
            makers.get(name.group(1), key) if (name := _FUSED.fullmatch(key)) else key: ms
            for key, ms in times.items()
        }

    def _run(self, images: Sequence[Image]) -> tuple[list[Detections], Samples]:
        task = self._task
        start = perf_counter()
        for slot, image in enumerate(images):
            self._input[slot] = tensor_from_image(image, task.preprocess)
        prepared = perf_counter()
        outputs = self._session.run({INPUT: self._input})
        inferred = perf_counter()
        found = [
            detections_from_outputs([raw[i] for raw in outputs], task.head, task.thresholds)
            for i in range(len(images))
        ]
        selected = perf_counter()
        found = [task.in_image(boxes, image) for boxes, image in zip(found, images, strict=True)]
        end = perf_counter()
        return found, {
            "latency": [(selected - prepared) * 1e3],
            "preprocess": [(prepared - start) * 1e3],
            "network": [(inferred - prepared) * 1e3],
            "postprocess": [(selected - inferred) * 1e3],
            "end_to_end": [(end - start) * 1e3],
        }
