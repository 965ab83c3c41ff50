"""`harness compare`, `harness show --best`, and the rows' statistics."""

import json

import pytest

import harness
from harness.measure.timing import Load
from harness.report.verdicts import format_comparisons
from harness.results import store
from harness.results.compare import compare
from harness.results.trials import Results
from tests.folders import made_up_results
from tests.support import ROOT, cli, small_experiment

POOR = {"like": 1, "model": "shapes-tiny"}
SHARED = {"gpu": {"shared": True}, "disturbance": "another process was on the GPU."}
CPU = {"timer": "wall_clock", "backend": "onnxruntime"}


@pytest.fixture
def folder(good_and_poor, tmp_path):
    return lambda name, *trials: made_up_results(good_and_poor, tmp_path / name, trials)


@pytest.mark.parametrize(
    ("old", "new", "verdict", "note"),
    [
        ({}, {}, "cannot tell", None),
        ({}, {"ms": 1.03}, "cannot tell", "tolerance of 5%"),
        ({}, {"ms": 1.1}, "worse", None),
        ({}, {"ms": 0.9}, "better", None),
        ({}, {**POOR, "ms": 0.5}, "worse", "size 128x128 -> 64x64"),
        (POOR, {}, "better", "settings differ"),
        ({}, {**POOR, "data": "other"}, "cannot tell", "data differ"),
        ({}, {"thresholds": {"score": 0.5}}, "cannot tell", "thresholds differ: score 0.001 -> 0.5"),
        ({}, {"device": "Another", "ms": 2}, "worse", "device Made-up GPU -> Another"),
        ({}, {**CPU, "ms": 50}, "cannot tell", "a CPU time and a GPU time"),
        (CPU, {**CPU, "ms": 1.5}, "cannot tell", "tolerance of 75%"),
        (CPU, {**CPU, "ms": 2}, "worse", None),
        ({}, {"ms": 2, "samples": 3}, "cannot tell", "too few"),
        ({}, {"ms": 2, "observed": SHARED}, "cannot tell", "the new trial was disturbed"),
        ({"observed": SHARED}, {"ms": 2}, "worse", None),
        ({}, {"status": "failed", "error": "out of memory"}, "worse", "out of memory"),
        ({}, {"status": "skipped", "error": "no TF32"}, "cannot tell", "no TF32"),
    ],
)
def test_verdicts(old, new, verdict, note, folder):
    comparisons = compare(Results(folder("old", old)), Results(folder("new", new)))
    (row,) = json.loads(format_comparisons(comparisons, "json"))
    assert row["verdict"] == verdict
    assert note in row["notes"] if note else row["notes"] is None
    for style in ("table", "csv", "markdown", "latex"):
        assert verdict in format_comparisons(comparisons, style)


def test_trials_are_matched_by_settings_and_the_status_tells(folder):
    cold = {"load": Load(flush_l2=True), "ms": 3}
    old = folder("old", {}, {"batch": 2, "ms": 2}, cold, {"model": "gone"})
    new = folder("new", cold, {"batch": 2, "ms": 3}, {}, {"precision": "fp16"})
    rows = json.loads(cli("compare", old, new, "--format", "json", status=1).stdout)
    assert [row["latency_change"] for row in rows] == pytest.approx([0, 0.5, 0, None, None], abs=0.01)
    assert "only the old results" in cli("compare", new, old).stdout
    cli("compare", old, new, "--latency-tolerance", 0.6)
    assert "no trial in common" in cli("compare", old, folder("other", {"model": "x"}), status=2).stderr


def test_a_real_loss_of_accuracy_is_a_regression(tmp_path):
    for name, score in (("old", 0.001), ("new", 0.999)):
        experiment = small_experiment(dataset={"name": "shapes", "limit": 40}, postprocess={"score": score})
        harness.run(experiment, tmp_path / name, report=False)
    assert "score 0.001 -> 0.999" in cli("compare", tmp_path / "old", tmp_path / "new", status=1).stdout


def test_results_of_the_first_release_compare():
    assert "16 cannot tell" in cli("compare", ROOT / "results/reference", ROOT / "results/reference").stdout


def test_best(folder):
    trials = [("top", 0.5, 5), ("near", 0.49, 3), ("quick", 0.48, 1.9), ("quickest", 0.3, 1)]
    results = folder("r", *({"model": name, "scores": {"ap": ap}, "ms": ms} for name, ap, ms in trials))

    def best(*options):
        return [
            (x["best"], x["model"])
            for x in json.loads(cli("show", results, "--format", "json", *options).stdout)
        ]

    assert best("--best") == [("fastest within 0.01 AP", "near"), ("most accurate under 2 ms", "quick")]
    assert best("--best", "--within", 0.3) == [("fastest within 0.3 AP", "quickest")]
    assert "the fastest takes 1.0" in cli("show", results, "--under", 0.5).stderr
    assert "most accurate under 2 ms" in cli("show", results, "--best").stdout
    cli("show", results, "--under", "nan", status=2)


def test_best_ranks_each_device_apart_and_no_emulation(folder):
    trials = [{"ms": 1}, {"ms": 1.5, "device": "Another"}, {**CPU, "device": "A CPU", "ms": 1.9}]
    trials += [{**trials[2], "precision": precision, "ms": 0.1} for precision in ("fp16", "int8")]
    shown = cli("show", folder("r", *trials), "--within", 0.01, "--format", "json")
    best = [(x["device"], x["precision"]) for x in json.loads(shown.stdout)]
    assert best == [("Made-up GPU", "fp32"), ("Another", "fp32"), ("A CPU", "fp32")]
    assert "Not ranked: 2 of 5" in shown.stderr


@pytest.mark.parametrize(("plugin", "network"), [(0.25, 0.75), (1.0, None), (1.25, None)])
def test_the_networks_time_is_never_negative(plugin, network, folder):
    (trial,) = (results := folder("r", {})).glob("trials/*")
    store.write_samples(trial, {"latency": [1.0], "engine": [1.0], "postprocess": [plugin]})
    assert harness.load(results)["network_ms"][0] == network


def test_p99_needs_samples_and_folders_load_together(folder):
    rows = harness.load(folder("a/r", {"samples": 499}), folder("b/r", {"samples": 500}))
    assert rows["run"].to_list() == ["a/r", "b/r"] and rows["latency_p99_ms"].is_null().to_list() == [
        True,
        False,
    ]
    assert (rows["latency_low_ms"] < rows["latency_p50_ms"]).all() and (rows["ap"] < rows["ap_high"]).all()


def test_loads_are_swept_and_the_cpu_keeps_only_its_pace(tmp_path, capsys):
    timing = {"warmup_seconds": 0, "samples": 3, "pace_ms": [0, 5], "streams": [1, 2]}
    rows = harness.run(small_experiment(timing=timing), tmp_path, report=False)
    assert rows.select("load", "streams").rows() == [(None, None), ("every 5 ms", None)]
    assert "the CPU ignores" in capsys.readouterr().err


def test_a_disturbed_trial_is_kept_until_it_is_redone(tmp_path):
    trial = harness.run(small_experiment(), tmp_path, report=False)["trial"][0]
    (tmp_path / "trials" / trial / "conditions.json").write_text(json.dumps(SHARED))
    assert harness.run(small_experiment(), tmp_path, report=False)["disturbed"][0]
    assert not harness.run(small_experiment(), tmp_path, report=False, redo_disturbed=True)["disturbed"][0]


def test_onnxruntime_cuda_is_never_replaced_by_the_cpu(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with pytest.raises(harness.InputError, match="onnxruntime-cuda cannot run here"):
        harness.run(small_experiment(sweep={"backend": "onnxruntime-cuda"}), tmp_path)
