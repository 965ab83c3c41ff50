"""The manual's commands run, its examples are valid, and its links and limits are true."""

import json
import os
import re
import subprocess
import sys
from importlib.metadata import metadata

import jsonschema
import pytest
import typer
import yaml

import harness
from harness.cli.commands import app
from harness.experiment.loading import load_experiment
from harness.experiment.schema import Experiment
from harness.support import limits
from tests.cluster import Cluster
from tests.manual import PAGES, blocks, commands, make_project, needs_gpu
from tests.onnx_models import constant_export, planted, save
from tests.support import ROOT, cli

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@each_page
def test_harness_commands_run(page, tmp_path, good_and_poor, empty_cache, monkeypatch):
    """Those that need a GPU must get as far as saying so. tests/gpu runs them."""
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    if own := [words for words in commands(page) if words[0] == "harness" and "--ray" not in words]:
        make_project(tmp_path, good_and_poor)
    for words in own:
        if words[1] == "export" or "--gpus" in words:
            assert re.search("cannot run here|--gpus: ", cli(*words[1:], cwd=tmp_path, status=2).stderr)
        elif words[1] == "compare":  # Times vary on a busy machine.
            cli(*words[1:], "--latency-tolerance", 1000, cwd=tmp_path)
        else:
            cli(*words[1:], *["--dry-run"] * needs_gpu(words), cwd=tmp_path)


def test_the_cluster_command_runs(tmp_path):
    pytest.importorskip("ray", reason="needs Ray")
    (words,) = [words for words in commands(ROOT / "docs/clusters.md") if "--ray" in words]
    cli("init", tmp_path)
    with Cluster() as cluster:
        cluster.add_node()
        environment = {**os.environ, **cluster.environment, "RAY_ADDRESS": cluster.address}
        cli(*words[1:], "--no-report", "--set", "sweep.batch=1", cwd=tmp_path, env=environment)
    assert harness.load(tmp_path / "results/quickstart")["worker"].null_count() == 0


@each_page
def test_other_commands_name_what_exists(page):
    """These install, or take many minutes."""
    for script in blocks(page, "sh"):
        subprocess.run(["bash", "-n"], input=script, text=True, check=True)
    for extras in re.findall(r"pip install (?:-e )?'\.\[(.*?)\]'|or `'\.\[(.*?)\]'", page.read_text()):
        assert set("".join(extras).split(",")) <= set(metadata("harness").get_all("Provides-Extra"))
    for words in commands(page):
        if words[0] == "make":
            assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
        elif words[:2] == ["python", "-m"]:
            source = (ROOT / f"{words[2].replace('.', '/')}.py").read_text()
            assert all(f'"{word}"' in source for word in words if word.startswith("--"))
        else:
            assert words[0] in ("harness", "pip", "ray", ".", "compute-sanitizer")


@each_page
def test_commands_in_the_text_have_those_options(page):
    root = typer.main.get_command(app)
    for span in re.findall(r"`harness ([^`]+)`", page.read_text()):
        command = root if span.startswith("-") else root.commands[span.split()[0]]
        parts = [command, *getattr(command, "commands", {}).values()]
        known = {option for part in parts for parameter in part.params for option in parameter.opts}
        assert set(re.findall(r"--[a-z-]+", span)) <= {*known, "--help"}, span


@each_page
def test_yaml_examples_are_valid(page):
    schema = json.loads((ROOT / "experiments/experiment.schema.json").read_text())
    for text in blocks(page, "yaml"):
        content = {"models": "shapes-tiny", **yaml.safe_load(text)}
        jsonschema.validate(content, schema)
        assert load_experiment(content).models


def test_the_python_example_runs(tmp_path):
    ((page, (code,)),) = [(page, found) for page in PAGES if (found := blocks(page, "python"))]
    tables = {
        "boxes": planted("rtdetr deployed")["boxes"],
        "scores": planted("rtdetr scores")["output0"][:, 4:],
    }
    save(constant_export(tables), tmp_path, "nas.onnx")
    environment = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=environment, check=True)
    assert harness.load(tmp_path / "results/experiment")["status"].to_list() == ["ok"], page


@each_page
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\(([^)#:]*)(?:#([^)]*))?\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            titles = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", x).lower().replace(" ", "-") for x in titles], target


def test_every_key_and_limit_is_stated():
    text = "".join(page.read_text() for page in PAGES)
    schema = Experiment.model_json_schema()
    keys = {key for part in (schema, *schema["$defs"].values()) for key in part.get("properties", ())}
    assert not {key for key in keys if not re.search(rf"`{key}`|\b{key}:", text)}
    stated = (ROOT / "docs/input.md").read_text()
    for name, value in vars(limits).items():
        if name.isupper():
            units = {"": 1, " MB": 10**6, " GB": 10**9, " MiB": 2**20, " GiB": 2**30}
            forms = [f" {value // size:,}{unit}" for unit, size in units.items() if value % size == 0]
            assert any(re.search(rf"{form}(?![\d,])", stated) for form in forms), name


def test_bash_completes_commands_and_options(tmp_path):
    (tmp_path / "harness").write_text(f'#!/bin/sh\nexec "{sys.executable}" -m harness "$@"\n')
    (tmp_path / "harness").chmod(0o755)
    script = """
        eval "$(harness --show-completion)"
        offers() {
            COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1))
            _harness_completion harness; echo "${COMPREPLY[@]}"
        }
        offers harness ca; offers harness run --gp; offers harness show x --format la
    """
    environment = {**os.environ, "PATH": f"{tmp_path}{os.pathsep}{os.environ['PATH']}"}
    offered = subprocess.check_output(["bash", "-c", script], env=environment, text=True)
    assert offered.split() == ["cache", "--gpus", "latex"]
