"""What a run says of the work ahead."""

import re

import pytest

import harness
from harness.backends.base import Platform
from harness.experiment.loading import load_experiment
from harness.planning.hardware import likely_host
from harness.planning.sweep import expand
from harness.running.durations import Durations, TrialKeys, time_left
from harness.support import console
from tests.processes import written
from tests.support import cli, small_experiment

HERE = Platform("onnxruntime", "wall_clock", "this CPU", {})


def test_a_dry_run_counts_the_engines_that_the_run_then_builds(tmp_path, empty_cache):
    def said(*options, **sweep):
        file = written(tmp_path, small_experiment(sweep=sweep, postprocess={"iou": [0.5, 0.6]}))
        return cli("run", file, "--no-report", *options, cwd=tmp_path).stderr

    first = said("--dry-run", batch=[1, 2], profile="dynamic")
    assert "Engines: 0 cached, 1 to build\nTime: unknown" in first and not empty_cache.exists()
    assert "Engines: 0 cached, 1 to build" in said(batch=[1, 2], profile="dynamic")

    more = {"batch": [1, 2], "profile": "dynamic", "precision": ["fp32", "fp16"]}
    before = set(tmp_path.rglob("*"))
    ahead = said("--dry-run", **more)
    assert {path.suffix for path in set(tmp_path.rglob("*")) - before} <= {".lock"}
    assert re.search(r"Time for builds and trials: about \d+ (s|min)", ahead)
    for text in (ahead, real := said(**more)):
        assert "4 of 8 trials are already finished" in text and "Engines: 0 cached, 1 to build" in text
    assert "Trials: 4 to run, in about" in real
    assert "Engines: 2 cached, 0 to build" in said("--dry-run", "--out", "elsewhere", **more)
    assert said("--dry-run", **more).endswith("8 of 8 trials are already finished in results/e\n")


@pytest.mark.parametrize("missing", [{"models": ["yolov4", "yolov7-tiny"]}, {"dataset": "coco-val2017"}])
def test_a_dry_run_downloads_nothing_to_find_out(missing, good_and_poor, tmp_path):
    file = written(tmp_path, small_experiment(**missing, sweep={"batch": [1, 2]}))
    text = cli("run", file, "--dry-run", cwd=tmp_path).stderr
    assert f"0 cached, {4 if 'models' in missing else 2} to build" in text and "ownload" not in text


def test_a_dry_run_tests_no_plugin_host(empty_cache):
    platforms = {"tensorrt": Platform("tensorrt", "cuda_events", "none", {"tensorrt": "10.3.0"})}
    assert likely_host(["auto"], platforms) and not likely_host(["attached"], platforms)
    assert not empty_cache.exists()


def test_estimates_follow_the_most_alike_that_was_seen(empty_cache):
    experiment = load_experiment(small_experiment(sweep={"precision": ["fp32", "fp16", "tf32"]}))
    (fp32, fp16, tf32), timing, seen = expand(experiment, {}), experiment.timing, Durations()
    seen.add_build(fp32, HERE, 100)
    seen.add_build(fp16, HERE, 300)
    seen.add_trial(TrialKeys(fp32, HERE, timing, 200), 5, 2)
    later = Durations()
    assert [later.of_build(trial, HERE) for trial in (fp32, fp16, tf32)] == [100, 300, 200]
    assert later.of_build(fp32, Platform("onnxruntime", "wall_clock", "another CPU", {})) is None
    assert later.of_trial(TrialKeys(fp16, HERE, timing, 5000)) == 5 + 50
    later.add_trial(TrialKeys(fp32, HERE, timing, 200, served=4), 5, 4)
    assert [later.of_trial(TrialKeys(fp32, HERE, timing, 200, served)) for served in (0, 8)] == [7, 13]


@pytest.mark.parametrize("content", ["", "[1]", '{"a": [1, NaN]}', "\0\0"])
def test_damaged_durations_are_forgotten(content, empty_cache):
    (trial,) = expand(load_experiment(small_experiment()), {})
    empty_cache.mkdir()
    (empty_cache / "durations.json").write_text(content)
    Durations().add_build(trial, HERE, 7)
    assert Durations().of_build(trial, HERE) == 7


def test_times_in_words():
    assert [time_left(x) for x in ([0.2], [100, 80], [9000, None], [None], [])] == [
        *("about 1 s", "about 3 min", "more than 2.5 h", None, None)
    ]
    assert time_left([60, 60], workers=2) == "about 60 s"


def test_a_log_shows_that_a_build_is_alive(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(console, "HEARTBEAT_SECONDS", 0.1)
    harness.run(small_experiment(sweep={"batch": 23}), tmp_path, report=False)
    text = capsys.readouterr().err
    assert re.search(r"After \d+ s: Building engine 1 of 1: shapes-tiny, fp32", text)
    assert re.search(r"After \d+ s: \[1/1\] shapes-tiny.* starting", text)
