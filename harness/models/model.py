"""What every importer returns. Nothing downstream knows where a model came from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Final

import onnx

from harness.detect.head import Head
from harness.detect.preprocess import Preprocess

INPUT: Final = "input"


def head_name(index: int) -> str:
    return f"head{index}"


@dataclass(frozen=True)
class ModelFiles:
    path: Path
    weights: Path | None = None
    """None asks for random weights, where the format keeps them in a file of their own."""


@dataclass(frozen=True)
class Model:
    graph: onnx.ModelProto
    """From the float32 tensor `INPUT` to the raw float32 heads, with a dynamic batch."""
    preprocess: Preprocess
    head: Head
