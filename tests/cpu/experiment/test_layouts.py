"""A layout written as a mapping, and one from Python stored as such."""

import json

import jsonschema
import PIL.Image
import pytest
import yaml

import harness
from harness.experiment.loading import load_experiment
from tests.onnx_models import HEIGHT, OBJECTS, WIDTH, constant_export, planted, save
from tests.support import ROOT, cli, small_experiment


@pytest.fixture
def model(tmp_path):
    centred = planted("rtdetr scores")["output0"]
    return save(constant_export({"where": centred[:, :4], "what": centred[:, 4:7]}), tmp_path)


def test_a_mapping_reads_the_planted_boxes(model, tmp_path):
    PIL.Image.new("RGB", (WIDTH, HEIGHT)).save(tmp_path / "a.png")
    layout = "{boxes: [where, 0], scores: [1, 0], box_format: Center, normalised: true}"
    found = json.loads(
        cli("detect", model, tmp_path / "a.png", "--layout", layout, "--format", "json").stdout
    )
    for item, ((x1, y1, x2, y2), score, label) in zip(found, OBJECTS[::2], strict=True):
        expected = [x1, y1, x2 - x1, y2 - y1, score, label]
        assert [*item["bbox"], item["score"], item["class"]] == pytest.approx(expected, abs=1e-3)


def test_a_registered_layout_is_repeated_from_the_saved_experiment(model, tmp_path):
    pixels = harness.Preprocess(64, 64, letterbox=True, fill=0, bgr=True, divisors=(1, 2, 3))
    layout = harness.Layout(("where", 0), (1, 0), box_format="centre", normalised=True, preprocess=pixels)
    harness.register_layout("ours", layout)
    rows = harness.run(
        small_experiment(models={"path": model, "layout": "ours"}), tmp_path / "a", report=False
    )
    saved = tmp_path / "a/experiment.yaml"
    assert load_experiment(saved).models[0].layout == layout
    jsonschema.validate(
        yaml.safe_load(saved.read_text()),
        json.loads((ROOT / "experiments/experiment.schema.json").read_text()),
    )
    cli("run", saved, "--out", tmp_path / "b", "--no-report")
    assert harness.load(tmp_path / "b").select("trial", "ap").equals(rows.select("trial", "ap"))


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ("boxes: [0, 0]", "layout.scores: is required"),
        ("boxes: [0, 0], scores: [0, 4], box_fromat: centre", "unknown key; did you mean 'box_format'"),
        ("boxes: boxes, scores: [0, 4]", "layout.boxes: should be a valid tuple"),
        ("boxes: [0, -1], scores: [0, 4]", r"boxes should be \(output, column\)"),
        ("boxes: [0, 0], scores: [0, 4], activation: relu", "layout.activation: should be 'none'"),
        ("boxes: [0, 0], scores: [0, 4], preprocess: {divisors: [0, 1, 1]}", "preprocess.divisors.0: "),
    ],
)
def test_a_mistake_in_a_mapping_names_its_line_and_cause(fields, message, tmp_path):
    (tmp_path / "e.yaml").write_text(f"models:\n- path: a.onnx\n  layout: {{{fields}}}\n")
    with pytest.raises(harness.InputError, match=f"e.yaml:3: .*{message}"):
        load_experiment(tmp_path / "e.yaml")
