"""A function of the user's own that returns a torch module."""

import importlib.util
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from harness.models.checkpoints.framework import Facts, Framework, export_module, parameter_count
from harness.models.model import ModelFiles
from harness.models.reading import read_model_file
from harness.support.errors import InputError, suggest
from harness.tasks.preprocess import Size

_USUAL_SIZE = Size(640, 640)


def _identify(files: ModelFiles) -> None:
    """Only calling the function shows which code and weights it reads."""
    read_model_file(files.path, "a Python file")
    if not files.function:
        raise InputError(
            f"{files.path}: name the function that returns the model, as in {files.path.name}:build"
        )


def _export(files: ModelFiles, key: str | None, target: Path) -> Facts:
    import torch

    torch.manual_seed(0)  # Random weights then give the same graph, and so the same engine, each time.
    model = _function(files.path, str(files.function))()
    if not isinstance(model, torch.nn.Module):
        raise InputError(
            f"{files.path}: {files.function} should return a torch module, not {type(model).__name__}"
        )

    class Flattened(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model.float().cpu()

        def named(self, images: Any) -> dict[str, Any]:
            return {name: x for name, x in _leaves(self.model(images), "") if isinstance(x, torch.Tensor)}

        def forward(self, images: Any) -> tuple[Any, ...]:
            return tuple(self.named(images).values())

    (width, height), flattened = files.size or _USUAL_SIZE, Flattened().eval()
    shape = files.preprocess.get("channels", 3), height, width
    export_module(flattened, shape, target, list(flattened.named(torch.zeros(1, *shape))), files)
    names = getattr(model, "names", None)
    names = [names[index] for index in sorted(names)] if isinstance(names, Mapping) else names
    return Facts(parameter_count(model), tuple(map(str, names)) if isinstance(names, list | tuple) else None)


def _function(path: Path, name: str) -> Any:
    sys.dont_write_bytecode = True
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location(path.stem, path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    sys.modules.setdefault(path.stem, module)
    spec.loader.exec_module(module)
    if not callable(function := getattr(module, name, None)):
        own = (key for key, value in vars(module).items() if getattr(value, "__module__", "") == path.stem)
        raise InputError(f"{path}: it has no function '{name}'; {suggest(name, own)}")
    return function


def _leaves(value: Any, name: str) -> Iterator[tuple[str, Any]]:
    """An output is named by the keys and positions that lead to it: `boxes`, `scores.2` or `output.0`."""
    value = value._asdict() if hasattr(value, "_asdict") else value
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _leaves(item, f"{name}.{key}".removeprefix("."))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{name or 'output'}.{index}")
    else:
        yield name or "output", value


MODULE = Framework("torch", ("torch",), _identify, _export)
