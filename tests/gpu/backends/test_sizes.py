"""One TensorRT engine at several sizes, against static engines and the CPU."""

import numpy as np
import pytest

import harness
from tests.any_size import MODELS, RANGE, images_of_many_shapes, person_detector
from tests.gpu.models.test_formats import HASTY, best_scores
from tests.support import scenes_for_calibration, small_experiment

BOTH = ["onnxruntime", "tensorrt"]


def run(folder, **changes):
    rows = harness.run(small_experiment(**changes, build=HASTY), folder / "out", report=False)
    assert set(rows["status"]) == {"ok"} and not rows["mismatch"].any(), rows.select("error", "note").rows()
    return rows


def assert_like_the_cpu(folder, rows, tolerance):
    cpu, gpu = (rows.filter(backend=name)["trial"] for name in BOTH)
    for pair in zip(gpu, cpu, strict=True):
        np.testing.assert_allclose(*(best_scores(folder / "out", trial) for trial in pair), atol=tolerance)


def test_three_sizes_have_the_aps_of_their_static_engines(tensorrt, coco, tmp_path):
    profile = {"min_size": 320, "opt_size": 416, "max_size": 608}
    sweep = {"backend": "tensorrt", "size": [320, 416, "608x352"], "profile": ["static", profile]}
    rows = run(tmp_path, models=["yolov3-tiny"], dataset=coco, sweep=sweep)
    print(rows.select("size", "profile", "ap", "engine").rows())
    static, ranged = rows[::2], rows[1::2]
    assert (static["engine"].n_unique(), ranged["engine"].n_unique()) == (3, 1) and static["ap"].min() > 0.1
    assert ranged["ap"].to_list() == pytest.approx(static["ap"].to_list(), abs=0.001)


@pytest.mark.parametrize("graph", ["optimised", "exported"])
def test_a_dynamic_export_gives_the_cpus_scores_in_fp16(graph, tensorrt, tmp_path):
    sweep = {"backend": BOTH, "precision": "fp16", "graph": graph, "size": [64, "192x96"], "batch": 2}
    rows = run(tmp_path, models=[MODELS["yolov8"](tmp_path)], sweep={**sweep, "profile": RANGE})
    assert_like_the_cpu(tmp_path, rows, 0.005)


def test_int8_takes_a_range(tensorrt, tmp_path):
    sweep = {"backend": BOTH, "precision": "int8", "size": [96, 128], "profile": RANGE}
    (images := tmp_path / "calibration").mkdir()
    calibration, dataset = {"images": scenes_for_calibration(images)}, {"name": "shapes", "limit": 100}
    cpu, gpu = run(tmp_path, sweep=sweep, calibration=calibration, dataset=dataset).partition_by("backend")
    assert (
        gpu["ap"].to_list() == pytest.approx(cpu["ap"].to_list(), abs=0.02) and gpu["int8_mac_share"][0] > 0.5
    )


@pytest.mark.parametrize("kind", MODELS)
def test_own_shapes_give_the_cpus_scores(kind, tensorrt, tmp_path):
    entry = {**MODELS[kind](tmp_path), "size": 128, "preprocess": {"own_shape": True}}
    sweep, dataset = {"backend": BOTH, "batch": 2}, images_of_many_shapes(tmp_path)
    rows = run(tmp_path, models=[entry], dataset=dataset, sweep=sweep, postprocess={"score": [0.001, 0.002]})
    assert_like_the_cpu(tmp_path, rows, 0.002)


def test_a_real_export_scores_as_on_the_cpu_at_its_images_own_shapes(tensorrt, shared, coco, tmp_path):
    entry = {"path": person_detector(shared, tmp_path), "size": 640, "preprocess": {"own_shape": True}}
    dataset = {**coco, "annotations": shared / "coco/annotations/person_keypoints_val2017_subset.json"}
    rows = run(tmp_path, models=[entry], dataset=dataset, sweep={"backend": BOTH, "precision": "fp16"})
    print(rows.select("ap", "lifted", "note", "cpu_difference", "fp16_mac_share", "build_s").rows())
    assert rows["ap"][1] == pytest.approx(rows["ap"][0], abs=0.003) and rows["ap"][0] > 0.4
