import json
import os
import shutil
import signal

import polars as pl
import pytest
import yaml
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import harness
from harness.backends.probing import probe
from harness.data.scenes import scene_files
from harness.support.child import run_in_child
from tests.support import BRIEF, DARKNET_AP, SHAPES_CFG, cli, small_experiment


@pytest.mark.parametrize("model", DARKNET_AP)
def test_ap_is_darknets_own(model, coco, tmp_path):
    experiment = small_experiment(models=[model], dataset=coco, sweep={"batch": [1, 4]})
    rows = harness.run(experiment, tmp_path, report=False)
    assert rows["images"].to_list() == [206, 206]
    assert rows["ap"].to_list() == pytest.approx([DARKNET_AP[model]] * 2, abs=0.003)


def test_a_sweep_and_what_it_stores(tmp_path, empty_cache):
    sweep = {"precision": ["fp32", "tf32"], "batch": [1, 3, 4], "profile": {"min": 1, "opt": 2, "max": 3}}
    rows = harness.run(small_experiment(sweep=sweep), out := tmp_path / "out", report=False)
    assert rows["status"].to_list() == ["ok", "ok"] + ["skipped"] * 4
    assert "outside the profile" in rows["error"][2] and "TF32" in rows["error"][3]
    assert len(list(empty_cache.glob("engines/*/engine.bin"))) == 1
    assert rows["ap"][0] == pytest.approx(rows["ap"][1], abs=1e-6)
    assert yaml.safe_load((out / "experiment.yaml").read_text())["postprocess"]["iou"] == 0.6
    assert json.loads((out / "environment.json").read_text())["backends"][0]["backend"] == "onnxruntime"

    row = rows.row(1, named=True)
    latency = pl.read_parquet(out / "trials" / row["trial"] / "samples.parquet").filter(stage="latency")["ms"]
    assert (row["timer"], row["samples"], row["latency_p50_ms"]) == ("wall_clock", 3, latency.median())
    assert row["throughput"] == pytest.approx(3000 / latency.median())

    stored = pl.read_parquet(out / "trials" / row["trial"] / "detections.parquet")
    truth = COCO(scene_files()[0])
    truth.dataset["info"] = {}
    found = truth.loadRes(
        stored.select("image_id", "x", "y", "width", "height", "score", "category_id").to_numpy()
    )
    oracle = COCOeval(truth, found, "bbox")
    oracle.params.imgIds = list(range(1, 11))
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    assert row["ap"] == pytest.approx(oracle.stats[0], abs=1e-9)


def test_the_cpu_cannot_hold_plugins_in_an_engine(tmp_path):
    rows = harness.run(
        small_experiment(sweep={"plugins": ["auto", "engine", "attached"]}), tmp_path, report=False
    )
    assert rows.select("plugins", "status").rows() == [("attached", "ok"), ("engine", "skipped")]


def test_a_rerun_repeats_only_what_changed(tmp_path):
    weights = shutil.copy(SHAPES_CFG.with_suffix(".weights"), tmp_path)
    models = [{"path": str(SHAPES_CFG), "weights": weights}]
    first = harness.run(small_experiment(models=models), out := tmp_path / "out", report=False)
    second = harness.run(small_experiment(models=models, sweep={"batch": [1, 2]}), out, report=False)
    assert second.head(1).equals(first)
    with open(weights, "r+b") as file:  # noqa: PTH123
        file.seek(-256, os.SEEK_END)
        file.write(bytes(256))
    third = harness.run(small_experiment(models=models), out, report=False)
    assert third["engine"][0] != first["engine"][0] and third["ap"][0] < first["ap"][0]


def test_a_damaged_engine_is_rebuilt(tmp_path, empty_cache):
    first = harness.run(small_experiment(), tmp_path / "a", report=False)
    next(empty_cache.glob("engines/*/engine.bin")).write_bytes(b"junk")
    assert harness.run(small_experiment(), tmp_path / "b", report=False)["ap"][0] == first["ap"][0]


def test_own_category_ids_and_names(tmp_path):
    annotations, images = scene_files()
    truth = json.loads(annotations.read_text())
    for record in truth["categories"]:
        record.update(id=3 - record["id"], name=record["name"].upper())
    for record in truth["annotations"]:
        record["category_id"] = 3 - record["category_id"]
    (tmp_path / "own.json").write_text(json.dumps(truth))
    (tmp_path / "own.names").write_bytes(b"circle\r\nsquare\r\ntriangle\r\n\r\n")
    experiment = small_experiment(
        models=[
            {"path": SHAPES_CFG, "names": tmp_path / "own.names"},
            {"name": "noise", "path": SHAPES_CFG, "weights": "random"},
        ],
        dataset={"annotations": tmp_path / "own.json", "images": images, "limit": 10},
        build={"jobs": 2},
    )
    named, random = harness.run(experiment, tmp_path / "out", report=False).to_dicts()
    assert named["ap50"] > 0.9
    assert (random["status"], random["ap"], random["images"]) == ("ok", None, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"sweeep": {}}, "did you mean 'sweep'"),
        ({"models": ["~no-such-user/a.cfg"]}, "a.cfg: cannot read it"),
        ({"models": ["absent.cfg"]}, "absent.cfg: cannot read it: No such file"),
        (
            {"models": ["shapes-tiny", {"name": "b", "path": str(SHAPES_CFG), "weights": "short"}]},
            "too short",
        ),
        ({"models": ["shapes-tiny", {"name": "b", "path": str(SHAPES_CFG), "weights": "long"}]}, "too long"),
        ({"models": [{"path": str(SHAPES_CFG), "names": ["a"]}]}, "has 3 classes, but `names` lists 1"),
        ({"dataset": {"annotations": "absent.json", "images": "."}}, "absent.json: cannot read it"),
        ({"dataset": {"annotations": "one.json", "images": "."}}, "gone.jpg: cannot read the image"),
    ],
)
def test_bad_input_exits_2_before_anything_is_built(change, message, tmp_path, empty_cache):
    data = SHAPES_CFG.with_suffix(".weights").read_bytes()
    (tmp_path / "short").write_bytes(data[:-400])
    (tmp_path / "long").write_bytes(data + bytes(400))
    (tmp_path / "one.json").write_text(
        '{"images": [{"id": 1, "file_name": "gone.jpg"}], "annotations": [], "categories": []}'
    )
    (tmp_path / "e.yaml").write_text(json.dumps(small_experiment(**change)))
    assert message in cli("run", "e.yaml", cwd=tmp_path, status=2).stderr
    assert not (empty_cache / "engines").exists() and not (tmp_path / "results").exists()


def test_a_failed_trial_exits_1_and_the_sweep_goes_on(tmp_path):
    annotations, images = scene_files()
    for path in sorted(images.glob("*.png"))[:6]:
        data = path.read_bytes()
        (tmp_path / path.name).write_bytes(data[:200] + data[300:] if path.stem == "0005" else data)
    experiment = small_experiment(
        models=["shapes-tiny", {"name": "unscored", "path": str(SHAPES_CFG), "weights": "random"}],
        dataset={"annotations": str(annotations), "images": ".", "limit": 6},
    )
    (tmp_path / "e.yaml").write_text(json.dumps(experiment))
    failed, fine = json.loads(
        cli("run", "e.yaml", "--no-report", "--format", "json", cwd=tmp_path, status=1).stdout
    )
    assert (failed["status"], failed["latency_p50_ms"], fine["status"]) == ("failed", None, "ok")
    assert "0005.png" in failed["error"]


def test_auto_says_which_backend_and_a_named_one_is_never_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "e.yaml").write_text(json.dumps({"models": ["shapes-tiny"], "timing": BRIEF}))
    result = cli("run", "e.yaml", "--no-report", cwd=tmp_path)
    assert "auto is onnxruntime, on the CPU" in result.stderr and "nothing is scored" in result.stderr
    assert (
        "tensorrt cannot run here"
        in cli("run", "e.yaml", "--set", "sweep.backend=tensorrt", cwd=tmp_path, status=2).stderr
    )
    found = cli("doctor").stdout
    assert probe("onnxruntime").device in found and "GPUs (--gpus): " in found and "Ray (--ray): " in found


def test_a_run_does_not_overwrite_other_files(tmp_path):
    (tmp_path / "experiment.yaml").write_text("mine")
    with pytest.raises(harness.InputError, match="would overwrite"):
        harness.run(small_experiment(), tmp_path)
    assert (tmp_path / "experiment.yaml").read_text() == "mine"


def crash(argument, report):
    os.write(1, b"last words")
    os.kill(os.getpid(), signal.SIGKILL)


def test_a_dead_child_is_an_error_with_its_log(tmp_path):
    with pytest.raises(harness.HarnessError, match="signal 9"):
        run_in_child(crash, None, tmp_path / "log")
    assert "last words" in (tmp_path / "log").read_text()
