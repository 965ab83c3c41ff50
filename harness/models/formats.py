"""The table of model formats."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from harness.models.darknet.importer import model_from_darknet, outline_from_darknet
from harness.models.model import Model, ModelFiles, Outline
from harness.models.onnx.importer import model_from_onnx, outline_from_onnx
from harness.models.tensorflow.graphdef import read_graphdef
from harness.models.tensorflow.lite import read_tflite
from harness.models.tensorflow.ssd import model_from_ssd, outline_from_ssd
from harness.support.errors import InputError


class ModelFormat(NamedTuple):
    title: str
    model: Callable[[ModelFiles], Model]
    outline: Callable[[ModelFiles], Outline]
    settings: tuple[str, ...] = ()
    """Those keys of a model that only this format has."""


MODEL_FORMATS = {
    ".cfg": ModelFormat("Darknet cfgs", model_from_darknet, outline_from_darknet, ("weights", "dialect")),
    ".onnx": ModelFormat("ONNX models", model_from_onnx, outline_from_onnx, ("layout",)),
    ".tflite": ModelFormat(
        "TFLite models", partial(model_from_ssd, read_tflite), partial(outline_from_ssd, read_tflite)
    ),
    ".pb": ModelFormat(
        "frozen graphs", partial(model_from_ssd, read_graphdef), partial(outline_from_ssd, read_graphdef)
    ),
}
_ADVICE = {
    **dict.fromkeys((".weights", ".wts"), "; give the cfg as the model, and this file as its `weights`"),
    **dict.fromkeys((".pt", ".pth", ".safetensors"), "; export it to ONNX"),
    **dict.fromkeys((".engine", ".plan", ".trt"), "; give the model that the engine was built from"),
}


def format_of(path: Path) -> ModelFormat:
    suffix = path.suffix.lower()
    if suffix not in MODEL_FORMATS:
        raise InputError(
            f"{path}: a model's name should end in {', '.join(MODEL_FORMATS)}, "
            f"or .txt for a DeepStream config{_ADVICE.get(suffix, '')}"
        )
    return MODEL_FORMATS[suffix]


def load_model(files: ModelFiles) -> Model:
    return format_of(files.path).model(files)
