import json
import signal
import sys

import pytest

import harness
from harness.data.scenes import scene_files
from tests.cluster import Cluster, free_port
from tests.processes import Run, rows_so_far, trial_among, wait_for, written
from tests.support import BRIEF, SHAPES_CFG, cli, scenes_for_calibration, small_experiment

pytest.importorskip("ray", reason="needs Ray")
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc")


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        cluster.add_node()
        yield cluster


def on(cluster, file, out):
    arguments = "--out", out, "--ray", cluster.address, "--no-report", "--format", "json"
    return Run(file, *arguments, environment=cluster.environment)


def test_two_nodes_of_which_one_dies_midway(cluster, tmp_path):
    (tmp_path / "scenes").mkdir()
    experiment = small_experiment(
        sweep={"precision": ["fp32", "int8"], "batch": [1, 2, 3, 4], "profile": "dynamic"},
        calibration={"images": scenes_for_calibration(tmp_path / "scenes"), "count": 4},
    )
    file, out, second = written(tmp_path, experiment), tmp_path / "out", cluster.add_node()
    with on(cluster, file, out) as run:
        wait_for(lambda: len({row["worker"] for row in rows_so_far(out)}) == 2)
        wait_for(lambda: trial_among(cluster.processes(second)))
        cluster.kill(second)
        before = rows_so_far(out)
        rows = json.loads(run.finish())
        assert "will run again" in run.errors

    local = harness.run(file, tmp_path / "local", report=False)
    assert [(row["trial"], row["ap"], row["device"]) for row in rows] == local.select(
        "trial", "ap", "device"
    ).rows()
    assert all(row in rows for row in before) and len(list((out / "trials").iterdir())) == len(rows)
    assert set(json.loads((out / "environment.json").read_text())["workers"]) == {
        row["worker"] for row in rows
    }
    for node in (0, second):
        assert len(list(cluster.cache(node).glob("received/*.png"))) == 10
        assert not (cluster.cache(node) / "data").exists()
    assert harness.run(file, out, report=False).to_dicts() == rows


def test_a_trials_fault_stays_its_own_and_names_the_users_file(cluster, tmp_path):
    annotations, images = scene_files()
    for path in sorted(images.glob("*.png"))[:6]:
        data = path.read_bytes()
        (tmp_path / path.name).write_bytes(data[:200] + data[300:] if path.stem == "0005" else data)
    experiment = small_experiment(
        models=["shapes-tiny", {"name": "unscored", "path": SHAPES_CFG, "weights": "random"}],
        dataset={"annotations": annotations, "images": ".", "limit": 6},
    )
    with on(cluster, written(tmp_path, experiment), tmp_path / "out") as run:
        failed, fine = json.loads(run.finish(1))
    assert failed["error"].startswith(f"{tmp_path / '0005.png'}: cannot read") and fine["status"] == "ok"
    assert "Traceback" in (tmp_path / "out/trials" / failed["trial"] / "log.txt").read_text()


def test_a_trial_that_keeps_taking_its_worker_down_fails(cluster, tmp_path):
    file = written(tmp_path, small_experiment(sweep={"batch": [1, 2], "profile": "dynamic"}))
    with on(cluster, file, tmp_path / "out") as run:
        for _ in range(3):
            trial = wait_for(lambda: trial_among(cluster.processes(0)))
            trial.suspend(), trial.parent().kill()
            wait_for(lambda trial=trial: trial not in cluster.processes(0))
        failed, fine = json.loads(run.finish(1))
    assert "3 workers were lost" in failed["error"] and fine["status"] == "ok"


def test_nothing_is_left_running_on_a_node_when_the_run_is_killed(cluster, tmp_path):
    file = written(tmp_path, small_experiment(timing={**BRIEF, "warmup_seconds": 600}))
    for number in (signal.SIGKILL, signal.SIGINT):
        with on(cluster, file, tmp_path / "out") as run:
            trial = wait_for(lambda: trial_among(cluster.processes(0)))
            run.process.send_signal(number)
            run.finish(130 if number == signal.SIGINT else None)
            wait_for(lambda trial=trial: trial not in cluster.processes(0), 60)
        assert not rows_so_far(tmp_path / "out")


def test_what_cannot_work_is_refused(tmp_path):
    file = written(tmp_path, small_experiment())
    for options, message in (
        (["--ray", f"127.0.0.1:{free_port()}"], "no Ray cluster answers there"),
        (["--ray", "head"], "expected HOST:PORT"),
        (["--gpus", "--ray", "auto"], "takes no --gpus"),
    ):
        assert message in cli("run", file, *options, cwd=tmp_path, status=2).stderr
    assert not (tmp_path / "results").exists()
