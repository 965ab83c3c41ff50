"""The graph that each trial builds from. FP16 and INT8 need images for theirs, so it is cached by content."""

from collections.abc import Callable
from contextlib import nullcontext, suppress
from dataclasses import asdict, dataclass, replace

import onnx
from filelock import FileLock
from pydantic import TypeAdapter

from harness import __version__
from harness.backends.base import Calibrator, Platform
from harness.backends.cache import has_graph, store_graph
from harness.console import Reporter, progress, say, warn
from harness.data.calibration import Sample, find_sample, held_out_sample
from harness.data.dataset import Dataset
from harness.errors import InputError
from harness.experiment.inputs import CheckedModel, dataset_files
from harness.experiment.schema import Calibration, Experiment
from harness.experiment.sweep import Trial
from harness.files import cache_dir, content_key, file_digest, read_json, write_bytes, write_json
from harness.models import load_model
from harness.models.model import INPUT, Model
from harness.models.reading import blaming
from harness.precision import int8
from harness.precision.fp16 import fp16_from_fp32, needing_fp32, pin
from harness.precision.qdq import Placement
from harness.precision.ranges import Method
from harness.precision.table import Scales, read_table, renamed, table_from_scales
from harness.precision.view import View
from harness.results.quantisation import Quantisation


@dataclass(frozen=True)
class Tuned:
    graph_sha256: str
    stored: bool = False
    """The graph is in the cache. Otherwise it follows from the model alone."""
    quantisation: Quantisation | None = None
    note: str | None = None
    calibrator: Calibrator | None = None


class Tuner:
    def __init__(self, experiment: Experiment) -> None:
        self._experiment, self._settings = experiment, experiment.calibration or Calibration()
        self._int8, source = "int8" in experiment.sweep.precision, self._settings.images
        self._sample: Sample | None = None
        with nullcontext() if self._int8 else suppress(InputError):  # FP16 can do without them.
            self._sample = find_sample(source, self._settings.count) if source else None
        self._held_out = self._int8 and self._settings.held_out and not source
        if self._held_out and not (experiment.dataset and experiment.dataset.limit):
            raise InputError("`calibration.held_out` needs a `dataset` with a `limit`")
        self._real = self._sample and self._sample.spread(int8.OVERFLOW_IMAGES)
        """The images on which FP16's range is checked."""
        self._done: dict[str, Tuned] = {}

    def compare_with(self, dataset: Dataset) -> None:
        """FP16 decides nothing but what overflows, so for that the data set's own images will do."""
        if self._held_out and (entry := self._experiment.dataset) and entry.limit:
            self._sample = held_out_sample(*dataset_files(entry), entry.limit, self._settings.count)
        self._real = (self._sample or Sample(dataset.files)).spread(int8.OVERFLOW_IMAGES)
        if self._sample and self._int8:
            _warn_of_overlap(self._sample, dataset)

    def check(self, model: CheckedModel) -> None:
        """Check that a model has what INT8 needs, and check its pinned layers and calibration table."""
        entry = model.entry
        by_table = entry.calibration_table and set(self._settings.method) == {"tensorrt"}
        if self._int8 and not (self._sample or self._held_out or by_table):
            raise InputError(
                "INT8 needs `calibration: {images: ...}`: a folder of images, or a file that lists them"
            )
        if self._int8 and (entry.fp16_layers or entry.int8_layers or entry.calibration_table):
            imported = load_model(model.files)
            placement = Placement(View(imported.graph))
            with blaming(model.files.path):
                spared, forced = (
                    int8.pinned(placement, layers or ()) for layers in (entry.fp16_layers, entry.int8_layers)
                )
                if both := spared & forced:
                    raise InputError(f"{int8.layer_of(min(both))} is in both `fp16_layers` and `int8_layers`")
            scales = _scales(model) if "tensorrt" in self._settings.method else None
            if scales is not None and 2 * len(scales.keys() & placement.tensors) < len(placement.tensors):
                raise InputError(
                    f"{entry.calibration_table}: it lacks most tensors of {model.files.path}, such as "
                    f"'{next(x for x in placement.tensors if x not in scales)}', so it is for another network"
                )

    def tune(self, model: CheckedModel, trial: Trial, platform: Platform) -> Tuned:
        if trial.calibration == "tensorrt":
            return self._by_tensorrt(model, platform)
        if trial.calibration:
            return self._by_harness(model, self._recipe(model, trial.calibration, platform))
        if trial.precision == "fp16" and self._real and model.entry.weights != "random":
            return self._fp16(model, self._real)
        return Tuned(model.graph_sha256[trial.precision])

    def _recipe(self, model: CheckedModel, method: Method, platform: Platform) -> int8.Recipe:
        entry, settings, split = model.entry, self._settings, self._settings.split_activations
        return int8.Recipe(
            method=method,
            percentile=settings.percentile,
            budget=settings.budget,
            equalise=settings.equalise,
            fp16_layers=tuple(entry.fp16_layers or ()),
            int8_layers=tuple(entry.int8_layers or ()),
            search=entry.weights != "random",
            split_activations=platform.fuses_int8_activations_slowly if split == "auto" else split,
        )

    def _fp16(self, model: CheckedModel, sample: Sample) -> Tuned:
        def make(imported: Model, report: Reporter) -> Tuned:
            if not (wide := int8.overflowing(imported, sample)):
                return Tuned(model.graph_sha256["fp16"])
            note = f"{len(wide)} tensors could overflow, so their layers stay in FP32."
            return _stored(fp16_from_fp32(imported.graph, wide), note=note)

        tuned = self._cached(
            model, "Checking FP16's range in", make, sample.digests, model.graph_sha256["fp16"]
        )
        return replace(tuned, note=tuned.note and f"{model.entry.label}: {tuned.note}")

    def _by_harness(self, model: CheckedModel, recipe: int8.Recipe) -> Tuned:
        sample, (head, thresholds) = self._sample, model.settle(self._experiment.postprocess)
        assert sample

        def make(imported: Model, report: Reporter) -> Tuned:
            say(f"Calibrating {model.entry.label} by {recipe.method} on {len(sample.files)} images")
            graph, account = int8.quantise(replace(imported, head=head), thresholds, sample, recipe, report)
            return _stored(graph, account)

        tuned = self._cached(model, "Calibrating", make, sample.digests, recipe, head, thresholds)
        return replace(tuned, note=_verdict(model.entry.label, tuned.quantisation, recipe))

    def _by_tensorrt(self, model: CheckedModel, platform: Platform) -> Tuned:
        scales, spared = _scales(model), model.entry.fp16_layers or ()
        if scales and not platform.has_calibrator:
            return self._cached(
                model,
                "Quantising",
                lambda x, _: _stored(*int8.quantise_from_scales(x, scales, spared)),
                scales,
                spared,
            )

        def make(imported: Model, report: Reporter) -> Tuned:
            pin(imported.graph, needing_fp32(View(imported.graph)))
            return _stored(imported.graph)

        tuned, sample = self._cached(model, "Preparing", make, "calibrator"), None if scales else self._sample
        key = content_key(
            tuned.graph_sha256, model.preprocess, sample.digests if sample else scales, platform.details
        )
        table = cache_dir("tuning") / f"{key}.table"
        if scales:
            write_bytes(table, table_from_scales(scales, platform.details["tensorrt"]))
        images = tuple(str(file.path) for file in sample.files) if sample else ()
        return replace(tuned, calibrator=Calibrator(str(table), images, model.preprocess))

    def _cached(
        self, model: CheckedModel, title: str, make: Callable[[Model, Reporter], Tuned], *inputs: object
    ) -> Tuned:
        key = content_key(title, model.graph_sha256["fp32"], model.preprocess, inputs, __version__)
        path = cache_dir("tuning") / f"{key}.json"
        if key not in self._done:
            with FileLock(path.with_suffix(".lock")):
                with suppress(InputError):
                    found = read_json(path, TypeAdapter(Tuned), "damaged")
                    if not found.stored or has_graph(found.graph_sha256):
                        return self._done.setdefault(key, found)
                imported = replace(load_model(model.files), preprocess=model.preprocess)
                with progress(f"{title} {model.entry.label}") as report:
                    self._done[key] = make(imported, report)
                write_json(path, asdict(self._done[key]))
        return self._done[key]


def _stored(
    graph: onnx.ModelProto, quantisation: Quantisation | None = None, note: str | None = None
) -> Tuned:
    return Tuned(store_graph(graph.SerializeToString(deterministic=True)), True, quantisation, note)


def _scales(model: CheckedModel) -> Scales | None:
    table = model.entry.calibration_table
    return renamed(read_table(table), model.input_name, INPUT) if table else None


def _verdict(name: str, account: Quantisation | None, recipe: int8.Recipe) -> str | None:
    if account is None or not recipe.search:
        return None
    if account.estimated_loss is None:
        return f"{name} finds too little in the calibration images to judge INT8 by, so no layer was spared."
    if account.estimated_loss > recipe.budget:
        return f"{name}: its `int8_layers` lose about {account.estimated_loss:.3f} AP, which is over budget."
    share = sum(layer.mac_share for layer in account.layers if layer.int8)
    return (
        f"{name}: only {share:.0%} of the multiply-adds are INT8; the INT8 report shows why."
        if share < 0.5
        else None
    )


def _warn_of_overlap(sample: Sample, dataset: Dataset) -> None:
    """Only files of the same size can be the same, so few of the data set's are read."""
    sizes, digests = {file.path.stat().st_size for file in sample.files}, set(sample.digests)
    alike = (file.path for file in dataset.files if file.path.stat().st_size in sizes)
    if shared := [path for path in alike if file_digest(path) in digests]:
        warn(
            f"the calibration and evaluation images overlap: {len(shared)} are in both, "
            f"such as {shared[0].name}, so INT8's AP may look better than it is"
        )
