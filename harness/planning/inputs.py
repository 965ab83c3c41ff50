"""An experiment's models and data set: found, read and checked."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from harness.backends.base import Platform
from harness.data.annotations import DataSource
from harness.data.classes import class_count, fitted_names, likely_class_count, match_categories
from harness.data.dataset import Dataset, load_dataset
from harness.data.images import ImageFile
from harness.data.names_files import names_from_value, read_names
from harness.experiment.deepstream import entry_from_config, is_deepstream_config
from harness.experiment.fields import Settings, as_list
from harness.experiment.model_entry import ModelEntry
from harness.experiment.schema import DatasetEntry, Postprocess, Sweep
from harness.graph.names import INPUT
from harness.models import zoo
from harness.models.engine import ReadyEngine, is_engine
from harness.models.formats import MODEL_FORMATS, format_of, load_model
from harness.models.model import FixedBatch, Model, ModelFiles
from harness.models.onnx.sampling import IMAGES
from harness.models.own_nms import OwnNms, within
from harness.models.reading import naming_file
from harness.passes.int8.record import FROM_FILE
from harness.passes.precisions import QUANTISED
from harness.planning import engine_sweep
from harness.planning.engine_import import import_engine
from harness.planning.sweep import Trial, reason_to_skip
from harness.support.console import warn
from harness.support.digests import file_digests
from harness.support.errors import InputError
from harness.support.files import content_key
from harness.tasks.base import TaskSettings
from harness.tasks.boxes.head import Thresholds
from harness.tasks.boxes.postprocess import AnyHead, Choices, settle
from harness.tasks.boxes.table import TableHead
from harness.tasks.preprocess import Preprocess, Size
from harness.tasks.table import task_name


@dataclass(frozen=True)
class CheckedModel:
    """A model that imports. Its graph is not kept, since a sweep may hold many large ones."""

    entry: ModelEntry
    files: ModelFiles
    preprocess: Preprocess
    head: AnyHead
    names: tuple[str, ...] | None
    stored: Choices = Choices()  # noqa: RUF009
    fixed_batch: FixedBatch | None = None
    input_name: str = INPUT
    graph_sha256: str = ""
    params: int | None = None
    note: str | None = None
    best_class_shown: bool = False
    choices: int | None = None
    without_qdq: str | None = None
    own_nms: OwnNms | None = None
    varying_shapes: bool = False
    engine: ReadyEngine | None = None
    quantised: "CheckedModel | None" = None
    """A quantised export with its Q/DQ, whereas this is without."""
    own_shape: Size | None = None
    flops: int | None = None
    keeps_nms: bool = False
    source_key: str | None = None
    """Names its files by their content."""

    @property
    def size(self) -> Size:
        return self.preprocess.size

    @property
    def task(self) -> str:
        return task_name(self.head)

    @property
    def settings(self) -> TaskSettings:
        return TaskSettings(tuple(self.entry.sigmas or ()) or None, self.entry.mask_kib)

    def categories(self, dataset: Dataset) -> tuple[int | None, ...] | None:
        """Return the category id of each class, or None if the weights are not worth scoring."""
        entry = self.entry
        if entry.weights == "random":
            return None
        classes, truth = self.head.classes, dataset.annotations
        if classes is None and isinstance(self.head, TableHead):  # Only DETRs are trained with a parent.
            classes = likely_class_count(truth, self.choices, counts_parents=not self.head.nms)
        return match_categories(entry.label, classes, self.names, entry.category_ids, truth)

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
            if defaults and self.best_class_shown:
                stored = replace(stored, multi_label=False)
            wishes = chosen(general), chosen(self.entry.postprocess)
            if self.own_nms:  # Only the model's own keys change the file's thresholds, and only in our NMS.
                own = within(self.stored, wishes[1]) if trial and self.runs_own_nms(trial) else wishes[1]
                wishes = within(self.stored, wishes[0]), own
            return settle(self.head, stored, *wishes)

    @property
    def cpu_batch(self) -> int:
        return self.fixed_batch.batch if self.fixed_batch else 1

    def fixed_values(self, sweep: Sweep) -> dict[str, list[Any]]:
        """Return the values, by row field, that its file puts in place of the experiment's."""
        if self.engine:
            return engine_sweep.fixed_values(self.engine, sweep)
        own = {"calibration": [FROM_FILE], "precision": sweep.given().get("precision", QUANTISED)}
        return own if self.quantised else {}

    def runs_own_nms(self, trial: Trial) -> bool:
        return self.own_nms is not None and trial.graph == "exported"

    def has_varying_shapes(self, trial: Trial) -> bool:
        own = self.own_nms if self.runs_own_nms(trial) else None
        return self.varying_shapes or bool(own and not own.is_plugin)

    def reason_to_skip(self, trial: Trial, platform: Platform | None) -> str | None:
        if self.engine and (reason := engine_sweep.reason_to_skip(self.engine, trial)):
            return reason
        batch = self.own_nms.batch if self.own_nms and self.runs_own_nms(trial) else None
        if batch and {trial.range.min, trial.range.max} != {batch}:
            return (
                f"the file's own NMS takes only a batch of {batch}; `graph: optimised` replaces it with ours"
            )
        if platform and not platform.has_nms and self.has_varying_shapes(trial):
            return f"{trial.backend} cannot run the file's NonMaxSuppression"
        return reason_to_skip(trial, platform, self.entry.calibration_table is not None, self.size)

    def threshold_note(self, thresholds: Thresholds) -> str | None:
        if not (
            self.own_nms and thresholds.score == self.stored.score and thresholds.score > Thresholds.score
        ):
            return None
        return (
            f"{self.entry.label}: the score threshold of {thresholds.score:g} in its file lowers AP, for "
            f"which {Thresholds.score:g} is usual. With `graph: optimised`, the model's own "
            "`postprocess` replaces it."
        )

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
    entry = entry.model_copy(update={"size": entry.size or size})
    if entry.module:
        file, _, function = entry.module.rpartition(":")
        files = ModelFiles(Path(file), function=function)
    elif entry.path is None:
        files = zoo.MODELS[entry.label].files(weights=weights and entry.weights is None)
    else:
        files = ModelFiles(entry.path)
        if is_deepstream_config(files.path):
            entry, files = entry_from_config(entry, files.path)
        if weights and "weights" in format_of(files.path).settings:
            files = replace(files, weights=_weights_beside(files.path))
    for key in ("weights", "dialect", "layout", "plugin_library"):
        if getattr(entry, key) is not None and key not in format_of(files.path).settings:
            kinds = dict.fromkeys(x.title for x in MODEL_FORMATS.values() if key in x.settings)
            raise InputError(f"{files.path}: `{key}` is only for {' and '.join(kinds)}")
    if entry.weights is not None:
        files = replace(files, weights=None if entry.weights == "random" else entry.weights)
    files = replace(files, plugin_libraries=tuple(entry.plugin_library or ()))
    layout, changes = entry.layout or files.layout, entry.preprocess.changes()
    return entry, replace(files, size=entry.size, dialect=entry.dialect, layout=layout, preprocess=changes)


def _weights_beside(cfg: Path) -> Path:
    binary, text = cfg.with_suffix(".weights"), cfg.with_suffix(".wts")
    return text if text.exists() and not binary.exists() else binary


def import_checked(
    entry: ModelEntry,
    size: Size | None = None,
    images: Sequence[ImageFile] = (),
    make: bool = True,
    engines: bool = False,
) -> tuple[CheckedModel, Model]:
    """The outputs' values are looked at on the first `images`. Without `make`, no checkpoint is exported.

    A ready-made engine is an error, unless the caller takes `engines`.
    """
    entry, files = resolve_entry(entry, size)
    given, configured = _given_names(entry), files.classes
    said = class_count(given) if given else len(entry.category_ids or ()) or configured
    load = import_engine if is_engine(files.path) and engines else load_model
    model = load(replace(files, classes=said, images=tuple(images[:IMAGES]), make=make))
    names, head = model.names or (zoo.MODELS[entry.label].names if entry.is_from_zoo else None), model.head
    if given is not None:
        names = fitted_names(given, head.classes)
    if isinstance(head, TableHead) and head.classes is None:
        head = replace(head, classes=len(names or entry.category_ids or ()) or configured)
    names_source = entry.names if isinstance(entry.names, Path) else "`names`"
    for what, listed in ((names_source, names), ("`category_ids`", entry.category_ids)):
        if listed is not None and len(listed) != head.classes:
            raise InputError(f"{files.path} has {head.classes} classes, but {what} lists {len(listed)}")
    count = model.head.classes or model.choices or head.classes
    if configured and count and not 0 <= configured - count <= 1:  # It may count a background.
        warn(f"{files.path} has {count} classes, but its config has num-detected-classes={configured}")
    if files.preprocess.get("channels", channels := model.preprocess.channels) != channels:
        raise InputError(
            f"{files.path}: its input has {channels} channel(s), "
            f"so its color cannot be {entry.preprocess.color}"
        )
    preprocess = replace(model.preprocess, **files.preprocess)
    checked = CheckedModel(
        entry,
        model.settled or files,
        preprocess,
        head,
        names,
        model.postprocess,
        model.fixed_batch,
        model.input_name,
        params=model.params,
        note=_note(entry, model, preprocess),
        best_class_shown=model.best_class_shown,
        choices=model.choices,
        without_qdq=model.without_qdq,
        own_nms=model.own_nms,
        engine=model.engine,
        varying_shapes=model.varying_shapes,
        own_shape=model.own_shape,
        flops=model.flops,
        keeps_nms=model.keeps_nms,
    )
    return checked, replace(model, preprocess=preprocess, head=head, names=names)


def _given_names(entry: ModelEntry) -> tuple[str, ...] | None:
    if isinstance(entry.names, Path):
        return read_names(entry.names)
    return None if entry.names is None else names_from_value(entry.names, f"{entry.label}: `names`")


def _note(entry: ModelEntry, model: Model, used: Preprocess) -> str | None:
    """Say how it runs other than as its authors evaluate it."""
    usual, caveats = model.preprocess, list(model.caveats)
    if model.own_shape and not entry.preprocess.own_shape:
        how = "" if model.engine else ", as `preprocess: {own_shape: true}` does"
        caveats.append(
            f"its authors evaluate each image at its own shape{how}, "
            "whereas it runs at one size here, which lowers AP"
        )
    if model.usual_preprocess:
        if used.letterbox != usual.letterbox:
            ours, theirs = ("letterboxed", "stretched")[:: 1 if used.letterbox else -1]
            caveats.append(f"its images are {ours}, whereas such models are evaluated on {theirs} ones")
        if used.interpolation != usual.interpolation:
            caveats.append(
                f"it has {used.interpolation}'s resize, "
                f"whereas such models are evaluated with {usual.interpolation}'s"
            )
    return f"{entry.label}: {'; '.join(caveats)}." if caveats else None


def check_model(
    entry: ModelEntry,
    size: Size | None = None,
    images: Sequence[ImageFile] = (),
    make: bool = True,
    engines: bool = False,
) -> CheckedModel:
    checked, model = import_checked(entry, size, images, make, engines)
    paths = filter(None, (checked.files.path, checked.files.weights))
    source = model.engine.sha256 if model.engine else model.source_digest or file_digests(paths)
    checked = replace(checked, source_key=content_key(source))
    quantised = None
    if checked.without_qdq:
        files = replace(checked.files, keep_qdq=True)
        kept = load_model(files)
        if bool(kept.own_nms) != bool(model.own_nms):
            raise InputError(f"{files.path}: it has Q/DQ around its NMS; quantise only its network")
        quantised = replace(checked, files=files, graph_sha256=graph_digest(kept), own_nms=kept.own_nms)
    return replace(checked, graph_sha256=graph_digest(model), quantised=quantised)


def graph_digest(model: Model) -> str:
    return model.engine.sha256 if model.engine else hashlib.sha256(model.serialised()).hexdigest()


def data_source(entry: DatasetEntry) -> DataSource:
    annotations, images = (
        (entry.annotations, entry.images) if entry.annotations else zoo.DATASETS[str(entry.name)]()
    )
    return DataSource(annotations, images, entry.split, entry.orientation)


def check_dataset(entry: DatasetEntry) -> Dataset:
    annotations, images, split, orientation = data_source(entry)
    return load_dataset(
        annotations, images, entry.limit, entry.decoder == "auto", orientation, entry.format, split
    )
