"""Engines that plain TensorRT calls built, against their ONNX files on the CPU."""

import json

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

import harness
from benchmarks.plain_tensorrt import build_plainly
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.support.child import run_in_child
from tests.exported_heads import detector
from tests.gpu.models.test_formats import best_scores
from tests.nms_exports import with_nms
from tests.onnx_models import HEIGHT, WIDTH, save
from tests.support import cli, small_experiment

ON_GPU = {"backend": "tensorrt", "plugins": "attached"}


def with_pixel_input(model):
    nodes = [
        helper.make_node("Cast", ["image"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Transpose", ["floats"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("Div", ["planes", "white"], ["x"]),
    ]
    pixels = helper.make_tensor_value_info("image", TensorProto.UINT8, [1, HEIGHT, WIDTH, 3])
    weights = [*model.graph.initializer, numpy_helper.from_array(np.float32(255), "white")]
    graph = helper.make_graph([*nodes, *model.graph.node], "g", [pixels], model.graph.output, weights)
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=8)


@pytest.fixture(scope="module")
def folder(tensorrt, tmp_path_factory):
    if not tensorrt.has_calibrator:
        pytest.skip("builds with the flags of TensorRT 8.6 and 10")
    folder, (export, _) = tmp_path_factory.mktemp("engines"), detector("yolov8", classes=3)
    batched = load_model(ModelFiles(save(export, folder), layout="yolov8")).graph
    ending = {form: with_nms(export, form, 3, score=0.15) for form in ("efficient", "ultralytics")}
    ending["efficient"].graph.node[-1].domain = ""
    graphs = {
        "plain.engine": (export, False, []),
        "half.plan": (batched, True, [(1, 1, 2), (2, 4, 8)]),
        "pixels.trt": (with_pixel_input(export), False, []),
        **{f"{form}.engine": (model, False, []) for form, model in ending.items()},
    }
    jobs = {
        folder / name: (onnx.ModelProto.SerializeToString(x), *rest) for name, (x, *rest) in graphs.items()
    }
    run_in_child(build_plainly, jobs, folder / "build.log")
    header = json.dumps(
        {"task": "detect", "imgsz": [HEIGHT, WIDTH], "names": {0: "a", 1: "b", 2: "c"}}
    ).encode()
    plan = (folder / "plain.engine").read_bytes()
    (folder / "header.engine").write_bytes(len(header).to_bytes(4, "little") + header + plan)
    return folder


@pytest.fixture(scope="module")
def expected(folder):
    rows = harness.run(small_experiment(models=[folder / "model.onnx"]), folder / "cpu", report=False)
    return best_scores(folder / "cpu", rows["trial"][0])


def test_each_form_scores_as_its_onnx_file(folder, expected, tmp_path):
    names = "plain.engine", "header.engine", "pixels.trt", "efficient.engine", "ultralytics.engine"
    models = [{"path": folder / name, "category_ids": [1, 2, 3]} for name in names]
    rows = harness.run(small_experiment(models=models, sweep=ON_GPU), tmp_path, report=False)
    assert rows.select("error", "graph", "build_s").rows() == [(None, "exported", None)] * len(names)
    assert set(rows["precision"]) <= {"fp32", "tf32"} and rows["cuda_graph"].to_list() == [True] * 4 + [False]
    for name, trial in zip(names, rows["trial"], strict=True):
        np.testing.assert_allclose(best_scores(tmp_path, trial), expected, atol=0.003, err_msg=name)


def test_each_batch_takes_a_profile_and_the_rest_is_skipped(folder, expected, tmp_path):
    sweep = {**ON_GPU, "precision": ["fp16", "int8"], "batch": [1, 4, 9]}
    rows = harness.run(small_experiment(models=[folder / "half.plan"], sweep=sweep), tmp_path, report=False)
    assert rows["status"].to_list() == ["ok"] * 2 + ["skipped"] * 4, rows["error"].to_list()
    assert rows["profile"][:2].to_list() == ["1/1/2", "2/4/8"]
    assert rows["error"][2:4].to_list() == [
        "the engine takes a batch of 1 to 2 or 2 to 8, not 9",
        "the engine was built in fp16",
    ]
    for trial in rows["trial"][:2]:
        np.testing.assert_allclose(best_scores(tmp_path, trial), expected, atol=0.005)
    facts = json.loads(cli("inspect", folder / "half.plan", "--format", "json").stdout)
    assert (facts["layout"], facts["classes"], facts["precision"]) == ("yolov8", 3, "fp16") and facts[
        "layers"
    ]


def test_a_cut_file_and_a_missing_plugin_are_named(folder, tmp_path):
    plan = (folder / "efficient.engine").read_bytes()
    (tmp_path / "cut.engine").write_bytes(plan[: len(plan) // 2])
    (tmp_path / "other.engine").write_bytes(plan.replace(b"EfficientNMS_TRT", b"SomebodysNMS_TRT"))
    assert "cut.engine: " in cli("inspect", "cut.engine", cwd=tmp_path, status=2).stderr
    assert "plugin_library" in cli("inspect", "other.engine", cwd=tmp_path, status=2).stderr


def test_our_own_export_scores_as_its_model(cpp_host, tmp_path):
    options = "--score", 0.001, "--iou", 0.6, "--batch", 2, "--set", "build.optimization_level=0"
    cli("export", "shapes-tiny", "--precision", "fp16", "--out", tmp_path / "export", *options)
    dataset = {"name": "shapes", "limit": 50}
    (cpu,) = harness.run(small_experiment(dataset=dataset), tmp_path / "cpu", report=False)["ap"]
    engine = tmp_path / "export/model.engine"
    models = [
        engine,
        {"name": "given", "path": engine, "plugin_library": engine.with_name("libharness_plugins.so")},
    ]
    rows = harness.run(
        small_experiment(models=models, dataset=dataset, sweep=ON_GPU), tmp_path / "gpu", report=False
    )
    assert (
        rows.select("error", "precision", "batch", "ap").rows()
        == [(None, "fp16", 2, pytest.approx(cpu, abs=0.003))] * 2
    )
