"""ONNX Runtime's sessions on the CPU, with its errors turned into ours."""

import os
from collections.abc import Mapping
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from harness.errors import HarnessError
from harness.results.environment import usable_cores


class Session:
    def __init__(self, graph: bytes, threads: int = 0, optimise: bool = True, timed: bool = False) -> None:
        """No `threads` means one for each core. Unless it is `timed`, they sleep between operators."""
        if not threads and usable_cores() != os.cpu_count():  # The default would ignore taskset and Slurm.
            threads = usable_cores()
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(timed)))
        # Q/DQ is worked out exactly, in floats. The integer kernels saturate on CPUs without VNNI.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        if not optimise:
            options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
        try:
            self._session = onnxruntime.InferenceSession(
                graph, options, providers=["CPUExecutionProvider"], enable_fallback=False
            )
        except Exception as error:  # Its exceptions have no base class of their own.
            raise HarnessError(f"ONNX Runtime could not load the graph: {error}") from None

    def run(self, feeds: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
        try:
            outputs: list[NDArray[Any]] = self._session.run(None, dict(feeds))
        except Exception as error:
            raise HarnessError(f"ONNX Runtime could not run the graph: {error}") from None
        return outputs


def run_once(graph: bytes, feeds: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    return Session(graph, threads=1, optimise=False).run(feeds)
