"""Precision is a pass from ONNX to ONNX, because TensorRT 11 and TensorRT-RTX have no precision flags."""

from typing import Literal

import onnx

from harness.precision.fp16 import fp16_from_fp32

Precision = Literal["fp32", "tf32", "fp16"]


def graph_at_precision(graph: onnx.ModelProto, precision: Precision) -> bytes:
    """Return the serialised graph. FP32 and TF32 share one, and differ in a builder flag."""
    converted = fp16_from_fp32(graph) if precision == "fp16" else graph
    serialised: bytes = converted.SerializeToString(deterministic=True)
    return serialised
