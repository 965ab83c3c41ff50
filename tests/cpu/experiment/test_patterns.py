"""Globs in a model's `path` and `weights`."""

import shutil

import numpy as np
import pytest

import harness
from harness.experiment.loading import experiment_from_options, load_experiment
from tests.processes import written
from tests.support import SHAPES_CFG, cli, small_experiment, write_weights

FILES = [
    "a/e10.onnx",
    "a/e2.onnx",
    "a/._e2.onnx",
    "a/e1.5.onnx",
    "b/w/best.onnx",
    "c/w/best.onnx",
    "x[1].onnx",
]


@pytest.fixture
def folder(tmp_path):
    """Its own name would be a pattern."""
    folder = tmp_path / "run [1]"
    for name in [*FILES, "x1.onnx", "a/e3.onnx/inside"]:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    return folder


@pytest.mark.parametrize(
    ("entry", "names", "files"),
    [
        ("a/*.onnx", ["e1.5", "e2", "e10"], ["a/e1.5.onnx", "a/e2.onnx", "a/e10.onnx"]),
        ("b/w/*", ["best.onnx"], ["b/w/best.onnx"]),
        ({"path": "a/e?.onnx", "name": "mine"}, ["mine e2"], ["a/e2.onnx"]),
        ("*/w/best.onnx", ["b/w/best", "c/w/best"], FILES[4:6]),
        ("**/best.onnx", ["b/w/best", "c/w/best"], FILES[4:6]),
        ("x[1].onnx", ["x[1]"], ["x[1].onnx"]),
        ("x[0-9].onnx", ["x1"], ["x1.onnx"]),
        ("absent.onnx", ["absent"], ["absent.onnx"]),
        ("absent[.onnx", ["absent["], ["absent[.onnx"]),
    ],
)
def test_a_pattern_gives_a_model_for_each_file(entry, names, files, folder):
    models = load_experiment(written(folder, {"models": [entry]})).models
    assert [(x.label, x.path) for x in models] == [(a, folder / b) for a, b in zip(names, files, strict=True)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a/*.pb", r"e\.yaml:1: models: .*a/\*\.pb: no file matches"),
        ("*.onnx", r"e\.yaml:1: .*put quotes around a pattern"),
        ("{path: a/*.cfg, weights: a/*.weights}", "only one of `path` and `weights`"),
        ("{name: shapes-tiny, weights: a/*.weights}", "needs the `path` of the cfg"),
    ],
)
def test_a_bad_pattern_is_explained(text, message, folder):
    (folder / "e.yaml").write_text(f"models: {text}\n")
    with pytest.raises(harness.InputError, match=message):
        load_experiment(folder / "e.yaml")


def test_a_command_for_one_model_does_not_take_the_first_of_several(folder):
    with pytest.raises(harness.InputError, match="matches 3 files"):
        experiment_from_options(str(folder / "a/*.onnx"), {})


def test_each_checkpoint_has_its_own_score_and_only_new_ones_run(tmp_path):
    trained, out = SHAPES_CFG.with_suffix(".weights"), tmp_path / "out"
    shutil.copy(trained, tmp_path / "step_10.weights")
    file = written(tmp_path, small_experiment(models={"path": SHAPES_CFG, "weights": "step_*.weights"}))
    (first,) = harness.run(file, out, report=False).to_dicts()
    write_weights(tmp_path / "step_9.weights", np.frombuffer(trained.read_bytes()[20:], "<f4") / 2)
    early, late = harness.run(file, out, report=False).to_dicts()
    assert late == first and (early["model"], late["model"]) == ("step_9", "step_10")
    assert early["ap"] < 0.5 < late["ap"]
    again = cli("run", out / "experiment.yaml", "--out", out, "--no-report")
    assert "2 of 2 trials are already finished" in again.stderr
