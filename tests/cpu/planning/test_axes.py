"""Lists under `postprocess` and `build` are swept, and named wherever they vary."""

import json
import shutil
from dataclasses import make_dataclass, replace

import polars as pl
import pytest

import harness
from harness.backends.base import Pipeline, Platform
from harness.experiment.axes import AXES
from harness.experiment.loading import load_experiment
from harness.experiment.schema import Build, Postprocess
from harness.planning.hardware import Hardware
from harness.planning.identity import trial_id
from harness.planning.plan import Planner
from harness.report.figures import accuracy_against_latency
from harness.report.methods import methods
from harness.results import store
from harness.results.trials import Results, precision_pairs
from harness.tasks.boxes.head import Thresholds
from harness.tasks.preprocess import Preprocess
from tests.onnx_models import constant_export, planted, save
from tests.processes import written
from tests.support import ROOT, SSD_FILES, cli, make_head, scenes_for_calibration, small_experiment

GRID = {"score": [0.001, 0.9], "iou": [0.5, 0.95]}
GPU = Platform("tensorrt", "cuda_events", "Made-up GPU", {"tensorrt": "10.8", "compute_capability": "8.9"})


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    harness.run(small_experiment(postprocess=GRID), folder := tmp_path_factory.mktemp("grid"), report=False)
    return folder


def planned(**changes):
    """Plan for TensorRT, which needs no GPU."""
    experiment = small_experiment(**changes | {"sweep": {"backend": "tensorrt", **changes.get("sweep", {})}})
    return Planner(load_experiment(experiment)).plan(Hardware({"tensorrt": GPU}, "cpp", [])).trials


def test_each_point_of_a_grid_equals_a_run_of_it_alone(grid, tmp_path):
    rows = harness.load(grid)
    points = rows.select("score_threshold", "iou_threshold").rows()
    assert points == [(0.001, 0.5), (0.001, 0.95), (0.9, 0.5), (0.9, 0.95)]
    assert rows["engine"].n_unique() == 1 and rows["ap"].n_unique() > 2
    for row in rows.to_dicts()[1::2]:
        alone = small_experiment(postprocess={"score": row["score_threshold"], "iou": row["iou_threshold"]})
        assert harness.run(alone, tmp_path, report=False).select("trial", "ap").row(0) == (
            row["trial"],
            row["ap"],
        )
        stored = pl.read_parquet(grid / "trials" / row["trial"] / "detections.parquet")
        assert stored["score"].min() > row["score_threshold"]


def test_the_saved_experiment_gives_the_same_trials(grid):
    assert (
        "4 of 4 trials are already finished"
        in cli("run", grid / "experiment.yaml", "--out", grid, "--no-report").stderr
    )


def test_a_grid_outlives_its_manifest(grid, tmp_path):
    (shutil.copytree(grid, tmp_path / "copy") / "manifest.json").unlink()
    assert harness.load(tmp_path / "copy").sort("trial").equals(harness.load(grid).sort("trial"))


def test_tables_figures_and_methods_name_what_varies(grid):
    header = cli("show", grid).stdout.splitlines()[0]
    assert "score_threshold" in header and "iou_threshold" in header and "max_detections" not in header
    legend = accuracy_against_latency(harness.load(grid)).subfigs[0].legends[0]
    assert "shapes-tiny, score 0.9, NMS IoU 0.5" in [text.get_text() for text in legend.get_texts()]
    assert "score threshold of 0.001 or 0.9, an NMS IoU threshold of 0.5 or 0.95 " in methods(Results(grid))


def test_trials_are_paired_and_compared_at_equal_thresholds(grid, tmp_path):
    experiment = small_experiment(
        postprocess={"score": 0.9, "iou": 0.5}, sweep={"precision": ["fp32", "fp16"]}
    )
    rows = pl.concat([harness.run(experiment, tmp_path, report=False).tail(1), harness.load(grid)])
    ((_, reference),) = precision_pairs(rows)
    assert (reference["score_threshold"], reference["iou_threshold"]) == (0.9, 0.5)
    compared = json.loads(
        cli("compare", grid, tmp_path, "--format", "json", "--latency-tolerance", 99).stdout
    )
    (both,) = [row for row in compared if None not in (row["old_ap"], row["new_ap"])]
    assert (both["score_threshold"], both["iou_threshold"], both["ap_change"]) == (0.9, 0.5, 0)


def test_every_key_is_swept_into_its_own_row():
    lists = {"score": [0.1, 0.2], "iou": [0.5, 1], "max_detections": [1, 2], "multi_label": [True, False]}
    lists |= {"class_agnostic": [True, False], "workspace_mib": [None, 64], "optimization_level": [0, 1]}
    lists |= {"timing_cache": [True, False], "jobs": [1, 2]}
    assert set(lists) == {*Postprocess.model_fields, *Build.model_fields}
    for axis in (axis for axis in AXES if axis.name in lists):
        trials = planned(sweep={"plugins": "attached"}, **{axis.section: {axis.name: lists[axis.name]}})
        values = [store.axis_values(item.record)[axis.field] for item in trials]
        assert values == ([0.5, None] if axis.name == "iou" else lists[axis.name])
        assert len({item.id for item in trials}) == len({str(item.trial) for item in trials}) == 2
        assert len({item.record.engine for item in trials}) == (2 if axis.section == "build" else 1)


def test_a_plugin_inside_needs_an_engine_for_each_threshold():
    trials = planned(postprocess=GRID, sweep={"plugins": "engine"})
    assert len({item.record.engine for item in trials}) == 4


def test_int8_is_calibrated_once_for_a_grid(tmp_path):
    calibration = {"images": scenes_for_calibration(tmp_path), "count": 8}
    trials = planned(
        postprocess=GRID, calibration=calibration, sweep={"plugins": "attached", "precision": "int8"}
    )
    assert len(trials) == 4 and len({item.record.engine for item in trials} - {None}) == 1


def test_a_model_keeps_its_own_thresholds_and_repeats_no_trial(tmp_path):
    models = [
        {"name": "shapes-tiny", "postprocess": {"iou": [0.1, 0.2, 0.3], "score": 0.4}},
        {"name": "no-nms", "path": save(constant_export(planted("end2end")), tmp_path), "layout": "end2end"},
        {"name": "ssd", "path": SSD_FILES / "mobiledet.pb", "postprocess": {"iou": 0.3}},
    ]
    trials = planned(models=models, dataset=None, postprocess=GRID)
    assert [(x.record.model, x.pipeline.thresholds.score, x.pipeline.thresholds.iou) for x in trials] == [
        *(("shapes-tiny", 0.4, iou) for iou in (0.1, 0.2, 0.3)),
        *(("no-nms", score, 1) for score in GRID["score"]),
        *(("ssd", score, 0.3) for score in GRID["score"]),
    ]


def test_the_cpu_says_that_it_ignores_swept_build_keys(tmp_path):
    file = written(tmp_path, small_experiment(build={"optimization_level": [0, 5]}))
    listed = json.loads(cli("run", file, "--dry-run", "--format", "json").stdout)
    rows = harness.run(file, tmp_path / "out", report=False)
    assert rows["optimization_level"].to_list() == [row["optimization_level"] for row in listed] == [0, 5]
    assert rows["engine"].n_unique() == 1 and "ignores the `build` keys" in rows["note"][0]


@pytest.mark.parametrize(
    ("section", "message"),
    [
        ({"postprocess": {"score": []}}, "postprocess.score: .*at least 1 item"),
        ({"postprocess": {"iou": [0.5, 2]}}, "postprocess.iou.1: .*less than or equal to 1"),
        ({"build": {"optimization_level": [0, 9]}}, "build.optimization_level.1: "),
        ({"postprocess": {key: [n / 200 for n in range(200)] for key in GRID}}, "40,000 trials"),
    ],
)
def test_a_bad_list_is_refused(section, message):
    with pytest.raises(harness.InputError, match=message):
        load_experiment(small_experiment(**section))


def test_an_export_takes_no_list(tmp_path):
    error = cli("export", "shapes-tiny", "--set", "postprocess.iou=[0.5,0.6]", cwd=tmp_path, status=2).stderr
    assert "postprocess.iou cannot be a list" in error


def test_an_id_follows_values_and_not_the_names_of_fields():
    def renamed(value):
        return make_dataclass("Other", [f"field{n}" for n in range(len(vars(value)))])(*vars(value).values())

    record = store.read_record(next(ROOT.glob("tests/data/results-v1/trials/*")))
    pipeline = Pipeline(Preprocess(416, 416), make_head(), Thresholds(), 1)
    other = replace(pipeline, preprocess=renamed(pipeline.preprocess), head=renamed(pipeline.head))
    usual = trial_id(record, pipeline, (1,), "data", None)
    assert trial_id(replace(record, load=renamed(record.load)), other, (1,), "data", None) == usual
    assert trial_id(record, replace(pipeline, head=make_head(beta=0.6)), (1,), "data", None) != usual
