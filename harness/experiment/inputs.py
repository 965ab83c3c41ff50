"""An experiment's models and data set: found, read and checked."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from harness import zoo
from harness.data.classes import match_categories, read_names
from harness.data.dataset import Dataset, load_dataset
from harness.detect.head import Head
from harness.detect.preprocess import Preprocess
from harness.errors import InputError
from harness.experiment.schema import DatasetEntry, ModelEntry
from harness.models import importer_for, load_model
from harness.models.model import Model, ModelFiles
from harness.precision import Precision, graph_at_precision


@dataclass(frozen=True)
class CheckedModel:
    """A model that imports. Its graph is not kept, since a sweep may hold many large ones."""

    entry: ModelEntry
    files: ModelFiles
    preprocess: Preprocess
    head: Head
    names: tuple[str, ...] | None
    graph_sha256: dict[Precision, str]

    def categories(self, dataset: Dataset) -> tuple[int | None, ...] | None:
        """Return the category id of each class, or None if the weights are not worth scoring."""
        entry = self.entry
        if entry.weights == "random":
            return None
        return match_categories(
            entry.label, self.head.classes, self.names, entry.category_ids, dataset.annotations
        )


def import_entry(entry: ModelEntry) -> tuple[ModelFiles, Model, tuple[str, ...] | None]:
    """Return an entry's files, its model, and its class names if they are known."""
    files = _model_files(entry)
    if entry.layout is not None:
        raise InputError(f"{files.path}: `layout` is for ONNX models; a Darknet cfg describes its own heads")
    model = load_model(files)
    names = None if entry.path else zoo.MODELS[entry.label].names
    if entry.names is not None:
        names = read_names(entry.names) if isinstance(entry.names, Path) else tuple(entry.names)
    names_source = entry.names if isinstance(entry.names, Path) else "`names`"
    for what, given in ((names_source, names), ("`category_ids`", entry.category_ids)):
        if given is not None and len(given) != model.head.classes:
            raise InputError(f"{files.path} has {model.head.classes} classes, but {what} lists {len(given)}")
    return files, model, names


def check_model(entry: ModelEntry, precisions: Iterable[Precision]) -> CheckedModel:
    files, model, names = import_entry(entry)
    digests = {item: hashlib.sha256(graph_at_precision(model.graph, item)).hexdigest() for item in precisions}
    return CheckedModel(entry, files, model.preprocess, model.head, names, digests)


def _model_files(entry: ModelEntry) -> ModelFiles:
    if entry.path is None:
        files = zoo.MODELS[entry.label].files(weights=entry.weights is None)
    else:
        importer_for(entry.path)
        files = ModelFiles(entry.path, entry.path.with_suffix(".weights"))
    if entry.weights is None:
        return files
    return ModelFiles(files.path, None if entry.weights == "random" else entry.weights)


def check_dataset(entry: DatasetEntry) -> Dataset:
    own = (entry.annotations, entry.images) if entry.annotations and entry.images else None
    return load_dataset(
        *(own or zoo.DATASETS[str(entry.name)]()), entry.limit, allow_gpu=entry.decoder == "auto"
    )
