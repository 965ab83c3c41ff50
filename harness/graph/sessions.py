"""ONNX Runtime's sessions, with its errors turned into ours."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnxruntime
from numpy.typing import NDArray

from harness.graph.shapes import SIDES
from harness.support.errors import HarnessError
from harness.support.machine import usable_cores

CUDA_PROVIDER = "CUDAExecutionProvider"


class Session:
    """On the CPU."""

    def __init__(
        self,
        graph: bytes | Path,
        threads: int = 0,
        optimise: bool = True,
        timed: bool = False,
        trace: Path | None = None,
    ) -> None:
        """No `threads` means one for each core. Unless it is `timed`, they sleep between operators.

        With a folder for its `trace`, it keeps `node_times`.
        """
        if not threads and usable_cores() != os.cpu_count():  # The default would ignore taskset and Slurm.
            threads = usable_cores()
        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, threads
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(timed)))
        # Q/DQ is worked out exactly, in floats. The integer kernels saturate on CPUs without VNNI.
        options.add_session_config_entry("session.disable_quant_qdq", "1")
        if trace:
            options.enable_profiling, options.profile_file_prefix = True, str(trace / "trace")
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

    def node_times(self) -> dict[str, list[float]]:
        """End the trace, and return each node's milliseconds in every run."""
        times: dict[str, list[float]] = {}
        with Path(self._session.end_profiling()).open("a+b") as trace:
            trace.write(b" " * 8192)  # ONNX Runtime is silent about a full disk, but this is not.
            trace.seek(0)
            events = json.loads(trace.read(), strict=False)
        for event in events:
            if event["name"].endswith("_kernel_time"):
                times.setdefault(event["name"].removesuffix("_kernel_time"), []).append(event["dur"] / 1000)
        return times


def run_once(graph: bytes, feeds: Mapping[str, NDArray[Any]]) -> list[NDArray[Any]]:
    return Session(graph, threads=1, optimise=False).run(feeds)


def cuda_session(
    graph: bytes, batch: int, sides: Sequence[int] = (), tf32: bool = False, stream: int | None = None
) -> Any:
    """Return a session for one batch size, height and width that runs every node on the GPU, or raise."""
    if hasattr(onnxruntime, "preload_dlls"):  # It finds the CUDA and cuDNN that pip installed.
        onnxruntime.preload_dlls()
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    # Arithmetic on shapes always goes to the CPU. With the input's known, it is folded away instead.
    for name, size in zip(("batch", *SIDES), (batch, *sides), strict=False):
        options.add_free_dimension_override_by_name(name, size)
    settings = {"use_tf32": str(int(tf32)), **({"user_compute_stream": str(stream)} if stream else {})}
    try:
        session = onnxruntime.InferenceSession(
            graph, options, providers=[(CUDA_PROVIDER, settings)], enable_fallback=False
        )
    except Exception as error:
        raise HarnessError(f"ONNX Runtime cannot run all of the graph on the GPU: {error}") from None
    if session.get_providers()[0] != CUDA_PROVIDER:
        raise HarnessError(
            f"ONNX Runtime could not load {CUDA_PROVIDER}; it needs CUDA's libraries and cuDNN"
        )
    return session
