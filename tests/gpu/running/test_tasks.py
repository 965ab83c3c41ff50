"""Masks and keypoints on TensorRT, against the CPU backend and the reference scores."""

import json

import onnx
import pytest

import harness
from benchmarks.plain_tensorrt import build_plainly
from harness.support.child import run_in_child
from harness.tasks.table import TASKS
from tests.onnx_models import save
from tests.support import BRIEF, TASK_AP, cli, scenes_for_calibration, task_experiment
from tests.task_exports import labelled_scenes, rfdetr, ultralytics, with_ultralytics_nms

HASTY = {"optimization_level": 0}
EXPORTS = {"masks": "segment", "keypoints": "pose"}


def run(experiment, folder, task, tolerance=0.02, **sweep):
    """The CPU runs the model that labelled the scenes, whatever else the experiment has."""
    field, on_cpu = TASKS[task].field(), {**experiment, "models": experiment["models"][:1]}
    expected = harness.run({**on_cpu, "sweep": {"backend": "onnxruntime"}}, folder / "cpu", report=False)
    on_gpu = {**experiment, "models": experiment["models"][1:] or experiment["models"], "build": HASTY}
    rows = harness.run({**on_gpu, "sweep": {"backend": "tensorrt", **sweep}}, folder / "gpu", report=False)
    print(
        rows.select("model", "precision", "plugins", "lifted", field, f"{task}_ms", "cpu_difference").rows()
    )
    assert set(rows["error"]) == {None} and not rows["mismatch"].any() and expected[field][0] > 0.1
    for row, ap in zip(rows.to_dicts(), expected[field].to_list() * len(rows), strict=False):
        assert (
            row[field] == pytest.approx(ap, abs=tolerance) and 0 < row[f"{task}_ms"] < row["latency_p50_ms"]
        )
    return rows


@pytest.mark.parametrize("task", TASKS)
def test_attached_and_inside_an_engine(task, cpp_host, tmp_path):
    experiment = labelled_scenes(tmp_path, save(ultralytics(EXPORTS[task]), tmp_path))
    run(experiment, tmp_path, task, 0.03, precision="fp16", batch=5, plugins=["attached", "engine"])


def test_a_grid_on_two_streams_with_rfdetrs_masks(tensorrt, tmp_path):
    experiment = labelled_scenes(tmp_path, save(rfdetr(), tmp_path))
    experiment |= {"postprocess": {"max_detections": [10, 3]}, "timing": {**BRIEF, "streams": 2}}
    run(experiment, tmp_path, "masks", plugins="attached", batch=2)


def test_masks_behind_an_nms_inside(tensorrt, tmp_path):
    experiment = labelled_scenes(tmp_path, save(with_ultralytics_nms("segment"), tmp_path))
    run(experiment, tmp_path, "masks", plugins="attached", graph="exported")


@pytest.mark.parametrize("task", TASKS)
def test_int8(task, tensorrt, tmp_path):
    experiment = labelled_scenes(tmp_path, save(ultralytics(EXPORTS[task]), tmp_path))
    experiment["calibration"] = {"images": scenes_for_calibration(tmp_path), "count": 8, "budget": 1}
    sweep = {"backend": ["onnxruntime", "tensorrt"], "precision": "int8", "plugins": "attached"}
    rows = harness.run({**experiment, "sweep": sweep, "build": HASTY}, tmp_path / "out", report=False)
    cpu, gpu = rows[TASKS[task].field()]
    print(cpu, gpu, rows["int8_mac_share"].to_list())
    assert gpu == pytest.approx(cpu, abs=0.1) and rows["int8_mac_share"][1] > 0


def test_ready_made_engines_with_and_without_a_header(tensorrt, tmp_path):
    if not tensorrt.has_calibrator:
        pytest.skip("builds with the flags of TensorRT 8.6 and 10")
    exports = {task: ultralytics(name) for task, name in EXPORTS.items()}
    jobs = {
        tmp_path / f"{task}.engine": (onnx.ModelProto.SerializeToString(x), False, [])
        for task, x in exports.items()
    }
    run_in_child(build_plainly, jobs, tmp_path / "build.log")
    for task, export in exports.items():
        (folder := tmp_path / task).mkdir()
        experiment, plain = labelled_scenes(folder, save(export, folder)), tmp_path / f"{task}.engine"
        header = json.dumps(
            {"task": EXPORTS[task], **({"kpt_shape": [5, 3]} if task == "keypoints" else {})}
        ).encode()
        (headed := folder / "header.engine").write_bytes(
            len(header).to_bytes(4, "little") + header + plain.read_bytes()
        )
        experiment["models"] += [{**experiment["models"][0], "path": path} for path in (plain, headed)]
        run(experiment, folder, task, plugins="attached")


@pytest.mark.parametrize("task", TASKS)
def test_export(task, cpp_host, tmp_path):
    experiment, out = (
        labelled_scenes(tmp_path, save(ultralytics(EXPORTS[task]), tmp_path)),
        tmp_path / "export",
    )
    options = "--score", 0.001, "--iou", 0.6, "--precision", "fp32", "--set", "build.optimization_level=0"
    cli("export", tmp_path / "model.onnx", "--out", out, *options)
    assert f"| `{task}` |" in (out / "README.md").read_text()
    experiment["models"].append({**experiment["models"][0], "path": out / "model.engine", "name": "exported"})
    if task == "keypoints":
        run(experiment, tmp_path, task, plugins="attached")
    else:
        assert "makes its own masks" in " ".join(
            cli("inspect", out / "model.engine", status=2).stderr.split()
        )


@pytest.mark.parametrize("name", TASK_AP)
def test_real_models_have_their_reference_scores_in_fp16(name, tensorrt, shared, tmp_path):
    sweep = {"backend": "tensorrt", "precision": "fp16"}
    experiment = task_experiment(shared, name, sweep=sweep, build=HASTY, timing=BRIEF)
    row, (field, ap, tolerance) = (
        harness.run(experiment, tmp_path, report=False).row(0, named=True),
        TASK_AP[name],
    )
    print({key: value for key, value in row.items() if value is not None})
    assert row[field] == pytest.approx(ap, abs=tolerance) and row["mismatch"] is False
