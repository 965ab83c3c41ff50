"""ONNX Runtime on the GPU, between the same kernels and the same events as a TensorRT engine."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime

from harness.backends.base import EngineSpec, Pipeline, Platform, Runtime
from harness.backends.gpu.context import Binding, Enqueue
from harness.backends.gpu.detector import GpuDetector
from harness.backends.gpu.platform import gpu_platform
from harness.cuda.device import open_gpu
from harness.cuda.streams import Stream
from harness.graph.builder import GraphBuilder
from harness.graph.sessions import CUDA_PROVIDER, cuda_session
from harness.measure.layers import KernelTimes
from harness.passes.precisions import PRECISIONS
from harness.support.errors import HarnessError


class OnnxRuntimeCuda(Runtime):
    def probe(self) -> Platform:
        """A provider that is listed may still lack its libraries, so a convolution has to run."""
        open_gpu()
        graph = GraphBuilder((1, 1, 1))
        graph.add_output(graph.add("Conv", graph.input, graph.constant(np.ones((1, 1, 1, 1)))))
        session = cuda_session(graph.model.SerializeToString(), 1)
        try:
            session.run(None, {graph.input.name: np.ones((1, 1, 1, 1), np.float32)})
        except Exception as error:
            raise HarnessError(f"{CUDA_PROVIDER} cannot run a convolution; is cuDNN there? {error}") from None
        return gpu_platform(self.name, {"onnxruntime": onnxruntime.__version__})

    def build(self, graph: bytes, spec: EngineSpec) -> bytes:
        """The graph is its own engine, once ONNX Runtime has shown that all of it runs on the GPU."""
        cuda_session(graph, spec.profile.opt, spec.sizes.opt[::-1] if spec.sizes else ())
        return graph

    def open(self, engine: bytes, spec: EngineSpec, pipeline: Pipeline) -> GpuDetector:
        open_gpu()
        tf32 = PRECISIONS[spec.precision].allows_tf32
        first, *copies = (_Engine(engine, tf32) for _ in range(pipeline.load.streams))
        return GpuDetector(first, pipeline, True, copies)


class _Engine:
    def __init__(self, graph: bytes, tf32: bool) -> None:
        self._graph, self._tf32 = graph, tf32
        self._session: Any = None
        self._options = onnxruntime.RunOptions()
        self._options.add_run_config_entry("disable_synchronize_execution_providers", "1")

    def bind(self, inputs: Sequence[Binding], outputs: Sequence[Binding]) -> None:
        self._inputs, self._outputs = inputs, outputs

    def _open(self, stream: Stream) -> None:
        """A session belongs to one stream, which is known only at the first run."""
        batch, _, *sides = self._inputs[0].shape
        self._session = cuda_session(self._graph, batch, sides, self._tf32, int(stream))
        binding = self._binding = self._session.io_binding()
        for bind, tensors in ((binding.bind_input, self._inputs), (binding.bind_output, self._outputs)):
            for name, shape, dtype, pointer in tensors:
                bind(name, "cuda", 0, np.dtype(dtype).type, shape, pointer)
        for _ in range(2):  # It plans its memory on the first run and allocates that on the second.
            self.enqueue(stream)

    def enqueue(self, stream: Stream) -> None:
        if self._session is None:
            self._open(stream)
        try:
            self._session.run_with_iobinding(self._binding, self._options)
        except Exception as error:
            raise HarnessError(f"ONNX Runtime could not run the graph on the GPU: {error}") from None

    def profile(self, runs: Sequence[Enqueue], stream: Stream) -> KernelTimes:
        """Its profiler times the launches on the host, which are not the GPU's times."""
        return {}
