"""Faults, several workers and a cluster, on TensorRT."""

import json
import signal

import pytest

import harness
from harness.backends.probing import count_gpus
from harness.experiment.loading import load_experiment
from harness.planning.plan import Planner
from harness.running.executor import TrialExecutor
from harness.running.local_pool import LocalPool
from harness.running.runner import run_on
from tests.cluster import Cluster
from tests.processes import Run, wait_for, written
from tests.support import BRIEF, cli, scenes_for_calibration, small_experiment

HASTY = {"optimization_level": 0, "workspace_mib": 512}


def experiment(timeout=None, timing=BRIEF, calibration=None, **sweep):
    sweep = {"backend": "tensorrt", "plugins": "attached", "profile": {"min": 1, "opt": 2, "max": 4}, **sweep}
    return small_experiment(sweep=sweep, build=HASTY, timeout=timeout, timing=timing, calibration=calibration)


@pytest.fixture
def cpu_ap(tensorrt, tmp_path):
    return pytest.approx(harness.run(small_experiment(), tmp_path / "cpu", report=False)["ap"][0], abs=1e-4)


def test_a_crash_and_a_hang_on_the_gpu_cost_one_trial_each(cpu_ap, tmp_path):
    content = experiment({"stall_seconds": 45}, {**BRIEF, "warmup_seconds": 5}, batch=[1, 2, 3])
    with Run(
        written(tmp_path, content), "--gpus", "--out", tmp_path / "out", "--no-report", "--format", "json"
    ) as run:
        for number in (signal.SIGABRT, signal.SIGSTOP):
            trial = run.trial(500)
            wait_for(lambda trial=trial: any("libnvinfer" in item.path for item in trial.memory_maps()))
            trial.send_signal(number)
            wait_for(lambda trial=trial: not trial.is_running())
        rows = json.loads(run.finish(1))
    errors, (fine,) = [row["error"] or "" for row in rows], [row for row in rows if row["status"] == "ok"]
    assert any("signal 6" in error for error in errors) and any("no progress" in error for error in errors)
    assert fine["ap"] == cpu_ap and fine["worker"].startswith("GPU ")


def test_running_out_of_gpu_memory_costs_one_trial(cpu_ap, stream, tmp_path):
    """It fills the GPU for a few seconds, so nothing else may be using it."""
    from cuda.bindings import driver

    from harness.cuda.device import free_memory

    harness.run(experiment(), tmp_path / "built", report=False)
    file, out = written(tmp_path, experiment(batch=[1, 2])), tmp_path / "out"
    # With --gpus, no trial takes the GPU ahead of its turn.
    with Run(file, "--gpus", "0", "--out", out, "--no-report", "--format", "json") as run:
        (trial := run.trial()).suspend()
        status, hoard = driver.cuMemAlloc(free_memory() - (100 << 20))
        assert status == driver.CUresult.CUDA_SUCCESS
        trial.resume()
        wait_for(lambda: not trial.is_running())
        driver.cuMemFree(hoard)
        starved, fine = json.loads(run.finish(1))
    assert starved["status"] == "failed" and "memory" in starved["error"].lower(), starved["error"]
    assert (out / "trials" / starved["trial"] / "log.txt").stat().st_size and fine["ap"] == cpu_ap


def test_a_gpu_that_is_full_from_the_start_fails_the_trial_with_the_cause(cpu_ap, stream, tmp_path):
    """The first trial's process meets this while it starts ahead, where nothing may be reported yet."""
    from cuda.bindings import driver

    from harness.cuda.device import free_memory

    harness.run(experiment(), tmp_path / "built", report=False)
    status, hoard = driver.cuMemAlloc(free_memory() - (100 << 20))
    assert status == driver.CUresult.CUDA_SUCCESS
    try:
        (starved,) = harness.run(experiment(), tmp_path / "out", report=False).to_dicts()
    finally:
        driver.cuMemFree(hoard)
    assert starved["status"] == "failed" and "memory" in starved["error"].lower(), starved["error"]
    assert harness.run(experiment(), tmp_path / "out", report=False)["ap"].to_list() == [cpu_ap]


def test_each_gpu_runs_trials(cpu_ap, tmp_path):
    """With one GPU, two workers share it, which spoils the times but not the scores."""
    settings = load_experiment(experiment(batch=[1, 2, 3, 4]))
    pool = LocalPool(settings, gpus=True)
    if count_gpus() == 1:
        pool.executors["GPU 0 again"] = TrialExecutor(pool.executors["GPU 0"].options.environment)
    run_on(pool, Planner(settings), tmp_path / "out")
    rows = harness.load(tmp_path / "out")
    assert rows["ap"].to_list() == [cpu_ap] * 4 and rows["worker"].n_unique() == min(len(pool.executors), 4)
    file = written(tmp_path, experiment(batch=[1, 2, 3, 4]))
    assert "visible GPUs are [0" in cli("run", file, "--gpus", "99", cwd=tmp_path, status=2).stderr


def test_damaged_kernels_hosts_and_engines_are_made_again(cpp_host, cpu_ap, tmp_path, empty_cache):
    first = harness.run(experiment(plugins="engine"), tmp_path / "a", report=False)
    damaged = [
        path
        for kind in ("kernels/*.cubin", "hosts/*/*.so", "engines/*/*.bin")
        for path in empty_cache.glob(kind)
    ]
    assert {path.suffix for path in damaged} == {".cubin", ".so", ".bin"}
    for path in damaged:
        path.write_bytes(path.read_bytes()[:1000])
    second = harness.run(experiment(plugins="engine"), tmp_path / "b", report=False)
    assert first["ap"][0] == cpu_ap and second["ap"][0] == cpu_ap, second["error"][0]


def test_a_cluster_runs_on_its_gpu(cpu_ap, tensorrt, tmp_path):
    pytest.importorskip("ray", reason="needs Ray")
    (tmp_path / "scenes").mkdir()
    method = "tensorrt" if tensorrt.has_calibrator else "entropy"
    calibration = {"images": scenes_for_calibration(tmp_path / "scenes"), "count": 8, "method": method}
    file = written(tmp_path, experiment(calibration=calibration, backend="auto", precision=["fp32", "int8"]))
    with Cluster() as cluster:
        cluster.add_node()
        node = cluster.add_node(gpus=1)
        arguments = "--ray", cluster.address, "--out", tmp_path / "out", "--no-report", "--format", "json"
        with Run(file, *arguments, environment={**cluster.environment, "CUDA_VISIBLE_DEVICES": ""}) as run:
            full, quantised = json.loads(run.finish())
        assert (cluster.cache(node) / "engines" / quantised["engine"]).is_dir()
    assert (full["ap"], full["device"], full["timer"]) == (cpu_ap, tensorrt.device, "cuda_events")
    assert quantised["ap50"] > 0.8 and quantised["int8_mac_share"] > 0 and "GPU" in quantised["worker"]
