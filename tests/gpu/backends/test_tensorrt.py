import json

import numpy as np
import PIL.Image
import polars as pl
import pytest

import harness
from harness.models.zoo import DATASETS
from tests.support import SHAPES_CFG, SSD_FILES, small_experiment, write_weights

COMMON = {"dataset": "shapes", "build": {"optimization_level": 0, "workspace_mib": 512, "jobs": 3}}


@pytest.fixture
def cpu_ap(tensorrt, tmp_path):
    return harness.run(small_experiment(**COMMON), tmp_path / "cpu", report=False)["ap"][0]


def on_gpu(folder, **sweep):
    experiment = small_experiment(sweep={"backend": "auto", "plugins": "attached", **sweep}, **COMMON)
    return harness.run(experiment, folder, report=False).to_dicts()


def test_engines_score_like_the_cpu(tensorrt, cpu_ap, tmp_path):
    precisions = ["fp32", "fp16", "tf32"] if tensorrt.has_tf32 else ["fp32", "fp16"]
    rows = on_gpu(tmp_path / "gpu", precision=precisions, batch=[1, 7], profile="dynamic")
    for row in rows:
        assert (row["status"], row["backend"], row["timer"]) == ("ok", "tensorrt", "cuda_events"), row[
            "error"
        ]
        assert row["ap"] == pytest.approx(cpu_ap, abs=1e-4 if row["precision"] == "fp32" else 0.003)
        assert (
            min(row[name] for name in ("latency_p50_ms", "network_ms", "postprocess_ms", "end_to_end_ms")) > 0
        )
    assert len({row["engine"] for row in rows}) == len(precisions)


def test_a_damaged_timing_cache_is_replaced(empty_cache, cpu_ap, tmp_path):
    on_gpu(tmp_path / "gpu", batch=2)
    (timings,) = empty_cache.glob("timing/*.cache")
    timings.write_bytes(b"junk" * 100)
    assert on_gpu(tmp_path / "gpu", batch=3)[0]["ap"] == pytest.approx(cpu_ap, abs=1e-4)
    assert not timings.read_bytes().startswith(b"junk")


def test_checkpoints_that_share_a_timing_cache_keep_their_own_weights(tensorrt, tmp_path):
    values = np.frombuffer(SHAPES_CFG.with_suffix(".weights").read_bytes()[20:], "<f4")
    noise = np.random.default_rng(0).uniform(0.9, 1.1, len(values))
    other = {"name": "other", "path": SHAPES_CFG, "weights": write_weights(tmp_path / "w", values * noise)}
    common = {"models": ["shapes-tiny", other], "build": {"optimization_level": 1, "workspace_mib": 512}}
    cpu = harness.run(small_experiment(**common), tmp_path / "cpu", report=False)["ap"].to_list()
    assert abs(cpu[0] - cpu[1]) > 0.01
    sweep = {"backend": "tensorrt", "plugins": "attached"}
    rows = harness.run(small_experiment(**common, sweep=sweep), tmp_path / "gpu", report=False)
    assert rows["ap"].to_list() == pytest.approx(cpu, abs=1e-4)


def test_thresholds_share_an_engine_and_build_keys_do_not(tensorrt, tmp_path):
    grid = {"postprocess": {"score": [0.001, 0.9]}}
    cpu = harness.run(small_experiment(**grid), tmp_path / "cpu", report=False)["ap"].to_list()
    build = {"optimization_level": 0, "workspace_mib": [256, 384], "jobs": 2}
    sweep = {"backend": "tensorrt", "plugins": "attached"}
    rows = harness.run(small_experiment(**grid, build=build, sweep=sweep), tmp_path / "gpu", report=False)
    assert cpu[0] != cpu[1] and rows["ap"].to_list() == pytest.approx(cpu * 2, abs=1e-4)
    assert rows["engine"].n_unique() == rows.select("engine", "workspace_mib").n_unique() == 2


@pytest.mark.parametrize("model", ["shapes-tiny", {"path": SSD_FILES / "mobiledet.pb"}], ids=["yolo", "ssd"])
def test_the_last_of_a_grid_stores_what_it_would_alone(model, tensorrt, tmp_path):
    grid = {"score": [0.3, 0.01], "max_detections": [1, 50], "class_agnostic": [True, False]}
    sweep = {"backend": "tensorrt", "plugins": "attached", "batch": 3}
    stored, memory = [], []
    for name, postprocess in (("grid", grid), ("alone", {key: values[-1] for key, values in grid.items()})):
        experiment = small_experiment(models=model, postprocess=postprocess, sweep=sweep, **COMMON)
        rows = harness.run(experiment, tmp_path / name, report=False)
        assert rows["error"].to_list() == [None] * len(rows)
        trial = tmp_path / name / "trials" / rows["trial"][-1]
        detections = pl.read_parquet(trial / "detections.parquet").rows()
        stored.append(
            (trial.name, detections, (trial / "accuracy.json").read_text(), rows["gpu_decoded"][-1])
        )
        memory += rows["device_memory_mib"].to_list()
    assert stored[0] == stored[1] and len(stored[0][1]) > 10
    assert None in memory or max(memory) - min(memory) <= 4  # It is null beside another process.


def test_a_grid_on_jpeg_files_scores_like_the_cpu(tensorrt, tmp_path):
    pytest.importorskip("nvidia.nvimgcodec", reason="needs nvImageCodec")
    annotations, images = DATASETS["shapes"]()
    truth = json.loads(annotations.read_bytes())
    for image in truth["images"]:
        source, image["file_name"] = images / image["file_name"], f"{image['id']}.jpg"
        PIL.Image.open(source).save(tmp_path / image["file_name"], quality=95)
    (file := tmp_path / "truth.json").write_text(json.dumps(truth))
    settings = {
        **COMMON,
        "dataset": {"annotations": file, "images": tmp_path},
        "postprocess": {"score": [0.001, 0.9]},
    }
    cpu = harness.run(small_experiment(**settings), tmp_path / "cpu", report=False)["ap"].to_list()
    sweep = {"backend": "tensorrt", "batch": 7}
    rows = harness.run(small_experiment(**settings, sweep=sweep), tmp_path / "gpu", report=False)
    assert (
        rows.select("error", "plugins", "gpu_decoded").rows()
        == [(None, "attached", len(truth["images"]))] * 2
    )
    assert rows["ap"].to_list() == pytest.approx(cpu, abs=0.005)
