"""Importers, from users' files to a `Model`."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness.errors import InputError
from harness.models.darknet import model_from_darknet, outline_from_darknet
from harness.models.model import Model, ModelFiles, Outline
from harness.models.onnx.importer import model_from_onnx, outline_from_onnx
from harness.models.tensorflow.graphdef import read_graphdef
from harness.models.tensorflow.lite import read_tflite
from harness.models.tensorflow.ssd import model_from_ssd, outline_from_ssd


class Format(NamedTuple):
    model: Callable[[ModelFiles], Model]
    outline: Callable[[ModelFiles], Outline]
    settings: tuple[str, ...] = ()
    """Those keys of a model that only this format has."""


_FORMATS = {
    ".cfg": Format(model_from_darknet, outline_from_darknet, ("weights", "dialect")),
    ".onnx": Format(model_from_onnx, outline_from_onnx, ("layout",)),
    ".tflite": Format(partial(model_from_ssd, read_tflite), partial(outline_from_ssd, read_tflite)),
    ".pb": Format(partial(model_from_ssd, read_graphdef), partial(outline_from_ssd, read_graphdef)),
}
_ADVICE = {
    **dict.fromkeys((".weights", ".wts"), "; give the cfg as the model, and this file as its `weights`"),
    **dict.fromkeys((".pt", ".pth", ".safetensors"), "; export it to ONNX"),
    **dict.fromkeys((".engine", ".plan", ".trt"), "; give the model that the engine was built from"),
}


def format_of(path: Path) -> Format:
    suffix = path.suffix.lower()
    if suffix not in _FORMATS:
        raise InputError(
            f"{path}: a model's name should end in {', '.join(_FORMATS)}, or .txt for a DeepStream config"
            + _ADVICE.get(suffix, "")
        )
    return _FORMATS[suffix]


def importer_for(path: Path) -> Callable[[ModelFiles], Model]:
    return format_of(path).model


def load_model(files: ModelFiles) -> Model:
    return importer_for(files.path)(files)
