"""Nothing finished is lost or repeated, and nothing stale is kept."""

import json
import os
import shutil
import signal
import sys
import time

import PIL.Image
import pytest

import harness
from harness.data.scenes import scene_files
from harness.tasks.boxes.scores import FIGURES
from tests.processes import Run, killed_again_and_again, rows_so_far, wait_for, written
from tests.support import BRIEF, SHAPES_CFG, cli, small_experiment

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's /proc")
THREE = {"batch": [1, 2, 3], "profile": {"min": 1, "opt": 2, "max": 3}}


def test_twenty_kills(tmp_path, monkeypatch):
    sweep = {"precision": ["fp32", "fp16"], "batch": list(range(1, 11)), "profile": "dynamic"}
    file, start = written(tmp_path, small_experiment(sweep=sweep)), time.monotonic()
    calm = harness.run(file, tmp_path / "calm", report=False)
    longest = 2 * (time.monotonic() - start) / len(calm)
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    rows = killed_again_and_again(file, tmp_path / "out", 20, longest)
    assert [tuple(row[name] for name in FIGURES) for row in rows] == calm.select(FIGURES).rows()


def test_a_running_sweep_can_be_shown_but_not_joined_or_pruned(tmp_path):
    file, out = written(tmp_path, small_experiment(sweep=THREE)), tmp_path / "out"
    with Run(file, "--out", out, "--no-report") as run:
        wait_for(lambda: rows_so_far(out))
        run.trial().suspend()
        shown = cli("show", out, "--format", "json")
        assert json.loads(shown.stdout)[0]["ap"] > 0.8 and "of 3 trials have not run yet" in shown.stderr
        assert "another run is writing" in cli("run", file, "--out", out, status=2).stderr
        assert "a run is using this cache" in cli("cache", "prune", "--all", status=1).stderr
        run.process.send_signal(signal.SIGINT)
        run.finish(130)
        assert "the same command runs the rest" in run.errors
    assert not list(out.glob("trials/.*"))
    assert harness.run(file, out, report=False).row(0, named=True) == json.loads(shown.stdout)[0]


def test_two_runs_share_a_cache(tmp_path, empty_cache):
    file = written(tmp_path, small_experiment(sweep={"precision": ["fp32", "fp16"]}))
    with (
        Run(file, "--out", tmp_path / "a", "--no-report") as a,
        Run(file, "--out", tmp_path / "b", "--no-report") as b,
    ):
        a.finish(), b.finish()
    first, second = (harness.load(tmp_path / name).select("ap", "engine", "build_s") for name in "ab")
    assert first.equals(second) and len(list(empty_cache.glob("engines/*/engine.bin"))) == 2


@pytest.mark.parametrize("room", [100, 4000, 100_000])
def test_a_full_disk_stops_the_run_and_costs_nothing(room, tmp_path, empty_cache):
    """A limit on the size of files fails a write as a full disk does: the manifest, a trial, an engine."""
    import resource

    out, sweep = tmp_path / "out", {**THREE, "batch": 1}
    first = harness.run(small_experiment(sweep=sweep), out, report=False)
    file = written(tmp_path, small_experiment(sweep={**THREE, "profile": [THREE["profile"], "dynamic"]}))

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))

    result = cli("run", file, "--out", out, "--no-report", status=2, preexec_fn=limit)
    assert "The disk is full" in result.stderr and "error: /" in result.stderr
    assert harness.load(out).head(1).equals(first) and set(harness.load(out)["status"]) == {"ok"}
    assert not list(out.rglob("*.tmp"))


def overwrite(path, old, new):
    """Change a file, and keep its size and time stamp."""
    before, data = path.stat(), path.read_bytes()
    assert len(old) == len(new) and old in data
    path.write_bytes(new.join(data.rsplit(old, 1)))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def blacken(bitmap):
    data = bitmap.read_bytes()
    return bitmap, data, data[:54].ljust(len(data), b"\0")


@pytest.fixture
def own_files(tmp_path):
    annotations, images = scene_files()
    written(tmp_path, json.loads(annotations.read_text()), "truth.json")
    shutil.copy(SHAPES_CFG, tmp_path / "net.cfg")
    shutil.copy(SHAPES_CFG.with_suffix(".weights"), tmp_path / "net.weights")
    for path in sorted(images.glob("*.png"))[:4]:  # A bitmap's size does not depend on its pixels.
        PIL.Image.open(path).save(tmp_path / path.name, "BMP")
    dataset = {"annotations": "truth.json", "images": ".", "limit": 4}
    return written(tmp_path, small_experiment(models=["net.cfg"], dataset=dataset))


def test_a_change_is_seen_despite_size_and_time_and_the_old_result_stays(own_files, tmp_path):
    def run():
        return harness.run(own_files, tmp_path / "out", report=False).row(0, named=True)

    weights, rows = (tmp_path / "net.weights").read_bytes(), [run()]
    box = json.dumps(json.loads((tmp_path / "truth.json").read_text())["annotations"][0]["bbox"]).encode()
    changes = [
        (tmp_path / "truth.json", box, b"[0,0,1,1]".ljust(len(box))),
        blacken(min(tmp_path.glob("*.png"))),
        (tmp_path / "net.weights", weights[-256:], bytes(256)),
    ]
    for path, old, new in changes:
        overwrite(path, old, new)
        rows.append(run())
        assert rows[-1]["ap"] != rows[-2]["ap"], path
    shown = json.loads(cli("show", tmp_path / "out", "--superseded", "--format", "json").stdout)
    assert [row["superseded"] for row in shown] == [False, True, True, True]
    assert {row["ap"] for row in shown} == {row["ap"] for row in rows}
    overwrite(tmp_path / "net.weights", bytes(256), weights[-256:])
    assert run() == rows[-2]


def test_an_image_that_changes_during_a_run_gives_no_result(own_files, tmp_path):
    with Run(own_files, "--out", tmp_path / "out", "--no-report") as run:
        (trial := run.trial()).suspend()
        overwrite(*blacken(first := min(tmp_path.glob("*.png"))))
        trial.resume()
        run.finish(2)
        assert f"{first}: it was changed or removed during the run" in run.errors
    assert not rows_so_far(tmp_path / "out")


def test_settings_that_decide_nothing_repeat_nothing(tmp_path):
    first = harness.run(small_experiment(), tmp_path, report=False)
    environment = (tmp_path / "environment.json").read_bytes()
    assert harness.run(small_experiment(name="other", timeout=999), tmp_path, report=False).equals(first)
    assert (tmp_path / "environment.json").read_bytes() == environment
    for change in ({"postprocess": {"score": 0.5}}, {"timing": {**BRIEF, "samples": 4}}):
        assert (
            harness.run(small_experiment(**change), tmp_path, report=False)["trial"][0] != first["trial"][0]
        )


@pytest.mark.parametrize("name", ["trial.json", "samples.parquet", "detections.parquet"])
def test_a_damaged_trial_is_run_again_and_not_overwritten(name, tmp_path):
    first = harness.run(small_experiment(), tmp_path, report=False)
    (damaged := tmp_path / "trials" / first["trial"][0] / name).write_bytes(b"junk")
    again = harness.run(small_experiment(), tmp_path, report=False)
    assert (again["ap"][0], again["trial"][0]) == (first["ap"][0], f"{first['trial'][0]}-2")
    assert damaged.read_bytes() == b"junk"


def test_a_disturbed_trial_is_redone_on_request_and_kept(tmp_path):
    first = harness.run(small_experiment(), tmp_path, report=False)["trial"][0]
    (tmp_path / "trials" / first / "conditions.json").write_text('{"disturbance": "a neighbour"}')
    assert harness.run(small_experiment(), tmp_path, report=False)["trial"][0] == first
    failed = harness.run(small_experiment(timeout=0.01), tmp_path, report=False, redo_disturbed=True)
    assert failed["trial"][0] == first
    harness.run(small_experiment(), tmp_path, report=False, redo_disturbed=True)
    rows = harness.load(tmp_path, superseded=True).sort("trial")
    assert rows.select("status", "superseded").rows() == [("ok", True), ("failed", True), ("ok", False)]


def test_a_report_is_rendered_again_only_if_it_would_change(tmp_path):
    experiment, page = small_experiment(report={"notebooks": "latency"}), tmp_path / "report/index.html"

    def rendered(**changes):
        harness.run({**experiment, **changes}, tmp_path)
        return page.stat().st_mtime_ns

    first = rendered()
    assert rendered() == first
    (tmp_path / "report/latency.html").unlink()
    assert first != rendered() != rendered(name="renamed")
    assert "renamed" in page.read_text()
