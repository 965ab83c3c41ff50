"""Builds share a process, and a grid of thresholds shares a pass. A fault still costs only its own trial."""

import json
import weakref
from dataclasses import replace

import polars as pl
import psutil
import pytest

import harness
from benchmarks.planning import make_plan
from harness.backends.engine_cache import engine_source
from harness.backends.onnxruntime import SessionDetector
from harness.backends.table import load_runtime
from harness.experiment.loading import load_experiment
from harness.experiment.schema import Timing
from harness.planning.sweep import expand
from harness.running import scoring
from harness.running.grids import passes
from harness.running.trial import TrialInputs, TrialRunner
from tests import traced
from tests.onnx_models import constant_export, planted, save
from tests.processes import Run, written
from tests.support import SSD_FILES, small_experiment


def run_traced(folder, faults=None, **changes):
    experiment = small_experiment(**changes)
    experiment["sweep"]["backend"] = "traced"
    options = "--out", folder / "out", "--no-report", "--format", "json"
    with Run(written(folder, experiment), *options, environment=traced.environment(folder, faults)) as run:
        return json.loads(run.finish(1 if faults else 0))


def log_of(folder, row):
    return (folder / "out/trials" / row["trial"] / "log.txt").read_text()


def test_one_builder_serves_until_it_crashes_hangs_or_fails(tmp_path, empty_cache):
    faults = {"build 3": "crash", "build 5": "hang", "build 6": "error"}
    rows = run_traced(tmp_path, faults, sweep={"batch": [1, 2, 3, 4, 5, 6, 7]}, timeout={"build_seconds": 15})
    assert [process for _, process in traced.events(tmp_path, "build")] == [0, 0, 0, 1, 1, 2, 3]
    assert [row["batch"] for row in rows if row["status"] == "ok"] == [1, 2, 4, 7]
    for batch, cause in ((3, "signal 11"), (5, "timeout.build_seconds"), (6, "it does not fit")):
        assert cause in rows[batch - 1]["error"] and cause in log_of(tmp_path, rows[batch - 1])
    assert (empty_cache / f"engines/{rows[1]['engine']}.log").read_text() == "traced build 2\n"
    assert [event[:4] for event, _ in traced.events(tmp_path, ("build", "open"))] == ["buil"] * 7 + [
        "open"
    ] * 4


def test_a_grid_has_one_process_and_one_pass_for_each_engine(tmp_path):
    rows = run_traced(tmp_path, postprocess={"score": [0.1, 0.5, 0.9]}, sweep={"batch": [1, 3]})
    assert traced.events(tmp_path, "pass") == [("pass [0.1, 0.5, 0.9]", 0), ("pass [0.1, 0.5, 0.9]", 1)]
    assert [process for _, process in traced.events(tmp_path, "open")] == [0, 0, 0, 1, 1, 1]
    assert len({row["latency_p50_ms"] for row in rows}) == 6
    assert log_of(tmp_path, rows[1]) == "traced open 0.5\n"

    (tmp_path / "trace").unlink()
    run_traced(tmp_path, postprocess={"score": [0.1, 0.2, 0.5, 0.6]})
    assert traced.events(tmp_path, "pass") == [("pass [0.2, 0.6]", 0)]


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        ("open 0.2", ["pass [0.1, 0.2, 0.3, 0.4]", "pass [0.3, 0.4]"]),
        ("select 0.2", ["pass [0.1, 0.2, 0.3, 0.4]", "pass [0.1]", "pass [0.2]", "pass [0.3]", "pass [0.4]"]),
    ],
)
def test_a_crash_in_a_grid_costs_one_trial(fault, expected, tmp_path):
    rows = run_traced(tmp_path, {fault: "crash"}, postprocess={"score": [0.1, 0.2, 0.3, 0.4]})
    assert [row["status"] for row in rows] == ["ok", "failed", "ok", "ok"]
    assert [event for event, _ in traced.events(tmp_path, "pass")] == expected


@pytest.mark.parametrize(
    ("fault", "expected"),
    [
        (None, ["open 0.1", "open 0.2", "open 0.99", "pass [0.99, 0.1, 0.2]"]),
        (
            "open 0.2",
            ["open 0.1", "open 0.2", "open 0.1", "pass [0.1]", "open 0.2", "open 0.99", "pass [0.99]"],
        ),
    ],
)
def test_a_grid_is_timed_before_the_gpu_decodes(fault, expected, monkeypatch, tmp_path):
    grid = {"score": [0.1, 0.2, 0.99]}
    plain = harness.run(small_experiment(postprocess=grid), tmp_path / "plain", report=False)["ap"].to_list()
    monkeypatch.setenv("DECODES_ON_GPU", "1")
    rows = run_traced(tmp_path, fault and {fault: "crash"}, postprocess=grid)
    assert [event for event, _ in traced.events(tmp_path, ("open", "pass"))] == expected
    assert [row["ap"] for row in rows] == [plain[0], None if fault else plain[1], plain[2]]
    assert len(set(plain)) > 1


@pytest.mark.parametrize("kind", ["yolo", "table", "ssd"])
def test_the_last_of_a_grid_stores_what_it_would_alone(kind, tmp_path):
    export = save(constant_export(planted("yolov5")), tmp_path)
    model = {
        "yolo": {"name": "shapes-tiny"},
        "table": {"path": export, "layout": "yolov5", "category_ids": [1, 2, 3, 4, 5]},
        "ssd": {"path": SSD_FILES / "mobiledet.pb"},
    }[kind]
    grid = {"score": [0.3, 0.01], "max_detections": [1, 50], "class_agnostic": [True, False]}
    stored = []
    for name, postprocess in (("grid", grid), ("alone", {key: values[-1] for key, values in grid.items()})):
        experiment = small_experiment(models=model, postprocess=postprocess, sweep={"batch": 3})
        rows = harness.run(experiment, tmp_path / name, report=False)
        assert set(rows["status"]) == {"ok"}
        trial = tmp_path / name / "trials" / rows["trial"][-1]
        detections = pl.read_parquet(trial / "detections.parquet").rows()
        stored.append((trial.name, detections, (trial / "accuracy.json").read_text()))
    assert stored[0] == stored[1] and len(stored[0][1]) > 10


def test_a_grid_holds_one_detector_at_a_time_and_gives_each_trial_its_own_times(monkeypatch, tmp_path):
    plan = make_plan(load_experiment(small_experiment(postprocess={"score": [0.01, 0.5, 0.9]})))
    first, opened, alive = plan.trials[0], weakref.WeakSet(), []

    class Marked(SessionDetector):
        def __init__(self, engine, pipeline, session):
            alive.append(len(opened))
            super().__init__(engine, pipeline, session)
            opened.add(self)
            self.mark = pipeline.thresholds.score

        def samplers(self, batches):
            return [lambda: {"latency": [self.mark]}]

        def kernel_times(self):
            return {}

    monkeypatch.setattr("harness.backends.onnxruntime.SessionDetector", Marked)
    monkeypatch.setattr("harness.running.trial.decodes_on_gpu", lambda *_: True)
    (engine := tmp_path / "engine.bin").write_bytes(engine_source(first.files, first.engine))
    runner, pipelines = TrialRunner(), [trial.pipeline for trial in plan.trials]
    timing = Timing(samples=2, warmup_seconds=0)
    job = TrialInputs(first.engine, engine, None, None, first.categories, timing, tmp_path)
    for place, pipeline in enumerate(pipelines):
        shared = {} if place else {"dataset": plan.dataset, "others": pipelines[1:]}
        runner(replace(job, pipeline=pipeline, **shared), lambda *_: None)
        samples = pl.read_parquet(tmp_path / "samples.parquet")
        assert samples["ms"].to_list() == [pipeline.thresholds.score] * 2
    assert alive == [0, 0, 0]


def test_a_pass_serves_no_more_trials_than_memory_allows():
    grid = {"score": [0.1, 0.2, 0.3, 0.4, 0.5], "max_detections": 1000}
    trials = expand(load_experiment(small_experiment(postprocess=grid, sweep={"batch": [1, 2]})), {})
    assert list(passes(range(10), trials, 5000).values()) == [5, 0, 0, 0, 0] * 2
    assert passes([0, 2, 3, 4, 5], trials, 20_000) == {0: 2, 2: 0, 3: 2, 4: 0, 5: 1}
    assert set(passes(range(10), trials, 100_000).values()) == {1}


@pytest.mark.parametrize(
    ("plugins", "scores", "expected"),
    [
        ("auto", [0.1], [("engine", 1)]),
        ("auto", [0.1, 0.2], [("attached", 2), ("attached", 0)]),
        ("engine", [0.1, 0.2], [("engine", 1), ("engine", 1)]),
    ],
)
def test_a_grid_on_tensorrt_shares_its_pass_unless_the_plugins_must_be_inside(plugins, scores, expected):
    sweep = {"backend": "tensorrt", "plugins": plugins}
    trials = expand(
        load_experiment(small_experiment(postprocess={"score": scores}, sweep=sweep)), {}, "engine"
    )
    served = passes(range(len(trials)), trials, 5000)
    assert [(trial.plugins, served[place]) for place, trial in enumerate(trials)] == expected


def test_a_grid_is_scored_the_same_in_parts_and_by_several_processes(monkeypatch):
    experiment = load_experiment(small_experiment(postprocess={"score": [0.01, 0.5, 0.9], "iou": [0.3, 0.9]}))
    plan = make_plan(experiment)
    first, pipelines = plan.trials[0], [trial.pipeline for trial in plan.trials]
    detector = load_runtime("onnxruntime").open(
        engine_source(first.files, first.engine), first.engine, first.pipeline
    )

    def scored(cores, pipelines=pipelines):
        monkeypatch.setattr(scoring, "usable_cores", lambda: cores)
        children = set()
        results = scoring.score_dataset(
            detector,
            plan.dataset,
            pipelines,
            first.categories,
            lambda *_: children.update(psutil.Process().children()),
        )
        return [(x.scores, x.accuracies, x.detections) for x in results], len(children - before)

    before = set(psutil.Process().children())
    monkeypatch.setattr(scoring, "_IMAGES_A_PART", 3)
    (alone, none), (shared, two) = scored(1), scored(4)
    assert (none, two) == (0, 2) and set(psutil.Process().children()) == before
    assert alone == shared and len({detections for *_, detections in alone}) >= 3
    assert len(plan.dataset.files) > 6 and scored(4, pipelines[:1]) == (alone[:1], 0)
