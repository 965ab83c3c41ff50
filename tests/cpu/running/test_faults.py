"""One trial's fault stays its own, and no child outlives its run."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time

import pytest

import harness
from harness.support.child import ChildOptions, TimeLimit, run_in_child
from tests.processes import Run, is_dead, marked, wait_for, written
from tests.support import BRIEF, scenes_for_calibration, small_experiment

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc")


def test_a_crash_and_a_hang_are_failed_rows_and_the_next_run_repeats_only_them(tmp_path):
    experiment = small_experiment(
        sweep={"batch": [1, 2, 3], "profile": "dynamic"}, timeout={"stall_seconds": 8}
    )
    file, out = written(tmp_path, experiment), tmp_path / "out"
    with Run(file, "--out", out, "--no-report", "--format", "json") as run:
        (victim := run.trial()).send_signal(signal.SIGSEGV)
        wait_for(lambda: not victim.is_running())
        run.trial().suspend()
        crashed, hung, fine = json.loads(run.finish(1))
    assert [row["status"] for row in (crashed, hung, fine)] == ["failed", "failed", "ok"]
    for row, cause in ((crashed, "signal 11"), (hung, "8 s (timeout.stall_seconds)")):
        assert cause in row["error"] and cause in (out / "trials" / row["trial"] / "log.txt").read_text()
        assert row["ap"] is None and row["latency_p50_ms"] is None
    again = harness.run(file, out, report=False)
    assert set(again["status"]) == {"ok"} and again.row(2, named=True) == fine


def test_a_long_measurement_is_no_hang_but_can_be_limited(tmp_path):
    timing = {**BRIEF, "warmup_seconds": 7}
    (row,) = harness.run(
        small_experiment(timing=timing, timeout={"stall_seconds": 5}), tmp_path / "a", report=False
    ).to_dicts()
    assert row["status"] == "ok"
    (row,) = harness.run(small_experiment(timing=timing, timeout=2), tmp_path / "b", report=False).to_dicts()
    assert row["status"] == "failed" and "2 s (timeout.trial_seconds)" in row["error"]


def test_a_failed_build_or_calibration_costs_only_its_own_trials(tmp_path, empty_cache):
    harness.run(small_experiment(), tmp_path / "first", report=False)
    (tmp_path / "scenes").mkdir()
    experiment = small_experiment(
        sweep={"precision": ["fp32", "int8"], "batch": [1, 2]},
        calibration={"images": scenes_for_calibration(tmp_path / "scenes")},
        timeout={"build_seconds": 0.05},
    )
    rows = harness.run(experiment, tmp_path / "out", report=False)
    assert rows["status"].to_list() == ["ok", "failed", "failed", "failed"]
    for row, start in zip(
        rows.to_dicts()[1:], ["the build failed", "calibrating", "calibrating"], strict=True
    ):
        assert row["error"].startswith(start)
        assert "timeout.build_seconds" in (tmp_path / "out/trials" / row["trial"] / "log.txt").read_text()


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGTERM, signal.SIGHUP])
def test_a_stuck_trial_dies_with_its_run(number, tmp_path):
    def undo_nohup():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)

    with Run(written(tmp_path, small_experiment()), "--out", tmp_path / "out", preexec_fn=undo_nohup) as run:
        (trial := run.trial()).suspend()
        run.process.send_signal(number)
        run.finish(None)
        wait_for(lambda: is_dead(trial), 20)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_notebooks_kernel_dies_with_its_run(number, tmp_path):
    source = f"import time; open({str(tmp_path / 'begun')!r}, 'w'); time.sleep(600)"
    cell = {"cell_type": "code", "metadata": {}, "source": source, "outputs": [], "execution_count": None}
    written(tmp_path, {"cells": [cell], "metadata": {}, "nbformat": 4, "nbformat_minor": 4}, "slow.ipynb")
    with Run(written(tmp_path, small_experiment(report={"notebooks": "slow.ipynb"})), cwd=tmp_path) as run:
        wait_for((tmp_path / "begun").exists)
        run.process.send_signal(number)
        wait_for(lambda: run.process.poll() is not None, 30)
        run.finish(130 if number == signal.SIGINT else None)


def stuck_in_native_code(_, report):
    subprocess.Popen(["sleep", "600"])
    report("begun", 0, 0)
    ctypes.PyDLL(None).pause()  # It holds the interpreter's lock.
    time.sleep(600)


def test_a_hang_leaves_its_stack_in_the_log_and_no_grandchild(tmp_path):
    options = ChildOptions(stall=TimeLimit(5), environment={"TEST_MARK": (mark := f"hang {os.getpid()}")})
    with pytest.raises(harness.HarnessError, match="no progress within the time limit of 5 s"):
        run_in_child(stuck_in_native_code, None, tmp_path / "log", options=options)
    assert "stuck_in_native_code" in (tmp_path / "log").read_text()
    wait_for(lambda: not marked(mark), 5)
