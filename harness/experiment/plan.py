"""All that can be known, and can go wrong, before anything is built."""

from dataclasses import asdict, dataclass, replace

from harness import __version__
from harness.backends.base import BuildOptions, Embedded, EngineSpec, Platform, Task
from harness.backends.cache import engine_key
from harness.console import warn
from harness.data.dataset import Dataset
from harness.detect.head import Thresholds
from harness.detect.kernels import yolo_plugin
from harness.experiment.inputs import check_dataset, check_model
from harness.experiment.schema import DatasetEntry, Experiment
from harness.experiment.sweep import Trial, choose_host, expand, find_platforms, reason_to_skip
from harness.files import content_key
from harness.models.model import ModelFiles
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


@dataclass(frozen=True)
class Plan:
    dataset: Dataset
    platforms: list[Platform]
    trials: list[PlannedTrial]


def make_plan(experiment: Experiment) -> Plan:
    # The user's own files come first, so that a mistake in them does not wait for a download.
    entries = sorted(experiment.models, key=lambda entry: entry.path is None)
    found = find_platforms(experiment.sweep.backend)
    platforms = {platform.backend: platform for platform in found.values()}
    source = experiment.dataset or DatasetEntry(name="shapes")
    own_dataset = check_dataset(source) if source.annotations else None
    models = {entry.label: check_model(entry, set(experiment.sweep.precision)) for entry in entries}
    dataset = own_dataset or check_dataset(source)
    if experiment.dataset is None:
        warn("there is no `dataset`, so nothing is scored, and the times are for generated scenes")
    categories = {
        name: model.categories(dataset) if experiment.dataset else None for name, model in models.items()
    }

    build = experiment.build
    options = BuildOptions(**build.model_dump(exclude={"jobs"}), side_by_side=build.jobs > 1)
    thresholds = Thresholds(**experiment.postprocess.model_dump())
    host = choose_host(experiment.sweep.plugins, platforms.get("tensorrt"))
    data = dataset.digest()
    trials = []
    for trial in expand(experiment, found, "engine" if host else "attached"):
        model, platform, matched = models[trial.model], platforms[trial.backend], categories[trial.model]
        on_gpu = platform.timer == "cuda_events"
        graph = model.graph_sha256[trial.precision]
        engine = EngineSpec(
            platform, graph, trial.precision, trial.range, options if on_gpu else BuildOptions()
        )
        if host and trial.plugins == "engine":
            engine = replace(engine, embedded=Embedded(host, yolo_plugin(model.head, thresholds)))
        task = Task(model.preprocess, model.head, thresholds, trial.batch)
        skip = reason_to_skip(trial, platform)
        record = TrialRecord(
            **{key: value for key, value in vars(trial).items() if key != "range"},
            **{f"profile_{key}": value for key, value in vars(trial.range).items()},
            status="skipped" if skip else "ok",
            error=skip,
            note=None if on_gpu or trial.precision != "fp16" else _EMULATED,
            timer=platform.timer,
            device=platform.device,
            platform=platform.facts,
            dataset=source.annotations.name if source.annotations else str(source.name),
            thresholds=asdict(thresholds),
            build=asdict(options) if on_gpu else {},
            engine=None if skip else engine_key(engine),
        )
        identity = content_key(trial, engine, task, matched, data, experiment.timing, __version__)
        trials.append(PlannedTrial(trial, identity, record, model.files, engine, task, matched))
    return Plan(dataset, list(platforms.values()), trials)


_EMULATED = (
    "The CPU emulates FP16, mostly in FP32 with rounded weights, so this says nothing about FP16 speed."
)


def dry_run(experiment: Experiment) -> list[tuple[Trial, str | None]]:
    """Check the user's own files, download nothing, and return each trial with its reason to be skipped."""
    found = find_platforms(experiment.sweep.backend, required=False)
    models = [check_model(entry, ()) for entry in experiment.models if entry.path]
    if experiment.dataset and experiment.dataset.annotations:
        dataset = check_dataset(experiment.dataset)
        for model in models:
            model.categories(dataset)
    platforms = {platform.backend: platform for platform in found.values()}
    return [
        (trial, reason_to_skip(trial, platforms.get(trial.backend))) for trial in expand(experiment, found)
    ]
