"""INT8, and FP16's guard against overflow, on TensorRT."""

import pytest

import harness
from harness.passes.int8.calibration_table import read_table
from tests.support import cli, overflowing_shapes, scenes_for_calibration, small_experiment

COMMON = {"dataset": {"name": "shapes", "limit": 100}, "build": {"optimization_level": 0, "jobs": 2}}


@pytest.fixture
def cpu_ap(tensorrt, tmp_path):
    return harness.run(small_experiment(**COMMON), tmp_path / "cpu", report=False)["ap"][0]


def on_gpu(out, precision, **changes):
    sweep = {
        "backend": "tensorrt",
        "precision": precision,
        "batch": 4,
        "profile": "dynamic",
        "plugins": "attached",
    }
    rows = harness.run(small_experiment(**COMMON, sweep=sweep, **changes), out, report=False).to_dicts()
    assert [row["error"] for row in rows] == [None] * len(rows)
    return rows


def test_explicit_int8_really_runs_in_int8(cpu_ap, tmp_path):
    model = {"name": "shapes-tiny", "fp16_layers": 0}
    calibration = {"images": scenes_for_calibration(tmp_path), "budget": 1}
    (row,) = on_gpu(tmp_path / "out", "int8", models=[model], calibration=calibration)
    assert row["ap"] == pytest.approx(cpu_ap, abs=0.01)
    assert 0.7 < row["int8_mac_share"] < 1


def test_int8_builds_with_scaled_channels(tensorrt, tmp_path):
    """TensorRT 8.6 fails where a factor for each channel comes right before a QuantizeLinear."""
    layers = """[net] width=32 height=32 channels=3 [conv] filters=32 activation=swish
        [conv] filters=32 groups=32 size=3 pad=1 activation=linear [batchnorm]
        [conv] filters=32 activation=leaky [shortcut] from=-2 [conv] filters=6 activation=linear
        [yolo] anchors=9,9 classes=1"""
    (tmp_path / "net.cfg").write_text("\n".join(layers.split()))
    models = [{"path": tmp_path / "net.cfg", "weights": "random"}]
    (row,) = on_gpu(
        tmp_path / "out", "int8", models=models, calibration={"images": scenes_for_calibration(tmp_path)}
    )
    assert row["int8_mac_share"] > 0


def test_tensorrts_calibrator_writes_a_table_that_it_and_the_cpu_read(tensorrt, cpu_ap, tmp_path):
    if not tensorrt.has_calibrator:
        pytest.skip("needs TensorRT 8.6 or 10")
    calibration = {"images": scenes_for_calibration(tmp_path), "method": "tensorrt"}
    (first,) = on_gpu(tmp_path / "out", "int8", calibration=calibration)
    table = tmp_path / "out/trials" / first["trial"] / "calib.table"
    assert read_table(table)["input"] == pytest.approx(1 / 127, rel=0.1)
    again = {
        "models": [{"name": "shapes-tiny", "calibration_table": table}],
        "calibration": {"method": "tensorrt"},
    }
    (second,) = on_gpu(tmp_path / "again", "int8", **again)
    cpu = harness.run(
        small_experiment(**COMMON, **again, sweep={"precision": "int8"}), tmp_path / "cpu", report=False
    )
    assert read_table(tmp_path / "again/trials" / second["trial"] / "calib.table") == read_table(table)
    assert cpu["ap"][0] == pytest.approx(cpu_ap, abs=0.04)
    for row in (first, second):  # A build that rounds the heads to INT8 finds the objects, but less exactly.
        assert row["int8_mac_share"] > 0 and row["ap50"] == pytest.approx(cpu["ap50"][0], abs=0.02)


def test_what_would_overflow_runs_in_fp32(cpu_ap, tmp_path):
    (row,) = on_gpu(tmp_path / "out", "fp16", models=[overflowing_shapes(tmp_path)])
    assert row["ap"] == pytest.approx(cpu_ap, abs=0.003)
    assert 0 < row["fp16_mac_share"] < 1


def test_int8_is_exported(cpp_host, tmp_path):
    options = ("build.optimization_level=0", f"calibration.images={scenes_for_calibration(tmp_path)}")
    cli(
        "export",
        "shapes-tiny",
        "--precision",
        "int8",
        "--out",
        tmp_path / "out",
        *(f"--set={x}" for x in options),
    )
    assert b"QuantizeLinear" in (tmp_path / "out/network.onnx").read_bytes()
    assert "`model.engine` is int8" in (tmp_path / "out/README.md").read_text()
