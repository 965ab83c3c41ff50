import json

import pytest

from harness import InputError
from harness.backends.base import Profile
from harness.experiment.loading import load_experiment
from harness.planning.sweep import expand, reason_to_skip
from tests.support import ROOT, cli


def from_text(tmp_path, text, *overrides):
    (tmp_path / "e.yaml").write_bytes(text.encode())
    return load_experiment(tmp_path / "e.yaml", overrides)


def test_defaults(tmp_path):
    experiment = from_text(tmp_path, "models: [yolo-fastest-1.1]")
    assert experiment.name == "e"
    assert experiment.sweep.model_dump() == {
        "backend": ["auto"],
        "precision": ["fp32"],
        "batch": [1],
        "profile": ["static"],
        "plugins": ["auto"],
        "size": None,
        "graph": "optimised",
        "stem": "auto",
    }
    assert experiment.postprocess.model_dump() == {
        "score": 0.001,
        "iou": 0.6,
        "max_detections": 300,
        "multi_label": True,
        "class_agnostic": False,
    }


def test_paths_are_relative_to_the_file(tmp_path):
    first, second = from_text(
        tmp_path, "models: [a/b.cfg, {path: c.cfg, weights: d.weights, names: e.txt}]"
    ).models
    assert (first.label, first.path) == ("b", tmp_path / "a/b.cfg")
    assert (second.weights, second.names) == (tmp_path / "d.weights", tmp_path / "e.txt")


def test_spellings_that_mean_the_same(tmp_path):
    clean = from_text(tmp_path, "models: [yolov4]\nsweep: {precision: [fp16], batch: [8]}")
    messy = "\ufeffmodels: yolov4\r\ndataset:\r\npostprocess: {score: 1e-3}\r\n"
    messy += "sweep: {precision: FP16, batch: '8'}"
    assert from_text(tmp_path, messy) == clean


def test_overrides(tmp_path):
    changes = (
        "sweep.batch=[2, 4]",
        "dataset.limit=5",
        "models.0.weights=random",
        "sweep.profile={min: 1, opt: 2, max: 4}",
    )
    experiment = from_text(tmp_path, "models: [yolov4]\ndataset: coco-val2017", *changes)
    assert (experiment.sweep.batch, experiment.sweep.profile[0].max) == ([2, 4], 4)
    assert (experiment.dataset.name, experiment.dataset.limit, experiment.models[0].weights) == (
        "coco-val2017",
        5,
        "random",
    )


@pytest.mark.parametrize(
    ("text", "override", "message"),
    [
        ("", None, "must be a mapping"),
        ("models: [", None, ":1: not valid YAML"),
        ("name: x", None, "models: is required"),
        ("models: []", None, "at least 1 item"),
        (
            "models: [yolov4]\nsweep:\n  precison: fp16",
            None,
            ":3: sweep.precison: unknown key; did you mean 'precision'",
        ),
        ("models: [yolov4]\nmodels: [yolov4]", None, ":2: .*'models' is repeated"),
        ("models:\n- yolov4\n- yolo4", None, ":3: .*not in the zoo; did you mean 'yolov4'"),
        ("models: [{path: a.cfg, weights: 3}]", None, "models.0.weights: should be a file name, not 3"),
        ("models: [{path: a.cfg, names: [yes, no]}]", None, "models.0.names: .*put quotes"),
        ("models: [yolov4, yolov4]", None, "two models are called 'yolov4'"),
        ("models: [yolov4]\nsweep: {precision: fp8}", None, "should be 'fp32'.*not 'fp8'"),
        ("models: [yolov4]\nsweep: {batch: [1, 0]}", None, "sweep.batch.1: .*greater than or equal to 1"),
        ("models: [yolov4]\nsweep: {batch: yes}", None, "not true or false"),
        ("models: [yolov4]\nsweep: {profile: {min: 4, opt: 2, max: 8}}", None, "min <= opt <= max"),
        ("models: [yolov4]\nsweep: {profile: {min: 1, opt: 2, mx: 8}}", None, "did you mean 'max'"),
        ("models: [yolov4]\ndataset: {images: a}", None, "needs `annotations`"),
        ("models: [yolov4]", "sweep.bach=2", "--set sweep.bach=2: .*did you mean 'batch'"),
    ],
)
def test_mistakes_name_the_file_and_the_cause(text, override, message, tmp_path):
    with pytest.raises(InputError, match=f"e.yaml.*{message}"):
        from_text(tmp_path, text, *filter(None, [override]))


@pytest.mark.parametrize("override", ["sweep.batch", "=3", "models.4.name=x", "name.x=1", "sweep.batch=[1"])
def test_malformed_overrides(override, tmp_path):
    with pytest.raises(InputError, match="--set"):
        from_text(tmp_path, "models: [yolov4]", override)


def test_expansion():
    sweep = {
        "backend": "tensorrt",
        "batch": [1, 8, 8],
        "profile": ["static", "dynamic", {"min": 2, "opt": 4, "max": 8}],
    }
    trials = expand(load_experiment({"models": ["yolov4"], "sweep": sweep}), {})
    assert [(trial.batch, trial.profile, trial.range) for trial in trials] == [
        (1, "static", Profile(1, 1, 1)),
        (8, "static", Profile(8, 8, 8)),
        (1, "dynamic", Profile(1, 8, 8)),
        (8, "dynamic", Profile(1, 8, 8)),
        (1, "2/4/8", Profile(2, 4, 8)),
        (8, "2/4/8", Profile(2, 4, 8)),
    ]
    reasons = [reason_to_skip(trial, None) for trial in trials]
    assert reasons == [None] * 4 + ["batch 1 is outside the profile's range of 2 to 8", None]


@pytest.mark.parametrize("path", sorted(ROOT.glob("experiments/*.yaml")), ids=lambda path: path.name)
def test_shipped_experiments_dry_run_without_writing_anything(path, tmp_path, empty_cache):
    trials = json.loads(cli("run", path, "--dry-run", "--format", "json", cwd=tmp_path).stdout)
    assert len(trials) >= 4
    for trial in trials:
        possible = (trial["backend"], trial["precision"]) != ("onnxruntime-cuda", "int8")
        assert trial["status"] == ("planned" if possible else "skipped")
    assert list(tmp_path.iterdir()) == []


def test_own_files_do_not_take_a_named_data_sets_name(tmp_path):
    changes = ("dataset.annotations=a.json", "dataset.images=images")
    dataset = from_text(tmp_path, "models: [yolov4]\ndataset: coco-val2017", *changes).dataset
    assert (dataset.name, dataset.annotations) == (None, tmp_path / "a.json")


@pytest.mark.parametrize("models", ["shapes-tiny", "{name: shapes-tiny}", "[shapes-tiny]"])
def test_overrides_reach_into_shorthands(models, tmp_path):
    text = f"models: {models}\nsweep: {{batch: 1}}\nreport: {{notebooks: latency}}"
    changes = "models.0.weights=random", "sweep.batch.0=4", "report.notebooks.0.parameters.layers=3"
    experiment = from_text(tmp_path, text, *changes)
    assert (experiment.models[0].weights, experiment.sweep.batch) == ("random", [4])
    assert experiment.report.notebooks[0].parameters == {"layers": 3}
