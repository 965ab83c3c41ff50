"""The graph that each trial builds from. What a pass makes is cached by content."""

import json
from contextlib import nullcontext, suppress
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock
from pydantic import TypeAdapter

from harness.backends.base import Calibrator, Platform
from harness.backends.engine_cache import has_graph
from harness.data.calibration import CalibrationImages, find_calibration_images, held_out_images
from harness.data.dataset import Dataset
from harness.data.formats import read_with_folder
from harness.experiment.model_entry import ModelEntry
from harness.experiment.schema import Calibration, Experiment
from harness.graph.index import GraphIndex
from harness.graph.names import INPUT, layer_of
from harness.models.formats import load_model
from harness.models.own_nms import OwnNms
from harness.models.reading import naming_file
from harness.passes.int8 import quantise
from harness.passes.int8.calibration_table import Scales, read_table, renamed, table_from_scales
from harness.passes.int8.qdq import QdqPlacement
from harness.passes.int8.ranges import Method
from harness.passes.int8.record import Quantisation
from harness.passes.optimise import Optimisations
from harness.passes.pinning import pin_layers
from harness.passes.precisions import PRECISIONS, QUANTISED
from harness.planning import graph_making
from harness.planning.engine_sweep import precision_note
from harness.planning.graph_making import GraphRequest, Maker, PreparedGraph
from harness.planning.inputs import CheckedModel, data_source
from harness.planning.sweep import Trial
from harness.support.cache_checksums import is_intact, read_entry, write_entry
from harness.support.child import ChildOptions, run_in_child
from harness.support.console import joined, progress, say, warn
from harness.support.errors import HarnessError, InputError
from harness.support.files import cache_dir, content_key
from harness.support.version import __version__
from harness.tasks.boxes.head import Head
from harness.tasks.boxes.table import TableHead
from harness.tasks.stem import LEAST_CAPABILITY

_PREPARED = TypeAdapter(PreparedGraph)


class PreparationError(HarnessError):
    """It costs only the trials that need this graph."""

    def __init__(self, message: str, log: Path) -> None:
        super().__init__(message)
        self.log = log


class _Source(NamedTuple):
    model: CheckedModel
    optimisations: Optimisations


class GraphPreparer:
    def __init__(self, experiment: Experiment, make: bool = True) -> None:
        """Without `make`, a graph that is not in the cache is a `PreparationError`."""
        self._makes = make
        self._experiment, self._settings = experiment, experiment.calibration or Calibration()
        self._int8, source = not set(QUANTISED).isdisjoint(experiment.sweep.precision), self._settings.images
        self._sample: CalibrationImages | None = None
        with nullcontext() if self._int8 else suppress(InputError):  # FP16 can do without them.
            self._sample = find_calibration_images(source, self._settings.count) if source else None
        self._held_out = self._int8 and self._settings.held_out and not source
        if self._held_out and not (experiment.dataset and experiment.dataset.limit):
            raise InputError("`calibration.held_out` needs a `dataset` with a `limit`")
        self._real = self._sample and self._sample.spread(quantise.OVERFLOW_IMAGES)
        """The images on which FP16's range is checked."""
        self._compared: Dataset | None = None
        self._done: dict[str, PreparedGraph | PreparationError] = {}

    def compare_with(self, dataset: Dataset) -> None:
        """FP16 decides nothing but what overflows, so for that the data set's own images will do."""
        if dataset is self._compared:
            return
        self._compared = dataset
        if self._held_out and (entry := self._experiment.dataset) and entry.limit:
            truth, folder = read_with_folder(data_source(entry), entry.format)
            self._sample = held_out_images(truth, folder, entry.limit, self._settings.count)
        self._real = (self._sample or CalibrationImages(dataset.files)).spread(quantise.OVERFLOW_IMAGES)
        if self._sample and self._int8:
            _warn_of_overlap(self._sample, dataset)

    def require_images(self, entry: ModelEntry) -> None:
        by_table = entry.calibration_table and set(self._settings.method) == {"tensorrt"}
        if self._int8 and not (self._sample or self._held_out or by_table):
            raise InputError(
                "INT8 needs `calibration: {images: ...}`: a folder of images, or a file that lists them"
            )

    def check(self, model: CheckedModel) -> None:
        """Check that a model has what INT8 needs, and check its pinned layers and calibration table."""
        entry = model.entry
        if model.engine:
            if entry.fp32_layers or entry.fp16_layers or entry.int8_layers:
                raise InputError(f"{model.files.path}: an engine has no graph whose layers could be pinned")
            return
        if entry.fp32_layers:
            graph = load_model(model.files).graph
            with naming_file(model.files.path):
                pin_layers(graph, entry.fp32_layers)
        if model.quantised:
            if entry.fp16_layers or entry.int8_layers:
                raise InputError(
                    f"{model.files.path}: its own Q/DQ decides which layers run in INT8, "
                    "so it takes no `fp16_layers` or `int8_layers`"
                )
            return
        self.require_images(entry)
        if self._int8 and (entry.fp16_layers or entry.int8_layers or entry.calibration_table):
            imported = load_model(model.files)
            placement = QdqPlacement(GraphIndex(imported.graph))
            with naming_file(model.files.path):
                spared, forced = (
                    quantise.pinned(placement, layers or ())
                    for layers in (entry.fp16_layers, entry.int8_layers)
                )
                if both := spared & forced:
                    raise InputError(f"{layer_of(min(both))} is in both `fp16_layers` and `int8_layers`")
            scales = _scales(model) if "tensorrt" in self._settings.method else None
            if scales is not None and 2 * len(scales.keys() & placement.tensors) < len(placement.tensors):
                raise InputError(
                    f"{entry.calibration_table}: it lacks most tensors of {model.files.path}, such as "
                    f"'{next(x for x in placement.tensors if x not in scales)}', so it is for another network"
                )

    def prepare(self, model: CheckedModel, trial: Trial, platform: Platform) -> PreparedGraph:
        if model.engine:
            return PreparedGraph(
                model.graph_sha256, note=precision_note(model.entry.label, model.engine, trial)
            )
        optimisations, label = _optimisations(model, trial, platform), model.entry.label
        if model.quantised and trial.calibration:
            prepared = self._from_file(_Source(model := model.quantised, optimisations), platform)
        else:
            prepared = self._from_floats(_Source(model, optimisations), trial, platform)
            taken_out = model.without_qdq and f"{label}: in {trial.precision}, {model.without_qdq}."
            prepared = replace(prepared, note=joined(taken_out, prepared.note))
        if model.own_nms and model.runs_own_nms(trial):
            return self._with_own_nms(model, model.own_nms, prepared, platform)
        return replace(prepared, replaces_nms=bool(model.own_nms))

    def _with_own_nms(
        self, model: CheckedModel, own: OwnNms, network: PreparedGraph, platform: Platform
    ) -> PreparedGraph:
        if own.is_plugin and not platform.has_nms_plugins:
            note = (
                f"{model.entry.label}: only TensorRT has {own.operator}, so ours runs, with its thresholds."
            )
            return replace(network, note=joined(network.note, note), replaces_nms=True)
        make = partial(graph_making.ending_in_nms, network.graph_sha256)
        whole = self._cached(
            _Source(model, Optimisations()), "Adding the NMS of", make, network.graph_sha256, own
        )
        return replace(network, graph_sha256=whole.graph_sha256, stored=True, rows=own.rows)

    def _from_file(self, source: _Source, platform: Platform) -> PreparedGraph:
        sample, label = self._real, source.model.entry.label
        make = partial(graph_making.from_file, platform, sample)
        traits = platform.obeys_types, platform.fails_on_gate_scales
        prepared = self._cached(source, "Taking the scales of", make, sample and sample.digests, traits)
        overflow = prepared.note and f"{label}: {prepared.note}"
        return replace(prepared, note=joined(overflow, _little_int8(label, prepared.quantisation)))

    def _from_floats(self, source: _Source, trial: Trial, platform: Platform) -> PreparedGraph:
        model = source.model
        if trial.calibration == "tensorrt":
            return self._by_tensorrt(source, platform)
        if trial.calibration:
            return self._by_harness(source, self._int8_options(model, trial.calibration, platform))
        if PRECISIONS[trial.precision].convert or source.optimisations.decoding:
            return self._converted(source, trial.precision)
        return PreparedGraph(model.graph_sha256)

    def _int8_options(self, model: CheckedModel, method: Method, platform: Platform) -> quantise.Int8Options:
        entry, settings, split = model.entry, self._settings, self._settings.split_activations
        return quantise.Int8Options(
            method=method,
            percentile=settings.percentile,
            budget=settings.budget,
            equalise=settings.equalise,
            fp16_layers=tuple(entry.fp16_layers or ()),
            int8_layers=tuple(entry.int8_layers or ()),
            search=entry.weights != "random",
            split_activations=platform.fuses_int8_activations_slowly if split == "auto" else split,
            half_scales=platform.obeys_types,
        )

    def _converted(self, source: _Source, precision: str) -> PreparedGraph:
        model = source.model
        sample = (
            self._real if PRECISIONS[precision].may_overflow and model.entry.weights != "random" else None
        )
        make = partial(graph_making.converted, precision, sample)
        prepared = self._cached(source, f"Making the {precision} graph of", make, sample and sample.digests)
        return replace(prepared, note=prepared.note and f"{model.entry.label}: {prepared.note}")

    def _by_harness(self, source: _Source, options: quantise.Int8Options) -> PreparedGraph:
        """Of swept thresholds the first count, so that all of them share one graph and engine."""
        model = source.model
        sample, (head, thresholds) = self._sample, model.settle(self._experiment.postprocess)
        assert sample
        make = partial(graph_making.calibrated, sample, options, head, thresholds)
        news = f"Calibrating {model.entry.label} by {options.method} on {len(sample.files)} images"
        prepared = self._cached(
            source, "Calibrating", make, sample.digests, options, head, thresholds, news=news
        )
        return replace(prepared, note=_verdict(model.entry.label, prepared.quantisation, options))

    def _by_tensorrt(self, source: _Source, platform: Platform) -> PreparedGraph:
        model = source.model
        scales, spared = _scales(model), model.entry.fp16_layers or ()
        if scales and not platform.has_calibrator:
            make = partial(graph_making.from_scales, scales, spared, platform.obeys_types)
            return self._cached(source, "Quantising", make, scales, spared, platform.obeys_types)
        prepared = self._cached(source, "Preparing", graph_making.for_calibrator, "calibrator")
        sample = None if scales else self._sample
        key = content_key(
            prepared.graph_sha256, model.preprocess, sample.digests if sample else scales, platform.details
        )
        table = cache_dir("tuning") / f"{key}.table"
        if scales and not is_intact(table):
            write_entry(table, table_from_scales(scales, platform.details["tensorrt"]))
        images = tuple(str(file.path) for file in sample.files) if sample else ()
        return replace(prepared, calibrator=Calibrator(str(table), images, model.preprocess))

    def _cached(
        self, source: _Source, title: str, make: Maker, *inputs: object, news: str | None = None
    ) -> PreparedGraph:
        model, optimisations = source
        made_from = model.graph_sha256, model.preprocess, model.head, optimisations, inputs
        key = content_key(title, made_from, __version__, *model.entry.fp32_layers or ())
        path = cache_dir("tuning") / f"{key}.json"
        if key not in self._done and not self._makes:
            self._done[key] = _read_prepared(path) or PreparationError("it is not made yet", path)
        elif key not in self._done:
            with FileLock(path.with_suffix(".lock")):
                self._done[key] = _read_prepared(path) or self._make(source, title, make, path, news)
        if isinstance(outcome := self._done[key], PreparationError):
            raise outcome
        return outcome

    def _make(
        self, source: _Source, title: str, make: Maker, path: Path, news: str | None
    ) -> PreparedGraph | PreparationError:
        if news:
            say(news)
        model, optimisations = source
        pins = model.entry.fp32_layers or ()
        job = GraphRequest(model.files, model.graph_sha256, model.preprocess, make, optimisations, pins)
        log, limit = path.with_suffix(".log"), self._experiment.timeout.limit("build_seconds")
        try:
            with progress(f"{title} {model.entry.label}") as report:
                prepared = run_in_child(graph_making.make_graph, job, log, report, ChildOptions(stall=limit))
        except InputError:
            raise
        except HarnessError as error:
            return PreparationError(f"{title.lower()} {model.entry.label} failed: {error}", log)
        write_entry(path, json.dumps(asdict(prepared)).encode())
        return prepared


def _read_prepared(path: Path) -> PreparedGraph | None:
    found = _PREPARED.validate_json(data) if (data := read_entry(path)) else None
    stored = (found.graph_sha256, found.whole_sha256) if found and found.stored else ()
    return found if all(map(has_graph, filter(None, stored))) else None


def _optimisations(model: CheckedModel, trial: Trial, platform: Platform) -> Optimisations:
    """Ask only for what could apply, so that the trials to which nothing does share their graph."""
    if trial.graph == "exported":
        return Optimisations()
    decoding = isinstance(model.head, TableHead)
    packed = platform.takes_packed_tensors and PRECISIONS[trial.precision].has_halves
    wanted = platform.gains_from_our_stem if trial.stem == "auto" else trial.stem == "fused"
    stem = packed and wanted and platform.capability >= LEAST_CAPABILITY and not model.files.free_size
    return Optimisations(
        decoding,
        packed and (decoding or isinstance(model.head, Head)),
        stem,
        not (stem and trial.calibration and trial.plugins == "engine"),
        decoding and packed and not trial.calibration and platform.gains_from_our_rewrites,
    )


def _scales(model: CheckedModel) -> Scales | None:
    table = model.entry.calibration_table
    return renamed(read_table(table), model.input_name, INPUT) if table else None


def _verdict(name: str, account: Quantisation | None, options: quantise.Int8Options) -> str | None:
    if account is None or not options.search:
        return None
    if account.estimated_loss is None:
        return f"{name} finds too little in the calibration images to judge INT8 by, so no layer was spared."
    if account.estimated_loss > options.budget:
        return f"{name}: its `int8_layers` lose about {account.estimated_loss:.3f} AP, which is over budget."
    return _little_int8(name, account)


def _little_int8(name: str, account: Quantisation | None) -> str | None:
    share = sum(layer.mac_share for layer in account.layers if layer.int8) if account else 1
    return (
        f"{name}: only {share:.0%} of the multiply-adds are INT8; the INT8 report shows why."
        if share < 0.5
        else None
    )


def _warn_of_overlap(sample: CalibrationImages, dataset: Dataset) -> None:
    ours = set(sample.digests)
    if shared := [x.path for x, digest in zip(dataset.files, dataset.digests, strict=True) if digest in ours]:
        warn(
            f"the calibration and evaluation images overlap: {len(shared)} are in both, "
            f"such as {shared[0].name}, so INT8's AP may look better than it is"
        )
