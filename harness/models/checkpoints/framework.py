"""What the importer needs to know of a framework, and what an export reports back."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from harness.graph.builder import OPSET
from harness.graph.sessions import Session
from harness.models.layout import Layout
from harness.models.model import ModelFiles
from harness.support.errors import HarnessError, InputError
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
    own_shape: Size | None = None


@dataclass(frozen=True)
class Framework:
    extra: str
    packages: tuple[str, ...]
    identify: Callable[[ModelFiles], str | None]
    """Checks the source without running it, and returns a key for its content, if that can be known."""
    export: Callable[[ModelFiles, str | None, Path], Facts]
    """From the source and that key, writes an ONNX file. It runs in the child."""
    environment: Callable[[Path], Mapping[str, str]] = lambda scratch: {}


def export_module(
    module: Any, shape: tuple[int, int, int], target: Path, outputs: list[str], files: ModelFiles
) -> None:
    """It is traced for one image, which the ONNX importer turns into any batch, unless its size is free."""
    import torch

    example = torch.rand(1, *shape, generator=torch.Generator().manual_seed(0))
    names: dict[str, object] = {"input_names": ["images"], "output_names": outputs}
    if files.free_size:
        names["dynamic_axes"] = {"images": {0: "batch", 2: "height", 3: "width"}}
    export = partial(torch.onnx.export, module.eval(), (example,), str(target), **names)
    try:
        export(opset_version=OPSET, dynamo=False)
    except torch.onnx.OnnxExporterError:  # The newer exporter is slower and stricter, but has more operators.
        export(dynamo=True)
    if files.free_size and not _agrees(module, target, (1, shape[0], shape[1] + 64, shape[2] + 128)):
        raise InputError(f"{files.path}: its export is right only at the size that it was traced at")


def _agrees(module: Any, export: Path, shape: tuple[int, ...]) -> bool:
    """Tracing takes a size that Python has read for a constant."""
    import torch

    images = np.random.default_rng(0).random(shape, np.float32)
    try:
        ours = Session(export).run({"images": images})
    except HarnessError:
        return False
    with torch.no_grad():
        pairs = zip(ours, (x.numpy() for x in module(torch.from_numpy(images))), strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-2, atol=1e-2) for a, b in pairs)


def parameter_count(module: Any) -> int:
    return sum(parameter.numel() for parameter in module.parameters())
