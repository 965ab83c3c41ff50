"""Precision is a pass from ONNX to ONNX, because TensorRT 11 and TensorRT-RTX have no precision flags."""

from typing import Literal

import onnx

from harness.errors import InputError
from harness.precision.fp16 import fp16_from_fp32

Precision = Literal["fp32", "tf32", "fp16", "int8"]


def graph_at_precision(graph: onnx.ModelProto, precision: Precision) -> bytes:
    """Return the serialised graph. FP32 and TF32 share one, and differ in a builder flag.

    This is all that can be done without images. `harness.experiment.tuning` does the rest, and so INT8.
    """
    if precision == "int8":
        raise InputError("INT8 needs calibration images")
    converted = fp16_from_fp32(graph) if precision == "fp16" else graph
    serialised: bytes = converted.SerializeToString(deterministic=True)
    return serialised
