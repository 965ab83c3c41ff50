"""ONNX Runtime on the CPU."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import onnx
import onnxruntime

from harness.backends.base import EngineSpec, Pipeline, Platform, Runtime
from harness.backends.cpu_detector import CpuDetector
from harness.graph.names import INPUT
from harness.graph.sessions import Session
from harness.measure.layers import PROFILED_RUNS, KernelTimes
from harness.support.machine import cpu_name, usable_cores

_PROFILE_SECONDS = 0.5
_FUSED = re.compile("(?:InsertedPrecisionFreeCast_)?(.*?)(?:_bn|_mul)?_nchwc")


class OnnxRuntime(Runtime):
    _last: tuple[bytes, Session] | None = None

    def probe(self) -> Platform:
        details = {
            "onnxruntime": onnxruntime.__version__,
            "numpy": np.__version__,
            "cores": str(usable_cores()),
        }
        return Platform(self.name, "wall_clock", cpu_name(), details)

    def build(self, graph: bytes, spec: EngineSpec) -> bytes:
        """The graph is its own engine, once ONNX Runtime has shown that it loads."""
        Session(graph)
        return graph

    def open(self, engine: bytes, spec: EngineSpec, pipeline: Pipeline) -> CpuDetector:
        """The detectors of one engine, for its thresholds and sizes, share a session."""
        if not self._last or self._last[0] is not engine:
            self._last = engine, Session(engine, timed=True)
        return SessionDetector(engine, pipeline, self._last[1])


class SessionDetector(CpuDetector):
    def __init__(self, graph: bytes, pipeline: Pipeline, session: Session | None = None) -> None:
        run, self._graph = (session or Session(graph, timed=True)).run, graph
        super().__init__(lambda batch: run({INPUT: batch}), pipeline)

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
