"""Experiment files as people write them, their limits, and their JSON Schema."""

import json
import unicodedata

import jsonschema
import pytest
import yaml

from harness import InputError
from harness.experiment.json_schema import experiment_schema
from harness.experiment.loading import load_experiment
from harness.support import limits
from tests.support import ROOT, cli

CLEAN = """models: [{name: m, path: /home/zoé/my nets/a.cfg}]
dataset: {name: shapes, limit: 1000}
postprocess: {score: 0.001, max_detections: 100}
sweep: {backend: [tensorrt], precision: [fp32, fp16, int8], batch: [8, 10]}
timeout: {trial_seconds: 60}
"""
MESSY = """# mine
---
models:
  - {name: m, path: "~/my nets/a.cfg", weights: ~}
dataset: {name: shapes, limit: 1e3, decoder: null}
postprocess:
  score: 1e-3
  iou: ~
  max_detections: "100"
sweep: {backend: TensorRT, precision: [Float32, half, INT8], batch: ['8', 010], profile: }
build:
timeout: "60"
"""


def loaded(tmp_path, text, *overrides, encoding="utf-8"):
    (tmp_path / "e.yaml").write_bytes(text.encode(encoding))
    return load_experiment(tmp_path / "e.yaml", overrides)


def validate(content):
    jsonschema.validate(content, experiment_schema())


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_messy_file_is_the_clean_one(encoding, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/zoé")
    messy = loaded(tmp_path, MESSY.replace("\n", "\r\n"), encoding=encoding)
    assert messy == loaded(tmp_path, CLEAN)
    assert messy.postprocess.given() == {"score": 0.001, "max_detections": 100}


@pytest.mark.parametrize("name", ["007", "1.10", "1e5", "2024-01-31", "12:30", "0x1F"])
def test_a_name_that_looks_like_a_number_stays_as_written(name, tmp_path):
    model = f"{{name: {name}, path: a.cfg, names: [{name}]}}"
    found = loaded(tmp_path, f"name: {name}\nmodels: [{model}]\ndataset: {{annotations: a, images: {name}}}")
    assert [found.name, found.models[0].name, *found.models[0].names, found.dataset.images.name] == [name] * 4


def test_numbers_reach_notebooks_as_plain_numbers(tmp_path):
    text = "models: yolov4\nreport: {notebooks: [{path: a.ipynb, parameters: {a: [0.50, 3, 1e-3]}}]}"
    dumped = yaml.safe_dump(loaded(tmp_path, text).model_dump(mode="json"))
    assert yaml.safe_load(dumped)["report"]["notebooks"][0]["parameters"] == {"a": [0.5, 3, 0.001]}


def test_either_form_of_an_accent_finds_the_file(tmp_path):
    (stored := tmp_path / unicodedata.normalize("NFD", "modèles")).mkdir()
    (stored / "a.cfg").touch()
    assert loaded(tmp_path, "models: modèles/a.cfg").models[0].path == stored / "a.cfg"


def test_an_override_changes_one_use_of_an_alias(tmp_path):
    text = (
        "postprocess: &p {iou: 0.4}\nmodels: [&m {name: a, path: a.cfg, postprocess: *p}, {<<: *m, name: b}]"
    )
    found = loaded(tmp_path, text, "models.0.postprocess.iou=0.7")
    assert [x.postprocess.iou for x in (*found.models, found)] == [0.7, 0.4, 0.4]


LAUGHS = "a0: &a0 [1, 1, 1, 1]\n" + "".join(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]\n" for n in range(20))
MERGES = "a0: &a0 {k: 1}\n" + "".join(f"a{n + 1}: &a{n + 1} {{<<: [*a{n}, *a{n}]}}\n" for n in range(60))
MISTAKES = {
    "repeated": (
        "sweep:\n  batch: 1\n\n  batch: 2",
        ":5: the key 'batch' is repeated; it is already on line 3",
    ),
    "case": ("sweep:\n  Batch: 1", ":3: sweep.Batch: unknown key; did you mean 'batch'"),
    "empty key": ("sweep:\n  bacth:", ":3: sweep.bacth: unknown key; did you mean 'batch'"),
    "value": ("sweep: {backend: tensort}", ":2: sweep.backend.0: .*did you mean 'tensorrt'"),
    "tab": ("sweep:\n\tbatch: 1", ":3: not valid YAML.*indent with spaces"),
    "backslash": ('dataset: {annotations: "C:\\data"}', ":2: not valid YAML.*single quotes"),
    "tag": ("name: !!bool perhaps", "not valid YAML"),
    "code": ("name: !!python/name:os.getcwd", ":2: not valid YAML"),
    "nesting": ("name: " + "[" * 100_000, ":2: .*limit of 32 levels"),
    "aliases": (f"name: &a x\nsweep: [{'*a, ' * 1001}]", ":3: .*limit of 1,000 aliases"),
    "expansion": (LAUGHS, "limit of 100,000 values"),
    "merges": (MERGES, "limit of 100,000 values"),
    "cycle": ("name: &a [*a]", r":2: the alias \*a is inside"),
    "size": ("#" * limits.YAML_BYTES, "limit of 2,097,152 bytes"),
    "trials": (
        f"sweep: {{batch: {[*range(1, 2001)]}, size: {[*range(1, 2001)]}}}",
        "4,000,000 trials, but the limit is 20,000",
    ),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_mistakes_and_limits(name, tmp_path):
    text, message = MISTAKES[name]
    with pytest.raises(InputError, match=f"e.yaml.*{message}"):
        loaded(tmp_path, f"models: yolov4\n{text}")


def test_a_mapping_that_holds_itself_is_refused():
    (experiment := {"models": []})["models"].append(experiment)
    with pytest.raises(InputError, match="limit of 32 levels"):
        load_experiment(experiment)


def test_the_shipped_schema_is_current():
    shipped = json.loads((ROOT / "experiments/experiment.schema.json").read_text())
    assert json.loads(cli("schema").stdout) == shipped, "harness schema > experiments/experiment.schema.json"
    jsonschema.Draft202012Validator.check_schema(shipped)


def test_the_schema_accepts_what_harness_does():
    stored = [*ROOT.glob("experiments/*.yaml"), *ROOT.glob("results/*/experiment.yaml")]
    for text in (CLEAN, MESSY, *(path.read_text() for path in stored)):
        assert jsonschema.Draft202012Validator(experiment_schema()).is_valid(yaml.safe_load(text)), text


@pytest.mark.parametrize(
    "change",
    [
        {"models": []},
        {"sweeep": {}},
        {"dataset": "coco"},
        {"sweep": {"precision": "fp8"}},
        {"sweep": {"batch": [0]}},
        {"sweep": {"profile": {"min": 1}}},
        {"postprocess": {"score": 2}},
        {"timing": {"streams": 33}},
    ],
)
def test_the_schema_refuses_what_harness_does(change):
    with pytest.raises(InputError):
        load_experiment({"models": "yolov4", **change})
    with pytest.raises(jsonschema.ValidationError):
        validate({"models": "yolov4", **change})
