"""The table of model formats."""

import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple, NoReturn

from harness.models import engine
from harness.models.checkpoints.framework import Framework
from harness.models.checkpoints.importer import model_from_checkpoint, outline_from_checkpoint
from harness.models.checkpoints.module import MODULE
from harness.models.checkpoints.transformers import HUB, TRANSFORMERS, is_on_hub
from harness.models.checkpoints.ultralytics import ULTRALYTICS
from harness.models.darknet.importer import model_from_darknet, outline_from_darknet
from harness.models.model import Model, ModelFiles, Outline
from harness.models.onnx.importer import model_from_onnx, outline_from_onnx
from harness.models.tensorflow.graphdef import read_graphdef
from harness.models.tensorflow.ssd import Ssd, model_from_ssd, outline_from_ssd
from harness.support.errors import InputError


class ModelFormat(NamedTuple):
    title: str
    model: Callable[[ModelFiles], Model]
    outline: Callable[[ModelFiles], Outline]
    settings: tuple[str, ...] = ()
    """Those keys of a model that only this format has."""
    resizable: bool = False
    """Whether its importer can make a graph for any input size."""


def _checkpoints(title: str, framework: Framework, *settings: str) -> ModelFormat:
    return ModelFormat(
        title,
        partial(model_from_checkpoint, framework),
        partial(outline_from_checkpoint, framework),
        settings,
        resizable=True,
    )


def _read_tflite(path: Path) -> Ssd:
    from harness.models.tensorflow.lite import read_tflite  # Its schema is hundreds of modules.

    return read_tflite(path)


def _no_graph(files: ModelFiles) -> NoReturn:
    raise InputError(
        f"{files.path}: an engine has no graph, which this needs; give the model that it was built from"
    )


MODEL_FORMATS = {
    ".cfg": ModelFormat(
        "Darknet cfgs", model_from_darknet, outline_from_darknet, ("weights", "dialect"), True
    ),
    ".onnx": ModelFormat("ONNX models", model_from_onnx, outline_from_onnx, ("layout",), True),
    ".tflite": ModelFormat(
        "TFLite models", partial(model_from_ssd, _read_tflite), partial(outline_from_ssd, _read_tflite)
    ),
    ".pb": ModelFormat(
        "frozen graphs", partial(model_from_ssd, read_graphdef), partial(outline_from_ssd, read_graphdef)
    ),
    ".pt": _checkpoints("Ultralytics checkpoints", ULTRALYTICS),
    ".py": _checkpoints("torch modules", MODULE, "layout"),
    **dict.fromkeys(
        engine.SUFFIXES, ModelFormat("engines", _no_graph, _no_graph, ("layout", "plugin_library"))
    ),
    HUB: _checkpoints("transformers models", TRANSFORMERS),
}
_ADVICE = {
    **dict.fromkeys((".weights", ".wts"), "; give the cfg as the model, and this file as its `weights`"),
    **dict.fromkeys((".pth", ".ckpt"), "; export it to ONNX, or give a `module` that loads it"),
    ".safetensors": "; for a transformers model, give its folder",
}


def is_model_path(path: Path) -> bool:
    """Whether its name shows that it is a model, even if not one that can be read."""
    return is_on_hub(path) or path.suffix.lower() in {*MODEL_FORMATS, *_ADVICE}


def format_of(path: Path) -> ModelFormat:
    suffix = path.suffix.lower()
    if is_on_hub(path) or (suffix not in MODEL_FORMATS and os.path.isdir(path)):  # noqa: PTH112
        return MODEL_FORMATS[HUB]
    if suffix not in MODEL_FORMATS:
        raise InputError(
            f"{path}: a model's name should end in {', '.join(x for x in MODEL_FORMATS if x != HUB)}, "
            f"or .txt for a DeepStream config, or start with {HUB}{_ADVICE.get(suffix, '')}"
        )
    return MODEL_FORMATS[suffix]


def load_model(files: ModelFiles) -> Model:
    kind = format_of(files.path)
    if files.free_size and not kind.resizable:
        raise InputError(f"{files.path}: {kind.title} run at one size at a time")
    return kind.model(files)
