"""Lifted decodings and fused stems on TensorRT, attached and inside, against the uncut graph on the CPU."""

import numpy as np
import pytest

import harness
from tests.exported_heads import detector
from tests.gpu.models.test_formats import best_scores
from tests.onnx_models import save
from tests.support import scenes_for_calibration, small_experiment

SWEEP = {"backend": "tensorrt", "batch": 3, "profile": "dynamic", "stem": "fused"}
BUILD = {"optimization_level": 0}
UNCUT = {"backend": "onnxruntime", "graph": "exported"}


@pytest.mark.parametrize("plugins", ["attached", "engine"])
def test_each_family_gives_the_cpus_scores(plugins, cpp_host, tmp_path):
    models = []
    for family in ("yolov5", "yolov8", "yolo26"):
        export, layout = detector(family, classes=3)
        models.append({"path": save(export, tmp_path, f"{family}-like.onnx"), "layout": layout})
    common = {"models": models, "build": BUILD, "postprocess": {"iou": 1}}
    cpu = harness.run(small_experiment(**common, sweep=UNCUT), tmp_path / "cpu", report=False)
    sweep = {**SWEEP, "precision": "fp16", "plugins": plugins}
    gpu = harness.run(small_experiment(**common, sweep=sweep), tmp_path / "gpu", report=False)
    assert gpu.select("error", "lifted").rows() == [(None, "stem and decoding")] * len(models)
    for model, *trials in zip(cpu["model"], cpu["trial"], gpu["trial"], strict=True):
        expected, found = map(best_scores, (tmp_path / "cpu", tmp_path / "gpu"), trials)
        np.testing.assert_allclose(found, expected, atol=0.005, err_msg=model)


@pytest.mark.parametrize("plugins", ["attached", "engine"])
def test_a_fused_stem_keeps_the_ap_in_fp16_and_int8(plugins, cpp_host, tmp_path):
    common = {"dataset": {"name": "shapes", "limit": 100}, "build": BUILD}
    (cpu_ap,) = harness.run(small_experiment(**common, sweep=UNCUT), tmp_path / "cpu", report=False)["ap"]
    sweep = {**SWEEP, "precision": ["fp16", "int8"], "plugins": plugins}
    calibration = {"images": scenes_for_calibration(tmp_path), "budget": 1}
    rows = harness.run(
        small_experiment(**common, sweep=sweep, calibration=calibration), tmp_path / "gpu", report=False
    )
    assert rows.select("error", "lifted").rows() == [(None, "stem")] * 2
    assert rows["ap"].to_list() == [pytest.approx(cpu_ap, abs=0.003), pytest.approx(cpu_ap, abs=0.01)]
    assert 0.7 < rows["int8_mac_share"][1] < 1
