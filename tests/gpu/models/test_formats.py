"""Models of each format on TensorRT, with our plugins, against the CPU backend."""

import json

import numpy as np
import polars as pl
import pytest

import harness
from harness.backends.base import BuildOptions, EngineSpec, Profile
from harness.backends.table import load_runtime
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.passes.precisions import graph_at_precision
from harness.support.child import run_in_child
from tests.onnx_models import save, tiny_end2end
from tests.support import (
    BRIEF,
    MODERN_AP,
    OTHER_AP,
    SSD_FILES,
    cli,
    every_layer_cfg,
    run_graph,
    small_experiment,
    write_weights,
)

pytest.importorskip("cuda.bindings", reason="needs cuda-bindings")
from harness.backends.gpu.context import Binding
from harness.backends.tensorrt.engine import Engine
from harness.backends.tensorrt.library import Library
from harness.cuda.device import open_gpu
from harness.cuda.memory import upload
from harness.cuda.streams import Stream

HASTY = {"optimization_level": 0, "jobs": 8}


def small_models(folder):
    (folder / "every.cfg").write_text(every_layer_cfg())
    count = json.loads(cli("inspect", folder / "every.cfg", "--format", "json").stdout)["weights"]
    write_weights(folder / "every.weights", np.random.default_rng(0).uniform(0.01, 0.05, count))
    export = {"preprocess": {"resize": "stretch"}, "layout": "end2end", "category_ids": [1, 2, 3, 1]}
    return [
        {"path": folder / "every.cfg", "dialect": "darknet", "category_ids": [1, 2]},
        {"path": save(tiny_end2end(), folder), **export},
        *map(str, (SSD_FILES / name for name in ("mobilenet_v2_fpn.pb", "mobilenet_v3.pb"))),
        str(SSD_FILES / "efficientdet_int8.tflite"),
    ]


def best_scores(folder, trial):
    found = pl.read_parquet(folder / "trials" / trial / "detections.parquet")
    return found.group_by("image_id").agg(pl.col("score").max()).sort("image_id")["score"].to_numpy()


def test_small_models_detect_as_on_the_cpu(cpp_host, tmp_path):
    common = {"models": small_models(tmp_path), "build": HASTY}
    cpu = harness.run(small_experiment(**common), tmp_path / "cpu", report=False)
    sweep = {
        "backend": "tensorrt",
        "precision": "fp16",
        "batch": 3,
        "profile": "dynamic",
        "plugins": "engine",
    }
    gpu = harness.run(small_experiment(**common, sweep=sweep), tmp_path / "gpu", report=False)
    assert set(gpu["status"]) == {"ok"}, gpu["error"].to_list()
    for model, *trials in zip(cpu["model"], cpu["trial"], gpu["trial"], strict=True):
        expected, found = map(best_scores, (tmp_path / "cpu", tmp_path / "gpu"), trials)
        np.testing.assert_allclose(found, expected, atol=0.005, err_msg=model)


def run_in_fp16(job, report):
    platform, files, images = job
    options = BuildOptions(optimization_level=1, timing_cache=False)
    spec = EngineSpec(platform, "", "fp16", Profile(1, 2, 2), options)
    plan = load_runtime("tensorrt").build(graph_at_precision(load_model(files).graph, "fp16"), spec)
    open_gpu()
    engine, stream, table = Engine(Library("tensorrt"), plan), Stream(), np.zeros((2, 20, 6), np.float32)
    source, result = upload(images, stream), upload(table, stream)
    engine.bind(
        [Binding("input", images.shape, "float32", source.pointer)],
        [Binding("head0", table.shape, "float32", result.pointer)],
    )
    engine.enqueue(stream)
    result.download(stream)
    stream.synchronize()
    return result.host.view(np.float32).reshape(table.shape).copy()


def test_decoding_stays_in_fp32(tensorrt, tmp_path):
    """FP16 has steps of 4 at this model's coordinates, and TensorRT 8.6 takes types only as a hint."""
    files = ModelFiles(save(tiny_end2end(), tmp_path), layout="end2end")
    images = np.random.default_rng(0).random((2, 3, 64, 96), np.float32)
    found = run_in_child(run_in_fp16, (tensorrt, files, images), tmp_path / "log")
    np.testing.assert_allclose(found[:, 0], run_graph(load_model(files).graph, images)[0][:, 0], atol=0.01)


def test_an_ssd_is_exported(cpp_host, tmp_path):
    (tmp_path / "out").mkdir()
    cli(
        "export",
        SSD_FILES / "mobiledet.pb",
        "--out",
        ".",
        "--set",
        "build.optimization_level=0",
        cwd=tmp_path / "out",
    )
    note = (tmp_path / "out" / "README.md").read_text()
    assert "`num_detections`" in note and "(pixel - 127.5) / 127.5" in note and "iou 0.6" in note
    assert (tmp_path / "out" / "model.engine").stat().st_size > 10_000


def test_real_models_keep_their_scores_in_fp16(tensorrt, coco, tmp_path):
    sweep = {"backend": "tensorrt", "precision": "fp16", "batch": [1, 3], "profile": "dynamic"}
    experiment = {"models": list(OTHER_AP), "dataset": coco, "sweep": sweep, "build": HASTY, "timing": BRIEF}
    rows = harness.run(experiment, tmp_path, report=False)
    print(rows.select("model", "batch", "error", "ap", "fp16_mac_share", "cpu_difference").rows())
    assert min(rows["fp16_mac_share"]) > 0.5
    for model, ap in rows.select("model", "ap").rows():
        assert ap == pytest.approx(OTHER_AP[model][0], abs=OTHER_AP[model][1])


def test_deimv2_keeps_its_score_with_pillows_resize_in_the_kernel(tensorrt, shared, coco, tmp_path):
    models, sweep = shared / "models/modern/deimv2_atto.onnx", {"backend": "tensorrt", "batch": 2}
    experiment = {"models": models, "dataset": coco, "sweep": sweep, "build": HASTY, "timing": BRIEF}
    row = harness.run(experiment, tmp_path, report=False).row(0, named=True)
    print({key: row[key] for key in ("device", "error", "ap", "gpu_decoded", "build_s", "preprocess_ms")})
    assert row["ap"] == pytest.approx(MODERN_AP["deimv2_atto"], abs=0.003)
