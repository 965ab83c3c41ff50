import csv
import json

import PIL.Image
import pytest

import harness
from harness import InputError
from harness.data.scenes import draw_scene
from harness.support.files import filled_folder
from tests.support import SHAPES_CFG, cli, small_experiment

NAME = "<b>a_b|$x^$ & 5%</b>"


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    models = [{"name": NAME, "path": SHAPES_CFG}]
    sweep = {"batch": [1, 2, 3], "profile": {"min": 1, "opt": 1, "max": 2}}
    harness.run(
        small_experiment(name=NAME, models=models, sweep=sweep),
        folder := tmp_path_factory.mktemp("r [1]"),
        report=False,
    )
    return folder


def test_show(results):
    def show(style):
        return cli("show", results, "--format", style).stdout

    rows = harness.load(results)
    assert json.loads(show("json")) == rows.to_dicts()
    assert [row["model"] for row in csv.DictReader(show("csv").splitlines())] == [NAME] * 3
    assert NAME in show("table") and f"{rows['ap'][0]:.4f}" in show("table") and "wall clock" in show("table")
    assert r"| \<b\>a_b\|\$x^\$ \& 5%\</b\> | onnxruntime |" in show("markdown")
    assert r"a\_b\textbar{}\$x\textasciicircum{}\$ \& 5\%" in show("latex")


def test_other_folders_are_refused(tmp_path):
    assert "not a results folder" in cli("show", tmp_path, status=2).stderr


def test_detect_finds_the_shapes(tmp_path):
    image, shapes = draw_scene(1)
    PIL.Image.fromarray(image).save(tmp_path / "scene.png")
    found = json.loads(
        cli("detect", SHAPES_CFG, "scene.png", "--score", 0.5, "--format", "json", cwd=tmp_path).stdout
    )
    assert len(found) == len(shapes)
    for label, box in shapes:
        assert any(item["class"] == label and item["bbox"] == pytest.approx(box, abs=4) for item in found)

    cli("detect", "shapes-tiny", "scene.png", "--out", ".", cwd=tmp_path)
    assert PIL.Image.open(tmp_path / "scene.png").tobytes() == image.tobytes()
    assert PIL.Image.open(tmp_path / "scene-2.png").tobytes() != image.tobytes()
    assert "absent.png" in cli("detect", "shapes-tiny", "absent.png", cwd=tmp_path, status=2).stderr


def test_init_keeps_edited_files(tmp_path):
    cli("init", tmp_path)
    (tmp_path / "experiments/quickstart.yaml").write_text("edited")
    cli("init", tmp_path)
    assert (tmp_path / "experiments/quickstart.yaml").read_text() == "edited"
    assert (tmp_path / "experiments/fp16_sweep.yaml").exists()


def test_export_overwrites_nothing_and_needs_tensorrt(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    (tmp_path / "mine").write_text("mine")
    assert "not an empty folder" in cli("export", "shapes-tiny", "--out", tmp_path, status=2).stderr
    assert "tensorrt cannot run here" in cli("export", "shapes-tiny", cwd=tmp_path, status=2).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["mine"]


def test_exported_files_join_a_folder_without_replacing_any(tmp_path):
    with filled_folder(tmp_path) as temporary:
        (temporary / "model.engine").write_text("ours")
        (tmp_path / "notes.txt").write_text("theirs")
    with pytest.raises(InputError, match=r"notes\.txt has appeared"), filled_folder(tmp_path) as temporary:
        (temporary / "notes.txt").write_text("ours")
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {
        "model.engine": "ours",
        "notes.txt": "theirs",
    }
