"""Every release opens the results that earlier ones stored. Never write the fixture again: add another.

harness 0.3.0 wrote it, and the rows beside it. Only its paths and logs were then shortened.
"""

import json
import shutil

import numpy as np
import polars as pl
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import harness
from tests.processes import written
from tests.support import ROOT, cli, small_experiment

FIXTURE = ROOT / "tests/data/results-v1"


@pytest.fixture
def folder(tmp_path):
    return shutil.copytree(FIXTURE, tmp_path / "results")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("[!.]*") if path.is_file()}


def test_every_row_and_field_is_as_it_was():
    rows = harness.load(FIXTURE, superseded=True).to_dicts()
    for row, then in zip(rows, json.loads(FIXTURE.with_suffix(".json").read_text()), strict=True):
        assert {key: row[key] for key in then} == pytest.approx(then)
    assert {row["status"] for row in rows} == {"ok", "failed", "skipped"} and rows[-1]["superseded"]


def test_the_documented_files_give_the_same_figures_without_harness():
    truth = COCO(next(FIXTURE.glob("truth/*/annotations.json")))
    truth.dataset["info"] = {}
    rows = harness.load(FIXTURE).filter(status="ok")
    assert len(rows) == 2
    for row in rows.to_dicts():
        trial = FIXTURE / "trials" / row["trial"]
        samples = pl.read_parquet(trial / "samples.parquet").filter(stage="latency")["ms"]
        assert row["latency_p50_ms"] == pytest.approx(np.median(samples))
        columns = ["image_id", "x", "y", "width", "height", "score", "category_id"]
        found = truth.loadRes(pl.read_parquet(trial / "detections.parquet", columns=columns).to_numpy())
        scorer = COCOeval(truth, found, "bbox")
        scorer.evaluate(), scorer.accumulate(), scorer.summarize()
        assert (row["ap"], row["ap50"]) == pytest.approx(tuple(scorer.stats[:2]))


def test_it_can_be_reported_compared_and_added_to(folder):
    before = contents(folder / "trials")
    cli("report", folder)
    assert all((folder / f"report/{name}.html").exists() for name in ("index", "latency", "accuracy", "int8"))
    assert "cannot tell" in cli("compare", FIXTURE, folder).stdout
    harness.run(small_experiment(), folder, report=False)
    assert before.items() < contents(folder / "trials").items()
    assert len(harness.load(folder, superseded=True)) == len(harness.load(FIXTURE, superseded=True)) + 1


def test_added_keys_and_files_are_ignored(folder):
    for path in (folder / "manifest.json", *folder.glob("trials/*/*.json")):
        if isinstance(content := json.loads(path.read_text()), dict):
            written(path.parent, {**content, "later": [1]}, path.name)
        (path.parent / "later.bin").touch()
    assert harness.load(folder).equals(harness.load(FIXTURE))


def test_a_newer_format_is_refused_and_left_alone(folder, tmp_path):
    written(folder, {"format_version": 2, "trials": {"unlike": "ours"}}, "manifest.json")
    before, file = contents(folder), written(tmp_path, small_experiment())
    for command in (["show"], ["report"], ["compare", FIXTURE], ["run", file, "--out"]):
        error = cli(*command, folder, status=2).stderr
        assert "manifest.json: format version 2 is newer" in error and "upgrade harness" in error
    assert contents(folder) == before


@pytest.mark.parametrize(("name", "finished"), [("reference", 16), ("baseline", 5)])
def test_the_recorded_results_open_and_are_what_their_page_shows(name, finished):
    folder = ROOT / "results" / name
    assert harness.load(folder)["status"].to_list().count("ok") == finished
    assert cli("show", folder, "--format", "markdown").stdout in (folder / "README.md").read_text()
