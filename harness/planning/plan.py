"""All that can be known, and can go wrong, before anything is built."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, fields, replace
from functools import cache, cached_property
from pathlib import Path
from typing import Any, Literal

from harness.backends.base import BuildOptions, Embedded, EngineSpec, HostName, Pipeline, Platform
from harness.backends.engine_cache import engine_key
from harness.backends.table import BACKENDS
from harness.data.dataset import Dataset
from harness.data.download import DownloadError
from harness.experiment.axes import AXES, SIZE, axes_of
from harness.experiment.notebooks import check_notebooks
from harness.experiment.schema import DatasetEntry, Experiment
from harness.graph.names import INPUT
from harness.models import zoo
from harness.models.checkpoints.importer import NotExported
from harness.models.model import ModelFiles
from harness.passes.int8.record import Quantisation
from harness.passes.precisions import EMULATED_ON_CPU, PRECISIONS
from harness.planning import engine_sweep
from harness.planning.graph_making import PreparedGraph
from harness.planning.graphs import GraphPreparer, PreparationError
from harness.planning.hardware import Hardware
from harness.planning.identity import trial_id
from harness.planning.inputs import CheckedModel, check_dataset, check_model
from harness.planning.sizing import SizePlanner, Sizing
from harness.planning.sweep import Trial, expand, reason_to_skip
from harness.planning.tasks import TaskPlanner
from harness.results.store import TrialRecord
from harness.support.console import joined, warn
from harness.support.files import cache_dir, content_key
from harness.tasks.boxes.head import Head, Thresholds
from harness.tasks.preprocess import Preprocess, Size


@dataclass(frozen=True)
class PlannedTrial:
    trial: Trial
    id: str
    """Changes with anything that could change the result, so a finished trial of this id can be kept."""
    record: TrialRecord
    """The part of its record that is known beforehand."""
    files: ModelFiles
    engine: EngineSpec
    pipeline: Pipeline
    categories: tuple[int | None, ...] | None
    """None if it is timed but not scored."""
    quantisation: Quantisation | None = None
    input_name: str = INPUT
    log: Path | None = None
    """Of what made it fail before it could start."""
    on_cpu: Pipeline | None = None
    """How the model's own graph runs in FP32, if the engine is to be checked against that."""


@dataclass(frozen=True)
class Plan:
    dataset: Dataset
    platforms: list[Platform]
    trials: list[PlannedTrial]


_ModelKey = tuple[str, Size | None]


class Planner:
    """The user's own files are checked at once, so that a mistake in them waits for no download or GPU."""

    def __init__(self, experiment: Experiment, make: bool = True) -> None:
        """Without `make`, a trial fails in the plan if it needs a download or a graph that is not cached."""
        self._makes, self._warn_once = make, cache(warn)
        check_notebooks(experiment.report.notebooks)
        self.experiment, self._source = experiment, experiment.dataset or DatasetEntry(name="shapes")
        self._families = {
            x.label: x.family or (zoo.MODELS[x.label].family if x.is_from_zoo else None)
            for x in experiment.models
        }
        self._models: dict[_ModelKey, CheckedModel] = {}
        self._categories: dict[_ModelKey, tuple[int | None, ...] | None] = {}
        self._unavailable: dict[str, str] = {}
        """Why each zoo model that could not be downloaded fails."""
        self._dataset = check_dataset(self._source) if self._source.annotations else None
        self._preparer = GraphPreparer(experiment, make)
        self._tasks = TaskPlanner(self._source.sigmas)
        self._sizes = SizePlanner(experiment.sweep.profile)
        for entry in experiment.models:
            if entry.is_from_zoo:
                self._preparer.require_images(entry)
        self._check_models(own=True)
        if self._dataset:
            self._match(self._dataset)

    def _check_models(self, own: bool) -> None:
        sized = ((x, size) for x in self.experiment.models for size in self.experiment.values(SIZE, x))
        images = self._dataset.with_objects() if self._dataset else ()
        for entry, size in sized:
            if entry.is_from_zoo == own or entry.label in self._unavailable:
                continue
            if not (own or self._makes or zoo.MODELS[entry.label].is_at_hand(entry.weights is None)):
                self._unavailable[entry.label] = "it is not downloaded yet"
                continue
            try:
                self._sizes.check(model := check_model(entry, size, images, self._makes, engines=True))
            except NotExported as error:
                self._unavailable[entry.label] = str(error)
                continue
            except DownloadError as error:
                if own:
                    raise
                warn(f"the trials of {entry.label} will fail: {error}")
                self._unavailable[entry.label] = str(error)
                continue
            self._models[entry.label, size] = model
            model.settle(self.experiment.postprocess)
            self._preparer.check(model)

    def _match(self, dataset: Dataset) -> None:
        for key, model in self._models.items():
            if key not in self._categories:
                self._categories[key] = model.categories(dataset) if self.experiment.dataset else None
                self._tasks.check(model, dataset if self._categories[key] else None)

    @cached_property
    def dataset(self) -> Dataset:
        """Asking for it fetches all that comes from the zoo."""
        self._check_models(own=False)
        dataset = self._dataset or check_dataset(self._source)
        if self.experiment.dataset is None:
            warn("there is no `dataset`, so nothing is scored, and the times are for generated scenes")
        self._match(dataset)
        self._preparer.compare_with(dataset := self._tasks.with_details(dataset))
        return dataset

    @cached_property
    def _is_at_hand(self) -> bool:
        return self._makes or self._dataset is not None or zoo.has_dataset(str(self._source.name))

    def images_scored(self) -> int | None:
        """Return None if the data set is yet to be fetched, and must not be."""
        if self.experiment.dataset is None:
            return 0
        return len((self._dataset or self.dataset).files) if self._is_at_hand else None

    def preview(self, found: dict[str, Platform]) -> list[tuple[Trial, str | None]]:
        """Return each trial with its reason to be skipped. Nothing is downloaded."""
        trials = self._expanded(found)
        if self._dataset:
            self._preparer.compare_with(self._dataset)
        return [(trial, self.reason_to_skip(trial, found)) for trial in trials]

    def reason_to_skip(self, trial: Trial, found: dict[str, Platform]) -> str | None:
        platform = next((x for x in found.values() if x.backend == trial.backend), None)
        model = self._models.get((trial.model, trial.size))
        if model:
            return model.reason_to_skip(trial, platform)
        entry = next(x for x in self.experiment.models if x.label == trial.model)
        return reason_to_skip(trial, platform, entry.calibration_table is not None)

    def plan_if_at_hand(self, hardware: Hardware) -> list[PlannedTrial]:
        """Return no trials if the data set or a backend is missing, or if there is no cache to look in."""
        possible = set(self.experiment.sweep.backend) <= hardware.platforms.keys() and cache_dir().exists()
        return self.plan(hardware).trials if possible and self._is_at_hand else []

    def trials(self, hardware: Hardware) -> list[Trial]:
        """Ask for `dataset` first, which brings the zoo's models."""
        return self._expanded(hardware.platforms, "engine" if hardware.host else "attached")

    def plan(self, hardware: Hardware) -> Plan:
        dataset, trials = self.dataset, self.trials(hardware)
        platforms = {platform.backend: platform for platform in hardware.platforms.values()}
        ignored = any(getattr(self.experiment.timing, x.name) != [x.usual] for x in AXES if x.gpu_only)
        if ignored and not all(BACKENDS[name].on_gpu for name in platforms):
            warn("the CPU ignores `cuda_graph`, `flush_l2` and `streams`")
        data = dataset.digest()
        planned = [self._planned(trial, platforms[trial.backend], hardware.host, data) for trial in trials]
        return Plan(dataset, list(platforms.values()), planned)

    def _expanded(self, platforms: dict[str, Platform], auto: str = "auto") -> list[Trial]:
        """Thresholds that come to the same, as any IoU does for a model without NMS, give one trial."""
        distinct: dict[object, Trial] = {}
        fixed = {x.entry.label: x.fixed_values(self.experiment.sweep) for x in self._models.values()}
        for trial in expand(self.experiment, platforms, auto, fixed):
            values = vars(trial)
            if model := self._models.get((trial.model, trial.size)):
                if model.engine:
                    engine_sweep.take_profile(model.engine, trial)
                if model.has_varying_shapes(trial) and BACKENDS[trial.backend].on_gpu:
                    trial.cuda_graph = False  # The host must wait for such a shape, which none can capture.
                _, thresholds = model.settle(self.experiment.postprocess, trial=trial)
                values = values | {x.field: getattr(thresholds, x.name) for x in axes_of("postprocess")}
                if not reason_to_skip(trial, None):
                    model.require_batches(trial.range.min, trial.range.max)
            distinct.setdefault(tuple(values.values()), trial)
        return list(distinct.values())

    def _planned(self, trial: Trial, platform: Platform, host: HostName | None, data: str) -> PlannedTrial:
        if cause := self._unavailable.get(trial.model):
            return self._without_model(trial, platform, cause)
        model, matched = self._models[trial.model, trial.size], self._categories[trial.model, trial.size]
        error, log = model.reason_to_skip(trial, platform), None
        sizing = Sizing(model, model) if error else self._sizes.sizing(model, trial, self.dataset)
        model, built, error = sizing.timed, sizing.built, error or sizing.reason_to_skip
        head, thresholds = model.settle(self.experiment.postprocess, trial=trial)
        backend, timing = BACKENDS[trial.backend], self.experiment.timing
        try:
            prepared = PreparedGraph("") if error else self._preparer.prepare(built, trial, platform)
        except PreparationError as failure:
            prepared, error, log = PreparedGraph(""), str(failure), failure.log
        if lowered := model.threshold_note(thresholds) if matched else None:
            self._warn_once(lowered)
        settings, scoring = self._tasks.plan(model, self.dataset, thresholds)
        on_cpu = Pipeline(model.preprocess, head, thresholds, built.cpu_batch, settings=settings)
        differs = backend.on_gpu or trial.precision in EMULATED_ON_CPU
        head, left = sizing.head(head, prepared), prepared.left_of(thresholds)
        pipeline = Pipeline(model.preprocess, head, left, trial.batch, trial.load, settings, sizing.own_shape)
        engine = EngineSpec(
            platform,
            prepared.graph_sha256,
            trial.precision,
            trial.range,
            trial.build if backend.on_gpu else BuildOptions(),
            Embedded(host, pipeline.plugin) if host and trial.plugins == "engine" else None,
            prepared.calibrator,
            prepared.stem,
            engine_sweep.wiring_for(model.engine, trial.batch) if model.engine else None,
            sizing.sizes,
        )
        record = replace(
            self._record(trial, platform, "failed" if log else "skipped" if error else "ok", error),
            note=joined(model.note, sizing.note, scoring, lowered, *_caveats(trial), prepared.note),
            thresholds=asdict(thresholds),
            engine=None if error else engine_key(engine),
            size=str(model.size),
            preprocess="; ".join(map(str, filter(None, (model.preprocess, sizing.own_shape)))),
            timing={"images": min(timing.images, len(self.dataset.files)), **asdict(timing.rule)},
            task=model.task,
            params=model.params,
            gflops=model.flops and model.flops / 1e9,
            nms=thresholds.iou < 1 or model.keeps_nms,
            source=model.source_key,
            lifted=prepared.lifted,
        )
        if model.engine:
            record = replace(record, build={})
        if truth := self.dataset.details.get(model.task):
            data = content_key(data, truth.key, settings.sigmas)
        identity = trial_id(record, pipeline, matched, data, prepared.quantisation)
        return PlannedTrial(
            trial,
            identity,
            record,
            built.files,
            engine,
            pipeline,
            matched,
            prepared.quantisation,
            model.input_name,
            log,
            on_cpu if differs and model.entry.weights != "random" and not model.engine else None,
        )

    def _record(
        self, trial: Trial, platform: Platform, status: Literal["ok", "failed", "skipped"], error: str | None
    ) -> TrialRecord:
        """Return the part of a trial's record that needs no model."""
        values = {x.field: getattr(trial, x.field) for x in AXES if x.section in ("sweep", "calibration")}
        values["size"] = trial.size and str(trial.size)
        own = {item.name: values.pop(item.name) for item in fields(TrialRecord) if item.name in values}
        built = asdict(trial.build) if BACKENDS[trial.backend].on_gpu else {}
        return TrialRecord(
            model=trial.model,
            **own,
            sweep=values,
            load=trial.load,
            **{f"profile_{key}": value for key, value in vars(trial.range).items()},
            status=status,
            error=error,
            note=None,
            timer=platform.timer,
            device=platform.device,
            platform=platform.facts,
            dataset=self._source.label,
            thresholds=_swept(trial, "postprocess"),
            build=built | _swept(trial, "build"),
            engine=None,
            data=self.dataset.key,
            family=self._families[trial.model],
        )

    def _without_model(self, trial: Trial, platform: Platform, cause: str) -> PlannedTrial:
        """Only its record counts. No worker is given its engine or its pipeline, which are empty."""
        return PlannedTrial(
            trial,
            content_key(str(trial), platform, "not downloaded"),
            self._record(trial, platform, "failed", cause),
            ModelFiles(Path(trial.model)),
            EngineSpec(platform, "", trial.precision, trial.range, BuildOptions()),
            Pipeline(Preprocess(0, 0), Head((), 0), Thresholds(), trial.batch),
            None,
        )


def _swept(trial: Trial, section: str) -> dict[str, Any]:
    return {x.name: getattr(trial, x.field) for x in axes_of(section) if x.field in trial.swept}


def _caveats(trial: Trial) -> Iterator[str | None]:
    backend = BACKENDS[trial.backend]
    if not backend.on_gpu:
        yield PRECISIONS[trial.precision].emulation
    if _swept(trial, "build") and not backend.has_builder:
        yield f"{backend.title} ignores the `build` keys, so the differences between their values are noise."
