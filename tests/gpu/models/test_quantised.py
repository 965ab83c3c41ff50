"""Exports with their own Q/DQ on TensorRT, against the same files on the CPU."""

import numpy as np
import pytest

import harness
from harness.report.int8_layers import outside_int8
from tests.gpu.models.test_formats import best_scores
from tests.onnx_models import save
from tests.quantised_exports import quantised_yolov8n, small_yolo, trained_with_qdq
from tests.support import small_experiment

ON_GPU = {
    "sweep": {"backend": "tensorrt", "batch": 2, "plugins": "attached"},
    "build": {"optimization_level": 0},
}


@pytest.mark.parametrize("form", ["convolutions", "everything", "trained"])
def test_small_forms_give_the_cpus_scores(form, tensorrt, tmp_path):
    if form == "trained":
        layout = {"boxes": [0, 0], "scores": [0, 4], "activation": "sigmoid"}
        model = {"path": save(trained_with_qdq(21), tmp_path), "layout": layout, "category_ids": [1, 2]}
    else:
        some = {"op_types_to_quantize": ["Conv"]}
        options = some if form == "convolutions" else {"nodes_to_exclude": ["last"]}
        model = {"path": small_yolo(tmp_path, per_channel=True, **options), "layout": "yolov8"}
    common = {"models": [model], "postprocess": {"iou": 1}}
    (cpu,) = harness.run(small_experiment(**common), tmp_path / "cpu", report=False).to_dicts()
    (gpu,) = harness.run(small_experiment(**common, **ON_GPU), tmp_path / "gpu", report=False).to_dicts()
    assert (gpu["precision"], gpu["error"]) == ("int8", None)
    expected, found = best_scores(tmp_path / "cpu", cpu["trial"]), best_scores(tmp_path / "gpu", gpu["trial"])
    np.testing.assert_allclose(found, expected, atol=0.02)  # One step of the last scale.
    assert "Reformats: " in outside_int8(tmp_path / "gpu/trials" / gpu["trial"]).formatted("table")


def test_yolov8n_scores_as_on_the_cpu(tensorrt, shared, coco, tmp_path):
    """Both get the same pixels. A pixel value more or less moves a quantised model's AP on so few images."""
    common = {"models": [quantised_yolov8n(shared, tmp_path)], "dataset": {**coco, "decoder": "cpu"}}
    (gpu,) = harness.run(small_experiment(**common, **ON_GPU), tmp_path / "gpu", report=False).to_dicts()
    (cpu,) = harness.run(small_experiment(**common), tmp_path / "cpu", report=False).to_dicts()
    assert gpu["error"] is None and gpu["int8_mac_share"] > 0.9
    assert gpu["ap"] == pytest.approx(cpu["ap"], abs=0.005)
