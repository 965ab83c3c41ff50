"""All that can be known, and can go wrong, before anything is built."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass

from harness import __version__
from harness.backends.base import BuildOptions, Embedded, EngineSpec, Platform, Task
from harness.backends.cache import engine_key
from harness.console import warn
from harness.data.dataset import Dataset
from harness.detect.postprocess import plugin_from_head
from harness.experiment.inputs import CheckedModel, check_dataset, check_model
from harness.experiment.schema import DatasetEntry, Experiment
from harness.experiment.sweep import Trial, choose_host, expand, find_platforms, reason_to_skip, sized_models
from harness.experiment.tuning import Tuned, Tuner
from harness.files import content_key
from harness.measure.timing import Load
from harness.models.model import INPUT, ModelFiles, Size
from harness.report.choice import check_notebooks
from harness.results.quantisation import Quantisation
from harness.results.store import TrialRecord


@dataclass(frozen=True)
class PlannedTrial:
    trial: Trial
    id: str
    """Changes with anything that could change the result, so a finished trial of this id can be kept."""
    record: TrialRecord
    """The part of its record that is known beforehand."""
    files: ModelFiles
    engine: EngineSpec
    task: Task
    categories: tuple[int | None, ...] | None
    """None if it is timed but not scored."""
    quantisation: Quantisation | None = None
    input_name: str = INPUT


@dataclass(frozen=True)
class Plan:
    dataset: Dataset
    platforms: list[Platform]
    trials: list[PlannedTrial]


Models = Mapping[tuple[str, Size | None], CheckedModel]
_EMULATED = {
    "fp16": "The CPU emulates FP16, mostly in FP32 with rounded weights, "
    "so this says nothing about FP16 speed.",
    "int8": "The CPU emulates INT8 by rounding floats, so this says nothing about INT8 speed.",
}


def make_plan(experiment: Experiment) -> Plan:
    # The user's own files come first, so that a mistake in them does not wait for a download.
    check_notebooks(experiment.report.notebooks)
    entries = sorted(sized_models(experiment), key=lambda item: item[0].path is None)
    found = find_platforms(experiment.sweep.backend)
    platforms = {platform.backend: platform for platform in found.values()}
    source = experiment.dataset or DatasetEntry(name="shapes")
    own_dataset = check_dataset(source) if source.annotations else None
    tuner, precisions = Tuner(experiment), set(experiment.sweep.precision)
    models = {(entry.label, size): check_model(entry, precisions, size) for entry, size in entries}
    _check_trials(experiment, models, expand(experiment, found), tuner)
    dataset = own_dataset or check_dataset(source)
    if experiment.dataset is None:
        warn("there is no `dataset`, so nothing is scored, and the times are for generated scenes")
    categories = {
        key: model.categories(dataset) if experiment.dataset else None for key, model in models.items()
    }
    tuner.compare_with(dataset)

    build = experiment.build
    options = BuildOptions(**build.model_dump(exclude={"jobs"}), side_by_side=build.jobs > 1)
    host = choose_host(experiment.sweep.plugins, platforms.get("tensorrt"))
    data, timing = dataset.digest(), experiment.timing
    if "onnxruntime" in platforms and any(load != Load(pace_ms=load.pace_ms) for load in timing.loads):
        warn("the CPU ignores `cuda_graph`, `flush_l2` and `streams`")
    trials = []
    for trial in expand(experiment, found, "engine" if host else "attached"):
        model, matched = models[trial.model, trial.size], categories[trial.model, trial.size]
        platform, (head, thresholds) = platforms[trial.backend], model.settle(experiment.postprocess)
        on_gpu = platform.timer == "cuda_events"
        skip = reason_to_skip(trial, platform, model.entry.calibration_table is not None)
        tuned = Tuned("") if skip else tuner.tune(model, trial, platform)
        engine = EngineSpec(
            platform,
            tuned.graph_sha256,
            trial.precision,
            trial.range,
            options if on_gpu else BuildOptions(),
            Embedded(host, plugin_from_head(head, thresholds))
            if host and trial.plugins == "engine"
            else None,
            tuned.calibrator,
        )
        task = Task(model.preprocess, head, thresholds, trial.batch, trial.load)
        record = TrialRecord(
            **{key: value for key, value in vars(trial).items() if key not in ("range", "size")},
            **{f"profile_{key}": value for key, value in vars(trial.range).items()},
            status="skipped" if skip else "ok",
            error=skip,
            note=joined(None if on_gpu else _EMULATED.get(trial.precision), tuned.note),
            timer=platform.timer,
            device=platform.device,
            platform=platform.facts,
            dataset=source.annotations.name if source.annotations else str(source.name),
            thresholds=asdict(thresholds),
            build=asdict(options) if on_gpu else {},
            engine=None if skip else engine_key(engine),
            size=str(Size(model.preprocess.width, model.preprocess.height)),
            preprocess=str(model.preprocess),
            data=dataset.key,
            timing={"images": min(timing.images, len(dataset.files)), **asdict(timing.rule)},
        )
        identity = content_key(
            trial, engine, task, matched, data, record.timing, tuned.quantisation, __version__
        )
        trials.append(
            PlannedTrial(
                trial,
                identity,
                record,
                model.files,
                engine,
                task,
                matched,
                tuned.quantisation,
                model.input_name,
            )
        )
    return Plan(dataset, list(platforms.values()), trials)


def joined(*notes: str | None) -> str | None:
    return " ".join(filter(None, notes)) or None


def _check_trials(experiment: Experiment, models: Models, trials: list[Trial], tuner: Tuner) -> None:
    for model in models.values():
        model.settle(experiment.postprocess)
        tuner.check(model)
    for trial in trials:
        if (found := models.get((trial.model, trial.size))) and not reason_to_skip(trial, None):
            found.require_batches(trial.range.min, trial.range.max)


def dry_run(experiment: Experiment) -> list[tuple[Trial, str | None]]:
    """Check the user's own files, download nothing, and return each trial with its reason to be skipped."""
    check_notebooks(experiment.report.notebooks)
    found, tuner = find_platforms(experiment.sweep.backend, required=False), Tuner(experiment)
    own = [(entry, size) for entry, size in sized_models(experiment) if entry.path]
    models = {(entry.label, size): check_model(entry, (), size) for entry, size in own}
    trials = expand(experiment, found)
    _check_trials(experiment, models, trials, tuner)
    if experiment.dataset and experiment.dataset.annotations:
        dataset = check_dataset(experiment.dataset)
        tuner.compare_with(dataset)
        for model in models.values():
            model.categories(dataset)
    platforms = {platform.backend: platform for platform in found.values()}
    entries = (*experiment.models, *(model.entry for model in models.values()))
    tables = {entry.label for entry in entries if entry.calibration_table}
    return [(x, reason_to_skip(x, platforms.get(x.backend), x.model in tables)) for x in trials]
