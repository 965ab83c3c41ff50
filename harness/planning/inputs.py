"""An experiment's models and data set: found, read and checked."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path

from harness.data.classes import fitted_names, match_categories, read_names
from harness.data.dataset import Dataset, load_dataset
from harness.experiment.deepstream import entry_from_config, is_deepstream_config
from harness.experiment.fields import Settings, as_list
from harness.experiment.model_entry import ModelEntry
from harness.experiment.schema import DatasetEntry, Postprocess
from harness.graph.names import INPUT
from harness.models import zoo
from harness.models.formats import MODEL_FORMATS, format_of, load_model
from harness.models.model import FixedBatch, Model, ModelFiles
from harness.models.reading import naming_file
from harness.planning.sweep import Trial
from harness.support.errors import InputError
from harness.tasks.boxes.head import Thresholds
from harness.tasks.boxes.postprocess import AnyHead, Choices, settle
from harness.tasks.boxes.table import TableHead
from harness.tasks.preprocess import Preprocess, Size


@dataclass(frozen=True)
class CheckedModel:
    """A model that imports. Its graph is not kept, since a sweep may hold many large ones."""

    entry: ModelEntry
    files: ModelFiles
    preprocess: Preprocess
    head: AnyHead
    names: tuple[str, ...] | None
    task: str
    stored: Choices = Choices()  # noqa: RUF009
    fixed_batch: FixedBatch | None = None
    input_name: str = INPUT
    graph_sha256: str = ""

    def categories(self, dataset: Dataset) -> tuple[int | None, ...] | None:
        """Return the category id of each class, or None if the weights are not worth scoring."""
        entry = self.entry
        if entry.weights == "random":
            return None
        return match_categories(
            entry.label, self.head.classes, self.names, entry.category_ids, dataset.annotations
        )

    def settle(
        self, general: Postprocess, defaults: Choices | None = None, trial: Trial | None = None
    ) -> tuple[AnyHead, Thresholds]:
        """`defaults` take the place of the usual ones, for settings that the model does not bring.

        Of a list, the trial's value counts, or else the first.
        """
        taken = trial.section("postprocess") if trial else {}

        def chosen(section: Settings) -> Choices:
            lists = {key: as_list(x) for key, x in section.given().items()}
            return Choices(**{key: taken[key] if taken.get(key) in x else x[0] for key, x in lists.items()})

        with naming_file(self.files.path):
            stored = self.stored.over(defaults or Choices())
            return settle(self.head, stored, chosen(general), chosen(self.entry.postprocess))

    def require_batches(self, *batches: int) -> None:
        if self.fixed_batch and (others := set(batches) - {self.fixed_batch.batch}):
            raise InputError(
                f"{self.files.path}: it runs only at batch {self.fixed_batch.batch}, not {max(others)}: "
                f"{self.fixed_batch.reason}. Export it with a dynamic batch"
            )


def resolve_entry(
    entry: ModelEntry, size: Size | None = None, weights: bool = True
) -> tuple[ModelEntry, ModelFiles]:
    """Find an entry's files, through the zoo or a DeepStream config. `size` applies unless it has its own.

    Without `weights`, they are left out unless the entry names them.
    """
    entry, likely = entry.model_copy(update={"size": entry.size or size}), None
    if entry.path is None:
        files = zoo.MODELS[entry.label].files(weights=weights and entry.weights is None)
    else:
        path = entry.path
        if is_deepstream_config(path):
            entry, likely = entry_from_config(entry, path), "deepstream"
        path = entry.path or path
        beside = weights and "weights" in format_of(path).settings
        files = ModelFiles(path, _weights_beside(path) if beside else None)
    for key in ("weights", "dialect", "layout"):
        if getattr(entry, key) is not None and key not in format_of(files.path).settings:
            kinds = (x.title for x in MODEL_FORMATS.values() if key in x.settings)
            raise InputError(f"{files.path}: `{key}` is only for {' and '.join(kinds)}")
    if entry.weights is not None:
        files = replace(files, weights=None if entry.weights == "random" else entry.weights)
    layout = entry.layout or files.layout
    return entry, replace(files, size=entry.size, dialect=entry.dialect, layout=layout, likely_layout=likely)


def _weights_beside(cfg: Path) -> Path:
    binary, text = cfg.with_suffix(".weights"), cfg.with_suffix(".wts")
    return text if text.exists() and not binary.exists() else binary


def import_checked(entry: ModelEntry, size: Size | None = None) -> tuple[CheckedModel, Model]:
    entry, files = resolve_entry(entry, size)
    model = load_model(files)
    names, head = model.names or (None if entry.path else zoo.MODELS[entry.label].names), model.head
    if entry.names is not None:
        given = read_names(entry.names) if isinstance(entry.names, Path) else tuple(entry.names)
        names = fitted_names(given, head.classes)
    if isinstance(head, TableHead) and head.classes is None:
        head = replace(head, classes=len(names or entry.category_ids or ()) or None)
    names_source = entry.names if isinstance(entry.names, Path) else "`names`"
    for what, listed in ((names_source, names), ("`category_ids`", entry.category_ids)):
        if listed is not None and len(listed) != head.classes:
            raise InputError(f"{files.path} has {head.classes} classes, but {what} lists {len(listed)}")
    with naming_file(files.path):
        preprocess = entry.preprocess.applied_to(model.preprocess)
    checked = CheckedModel(
        entry,
        files,
        preprocess,
        head,
        names,
        model.task,
        model.postprocess,
        model.fixed_batch,
        model.input_name,
    )
    return checked, replace(model, preprocess=preprocess, head=head, names=names)


def check_model(entry: ModelEntry, size: Size | None = None) -> CheckedModel:
    checked, model = import_checked(entry, size)
    return replace(checked, graph_sha256=hashlib.sha256(model.serialised()).hexdigest())


def dataset_files(entry: DatasetEntry) -> tuple[Path, Path]:
    """Return the annotations and the image folder."""
    own = (entry.annotations, entry.images) if entry.annotations and entry.images else None
    return own or zoo.DATASETS[str(entry.name)]()


def check_dataset(entry: DatasetEntry) -> Dataset:
    on_gpu = entry.decoder == "auto"
    return load_dataset(*dataset_files(entry), entry.limit, on_gpu, entry.orientation, entry.format)
