"""`precision: int8` from the experiment file to the report, on the CPU."""

import shutil

import numpy as np
import pytest
import yaml

import harness
from harness import InputError
from harness.data.calibration import find_calibration_images
from harness.data.scenes import scene_files
from harness.passes.int8.calibration_table import table_from_scales
from harness.results.quantisation import read_quantisation
from tests.onnx_models import parse, save
from tests.support import SHAPES_CFG, cli, overflowing_shapes, scenes_for_calibration, small_experiment


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return scenes_for_calibration(tmp_path_factory.mktemp("images"))


def run(images, out, model=(), calibration=(), **changes):
    experiment = small_experiment(
        models=[{"name": "shapes-tiny", **dict(model)}],
        dataset={"name": "shapes", "limit": 100},
        calibration={"images": images, **dict(calibration)},
        **{"sweep": {"precision": "int8"}, **changes},
    )
    return harness.run(experiment, out, report=False)


def spared(out, rows):
    return {
        layer.name for layer in read_quantisation(out / "trials" / rows["trial"][0]).layers if not layer.int8
    }


def test_every_method_keeps_the_accuracy_and_is_explained(images, tmp_path, capsys):
    methods = ["entropy", "percentile", "min-max", "mse", "tensorrt"]
    rows = run(images, tmp_path, calibration={"method": methods}, sweep={"precision": ["fp32", "int8"]})
    exact, *int8, skipped = rows.to_dicts()
    assert [row["calibration"] for row in int8] == ["entropy", "percentile", "minmax", "mse"]
    for row in int8:
        assert row["ap"] == pytest.approx(exact["ap"], abs=0.01)
        assert row["int8_mac_share"] >= 0.7 and row["int8_mac_share"] + row[
            "fp16_mac_share"
        ] == pytest.approx(1)
        assert "says nothing about INT8 speed" in row["note"]
    assert (exact["int8_mac_share"], skipped["status"]) == (0, "skipped")
    assert "overlap" not in capsys.readouterr().err

    cli("report", tmp_path)
    assert "shapes-tiny, mse" in (tmp_path / "report/int8.html").read_text()
    assert len(list(tmp_path.glob("report/figures/int8_*.pdf"))) == 3


def test_calibration_is_cached_by_content_and_ignores_the_evaluation_set(images, tmp_path, capsys):
    first = run(images, tmp_path / "a")
    capsys.readouterr()
    copy = shutil.copytree(images, tmp_path / "copy")
    (tmp_path / "list.txt").write_text("".join(f"copy/{path.name}\r\n" for path in sorted(copy.iterdir())))
    experiment = small_experiment(calibration={"images": tmp_path / "list.txt"}, sweep={"precision": "int8"})
    assert harness.run(experiment, tmp_path / "b", report=False)["engine"][0] == first["engine"][0]
    assert "Calibrating" not in capsys.readouterr().err

    shutil.copy(min(scene_files()[1].iterdir()), min(copy.iterdir()))
    assert harness.run(experiment, tmp_path / "b", report=False)["engine"][0] != first["engine"][0]
    assert "calibration and evaluation images overlap: 1 are in both" in capsys.readouterr().err


def test_the_budget_and_pins_choose_the_layers(images, tmp_path):
    pins = {"fp16_layers": [0, "1?_conv*"], "int8_layers": "2_convolutional"}
    rows = run(images, tmp_path, pins, {"budget": 1})
    names = spared(tmp_path, rows)
    assert "0_convolutional" in names and len(names) > 2
    assert all(name == "0_convolutional" or int(name.split("_")[0]) >= 10 for name in names)
    strict = run(
        images, tmp_path, {"int8_layers": 2}, {"budget": 0, "method": "percentile", "percentile": 60}
    )
    assert "2_convolutional" not in spared(tmp_path, strict) and "over budget" in strict["note"][0]


def test_the_search_finds_the_layer_that_does_the_harm(images, tmp_path):
    """One channel is so loud that the others round to nothing."""
    model, out = overflowing_shapes(tmp_path, gain=300), tmp_path / "out"
    whole, searched = (run(images, out, model, {"equalise": False, "budget": budget}) for budget in (1, 0.01))
    assert whole["ap"][0] < 0.5 and searched["ap"][0] > 0.9
    layers = read_quantisation(out / "trials" / searched["trial"][0]).layers
    assert max(layers, key=lambda layer: layer.error).name == "1_convolutional"
    assert "1_convolutional" in spared(out, searched)


def test_fp16_is_checked_on_real_images(tmp_path):
    experiment = small_experiment(
        models=[overflowing_shapes(tmp_path)], sweep={"precision": ["fp16", "fp32"]}
    )
    half, full = harness.run(experiment, tmp_path / "out", report=False).to_dicts()
    assert "could overflow" in half["note"] and 0 < half["fp16_mac_share"] < 1
    assert half["ap"] == pytest.approx(full["ap"], abs=0.003)


def test_a_tables_scales_become_qdq(tmp_path, empty_cache):
    body = "a = Conv<strides=[8,8]>(x, u) mid = Relu(a) c = Conv(mid, v) y = Reshape(c, rows)"
    weights = {"u": np.ones((2, 3, 1, 1)), "v": np.ones((6, 2, 1, 1)) / 9, "rows": [1, -1, 6]}
    table = tmp_path / "calib.table"
    table.write_bytes(table_from_scales({"x": 0.25, "mid": 0.5, "c": 9}, "8.6.1"))
    model = {"path": save(parse(body, **weights), tmp_path), "layout": "end2end", "calibration_table": table}
    experiment = small_experiment(
        models=[model], calibration={"method": "tensorrt"}, sweep={"precision": "int8"}
    )
    row = harness.run(experiment, tmp_path / "out", report=False).row(0, named=True)
    layers = read_quantisation(tmp_path / "out/trials" / row["trial"]).layers
    assert (row["int8_mac_share"], [layer.limit for layer in layers]) == (1, [0.25 * 127, 0.5 * 127])
    table.write_bytes(table_from_scales({"other": 1}, "8.6.1"))
    with pytest.raises(InputError, match=r"calib\.table: it lacks most tensors"):
        harness.run(experiment, tmp_path / "out")


def test_random_weights_are_quantised_whole(images, tmp_path):
    rows = run(images, tmp_path, {"path": SHAPES_CFG, "weights": "random"})
    assert rows.select("status", "int8_mac_share").row(0) == ("ok", 1)


def test_held_out_images_are_those_that_are_not_scored(images, tmp_path, capsys):
    common = {"dataset": {"name": "shapes", "limit": 160}, "sweep": {"precision": "int8"}}
    engines = {
        harness.run(small_experiment(**common, calibration=source), tmp_path, report=False)["engine"][0]
        for source in ({"held_out": True}, {"images": images})
    }
    assert len(engines) == 1 and "overlap" not in capsys.readouterr().err


def test_a_sample_is_spread_over_the_folder(images):
    names = sorted(path.name for path in images.iterdir())
    assert [file.path.name for file in find_calibration_images(images, 4).files] == names[:: len(names) // 4]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({}, "INT8 needs `calibration"),
        ({"calibration": {"held_out": True}, "dataset": "shapes"}, "needs a `dataset` with a `limit`"),
        ({"calibration": {"images": "absent"}}, "absent: the calibration images do not exist"),
        ({"calibration": {"images": "empty"}}, "empty: there are no calibration images"),
        ({"calibration": {"images": "blank.txt"}}, "blank.txt: there are no calibration images"),
        ({"calibration": {"images": "list.txt"}}, "gone.jpg: cannot read the image"),
        ({"calibration": {"images": "good", "method": "kl"}}, "calibration.method.0: should be 'entropy'"),
        (
            {"calibration": {"images": "good"}, "models": [{"name": "shapes-tiny", "fp16_layers": 99}]},
            "'99' matches no layer",
        ),
    ],
)
def test_bad_calibration_exits_2_before_any_build(change, message, images, tmp_path, empty_cache):
    (tmp_path / "empty").mkdir()
    (tmp_path / "good").symlink_to(images)
    (tmp_path / "blank.txt").write_text("\n")
    (tmp_path / "list.txt").write_text("gone.jpg\n")
    (tmp_path / "e.yaml").write_text(yaml.safe_dump(small_experiment(sweep={"precision": "int8"}, **change)))
    assert message in cli("run", "e.yaml", cwd=tmp_path, status=2).stderr
    assert not (empty_cache / "engines").exists() and not (tmp_path / "results").exists()
