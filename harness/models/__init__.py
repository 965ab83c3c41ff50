"""Importers, from users' files to a `Model`."""

from collections.abc import Callable
from pathlib import Path

from harness.errors import InputError
from harness.models.darknet import model_from_darknet
from harness.models.model import Model, ModelFiles

_IMPORTERS: dict[str, Callable[[ModelFiles], Model]] = {".cfg": model_from_darknet}


def importer_for(path: Path) -> Callable[[ModelFiles], Model]:
    importer = _IMPORTERS.get(path.suffix.lower())
    if importer is None:
        raise InputError(f"{path}: this version reads only Darknet models: a .cfg file and its weights")
    return importer


def load_model(files: ModelFiles) -> Model:
    return importer_for(files.path)(files)
