"""Who runs what. The workers here are real ones on the CPU, or else only names in a plan."""

from dataclasses import replace
from types import SimpleNamespace

import pytest

import harness
from harness.experiment.loading import load_experiment
from harness.planning.hardware import probe_hardware
from harness.planning.plan import Planner
from harness.report.tables import trials_table
from harness.running.assignment import Chooser
from harness.running.executor import TrialExecutor
from harness.running.local_pool import LocalWorker, _seeing_only
from harness.running.runner import run_on
from tests.processes import written
from tests.support import cli, small_experiment


def worker(name, machine="a"):
    return LocalWorker(name, TrialExecutor(), None, machine)


def item(engine, timer="cuda_events", status="ok"):
    return SimpleNamespace(record=SimpleNamespace(engine=engine, timer=timer, status=status))


def test_workers_avoid_each_others_engines_until_nothing_else_is_left():
    a, b, chooser = worker("0"), worker("1"), Chooser()
    plans = dict.fromkeys((a, b), (item("x"), item("x"), item("y")))
    assert chooser.choose(a, [0, 1, 2], plans, {}) == 0
    assert chooser.choose(b, [1, 2], plans, {a: 0}) == 2
    assert chooser.choose(b, [1], plans, {a: 0}) == 1


def test_a_trial_on_the_cpu_has_its_machine_to_itself():
    a, b, elsewhere = worker("0"), worker("1"), worker("2", "b")
    plans = dict.fromkeys((a, b, elsewhere), (item("x", "wall_clock"), item("y"), item("z")))
    assert Chooser().choose(b, [1, 2], plans, {a: 0}) is None
    assert Chooser().choose(elsewhere, [1, 2], plans, {a: 0}) == 1
    assert Chooser().choose(b, [0, 2], plans, {a: 1}) == 2


def test_what_one_worker_must_skip_waits_for_another():
    old, new = worker("0"), worker("1")
    plans = {old: [item(None, status="skipped")], new: [item("x")]}
    assert Chooser().choose(old, [0], plans, {}) is None
    assert Chooser().choose(old, [0], {old: plans[old]}, {}) == 0


class Listed:
    def __init__(self, *workers):
        self._workers = list(workers)

    def new_workers(self, needed):
        arrived, self._workers = self._workers, []
        return arrived

    def prepare(self, items):
        pass

    def stop(self):
        pass


def test_unlike_machines_are_told_apart_and_either_ones_result_counts(tmp_path):
    experiment = load_experiment(small_experiment(sweep={"batch": [1, 2]}))
    here = probe_hardware(experiment.sweep)
    other = replace(
        here, platforms={key: replace(x, device="Other CPU") for key, x in here.platforms.items()}
    )
    workers = [LocalWorker(name, TrialExecutor(), kind, name) for name, kind in (("a", here), ("b", other))]
    run_on(Listed(*workers), Planner(experiment), tmp_path)
    rows = harness.load(tmp_path)
    assert rows["worker"].to_list() == ["a", "b"] and rows["device"][1] == "Other CPU" != rows["device"][0]
    assert trials_table(rows).cells["model"][1] == "shapes-tiny on Other CPU"
    run_on(Listed(*workers[::-1]), Planner(experiment), tmp_path)
    assert harness.load(tmp_path).equals(rows)


def test_gpu_numbers_count_within_those_that_are_visible(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4, GPU-8f6d")
    assert _seeing_only(1) == {"CUDA_VISIBLE_DEVICES": "GPU-8f6d"}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--gpus e.yaml", "--gpus: "),
        ("e.yaml --gpus 0,1", "--gpus: "),
        ("e.yaml --gpus=some", "neither `all`"),
    ],
)
def test_gpus_without_a_gpu_is_refused(arguments, message, tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    written(tmp_path, small_experiment())
    assert message in cli("run", *arguments.split(), cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "results").exists()
