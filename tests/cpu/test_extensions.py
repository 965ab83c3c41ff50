"""Another package adds a backend, a layout and a data format through entry points."""

import json
import os
import subprocess
import sys

import pytest
import yaml

import harness
from harness.data.scenes import scene_files
from harness.support.registry import Registry
from tests.onnx_models import constant_export, planted, save
from tests.processes import written
from tests.support import ROOT, cli, small_experiment


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a Python that has the package."""
    site = tmp_path_factory.mktemp("site")
    options = "--quiet", "--no-index", "--no-deps", "--no-build-isolation", "--target", site
    subprocess.run(
        [sys.executable, "-m", "pip", "install", *options, ROOT / "tests/data/extension"], check=True
    )
    return {**os.environ, "PYTHONPATH": os.pathsep.join([str(ROOT), str(site)])}


def scenes_as_csv(path, count):
    annotations, images = scene_files()
    content = json.loads(annotations.read_text())
    files = {image["id"]: image["file_name"] for image in content["images"][:count]}
    names = {category["id"]: category["name"] for category in content["categories"]}
    boxes = [box for box in content["annotations"] if box["image_id"] in files]
    lines = [[files[box["image_id"]], names[box["category_id"]], *box["bbox"]] for box in boxes]
    path.write_text("".join(",".join(map(str, line)) + "\n" for line in lines))
    return {"annotations": path, "images": images}


def test_a_backend_and_a_data_format_run_a_sweep(installed, tmp_path):
    expected = harness.run(small_experiment(), tmp_path / "built-in", report=False)["ap"][0]
    dataset, sweep = scenes_as_csv(tmp_path / "boxes.csv", 10), {"backend": ["OpenCV", "onnxruntime"]}
    file = written(tmp_path, small_experiment(dataset=dataset, sweep=sweep))
    cli("run", file, "--out", tmp_path / "out", "--no-report", env=installed)
    rows = harness.load(tmp_path / "out")
    assert rows["backend"].to_list() == ["opencv", "onnxruntime"]
    assert expected > 0.8 and rows["ap"].to_list() == pytest.approx([expected] * 2, abs=1e-3)
    assert "opencv           ready" in cli("doctor", env=installed).stdout
    assert '"opencv"' in cli("schema", env=installed).stdout

    # Without the package the results are still reported, but the experiment is refused.
    cli("report", tmp_path / "out", "--notebook", "comparison")
    assert "(opencv 4." in (tmp_path / "out/report/methods.md").read_text()
    assert "'opencv' is not a backend" in cli("run", file, cwd=tmp_path, status=2).stderr


def test_a_data_format_can_be_named_and_its_content_is_checked(installed, tmp_path):
    dataset = {**scenes_as_csv(tmp_path / "boxes.txt", 2), "format": "csv"}
    file = written(tmp_path, small_experiment(dataset=dataset))
    cli("run", file, "--dry-run", env=installed)
    (tmp_path / "boxes.txt").write_text("0000.png,circle,1,2,3,wide\n")
    assert (
        "boxes.txt: annotations[0].bbox[3]" in cli("run", file, "--dry-run", env=installed, status=2).stderr
    )


def test_a_layout_is_stored_by_its_fields(installed, tmp_path):
    tables = {
        "where": planted("rtdetr deployed")["boxes"],
        "what": planted("rtdetr scores")["output0"][:, 4:7],
    }
    model = {"path": save(constant_export(tables), tmp_path), "layout": "where-what"}
    options = "--out", tmp_path / "out", "--no-report"
    cli("run", written(tmp_path, small_experiment(models=model)), *options, env=installed)
    saved = tmp_path / "out/experiment.yaml"
    assert yaml.safe_load(saved.read_text())["models"][0]["layout"]["scores"] == ["what", 0]
    assert "1 of 1 trials are already finished" in cli("run", saved, *options).stderr


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("absent", "from no_such_module:x cannot be loaded"),
        ("wrong", "should be a harness.Layout"),
        ("twice", "is ambiguous"),
        ("wrang", "did you mean 'wrong'"),
    ],
)
def test_a_faulty_entry_point_is_named_and_costs_only_itself(name, message, tmp_path, monkeypatch):
    (folder := tmp_path / "faulty-1.dist-info").mkdir()
    (folder / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    lines = "[things]", "absent = no_such_module:x", "wrong = math:pi", "twice = math:e", "Twice = math:tau"
    (folder / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(tmp_path)
    table = Registry("thing", {"ours": 1}, "things", harness.Layout)
    with pytest.raises(harness.InputError, match=message):
        table[name]
    assert table["ours"] == 1 and list(table) == ["ours", "absent", "twice", "wrong"]
