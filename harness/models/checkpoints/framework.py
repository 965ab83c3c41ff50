"""What the importer needs to know of a framework, and what an export reports back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from harness.graph.builder import OPSET
from harness.models.layout import Layout
from harness.models.model import ModelFiles
from harness.tasks.preprocess import Size


@dataclass(frozen=True)
class Facts:
    """What the ONNX file does not say."""

    params: int
    names: tuple[str, ...] | None = None
    layout: Layout | None = None
    """None leaves it to be inferred."""
    trained_size: Size | None = None
    caveats: tuple[str, ...] = ()


@dataclass(frozen=True)
class Framework:
    extra: str
    packages: tuple[str, ...]
    identify: Callable[[ModelFiles], str | None]
    """Checks the source without running it, and returns a key for its content, if that can be known."""
    export: Callable[[ModelFiles, str | None, Path], Facts]
    """From the source and that key, writes an ONNX file. It runs in the child."""
    environment: Callable[[Path], Mapping[str, str]] = lambda scratch: {}


def export_module(module: Any, shape: tuple[int, int, int], target: Path, outputs: list[str]) -> None:
    """It is traced for one image, which the ONNX importer turns into any batch."""
    import torch

    example = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0))
    names = {"input_names": ["images"], "output_names": outputs}
    export = partial(torch.onnx.export, module.eval(), (example,), str(target), **names)
    try:
        export(opset_version=OPSET, dynamo=False)
    except torch.onnx.OnnxExporterError:  # The newer exporter is slower and stricter, but has more operators.
        export(dynamo=True)


def parameter_count(module: Any) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
