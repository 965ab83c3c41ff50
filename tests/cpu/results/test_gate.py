"""`harness compare --strict`."""

import json
import shutil

import polars as pl
import pytest

import harness
from harness.results import store
from harness.results.compare import compare
from harness.results.trials import Results
from tests.folders import made_up_results
from tests.support import BRIEF, SHAPES_CFG, cli, small_experiment

LENIENT = "--latency-tolerance", 1000


def run(folder, model=None, limit=40, batch=(1, 2)):
    experiment = small_experiment(
        models=[{"name": "m", "path": SHAPES_CFG, **(model or {})}],
        dataset={"name": "shapes", "limit": limit},
        sweep={"batch": list(batch)},
        timing={**BRIEF, "samples": 30},
    )
    harness.run(experiment, folder, report=False)
    return folder


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    return run(tmp_path_factory.mktemp("old"))


def with_detections(old, folder, change):
    """Only the detections change, so AP stays as it was."""
    for path in shutil.copytree(old, folder).glob(f"trials/*/{store.DETECTIONS}"):
        store.write_parquet(change(pl.read_parquet(path)), path)
    return folder


def fails_only_if_strict(old, new, cause, *options):
    assert cause in cli("compare", old, new, *LENIENT, *options).stderr.partition("warning: ")[2]
    assert cause in cli("compare", old, new, *LENIENT, *options, "--strict", status=1).stderr


def test_two_honest_runs_pass(old, tmp_path):
    result = cli("compare", old, run(tmp_path), *LENIENT, "--strict")
    assert result.stderr == "" and "has changed" not in result.stdout


def test_a_loss_on_other_data(old, tmp_path):
    fails_only_if_strict(old, run(tmp_path, {"size": 64}, limit=39), "since the data sets differ")


def test_a_missing_trial(old, tmp_path):
    fails_only_if_strict(old, run(tmp_path / "a", batch=[1]), "only the old results have this trial")
    shutil.rmtree(next(shutil.copytree(old, tmp_path / "b").glob("trials/*")))
    fails_only_if_strict(tmp_path / "b", tmp_path / "b", "1 of 2 trials have no results")


def test_scores_that_sink_below_the_shipping_threshold(old, tmp_path):
    new = with_detections(old, tmp_path / "new", lambda x: x.with_columns(pl.col("score") * 0.26))
    fails_only_if_strict(old, new, "at score 0.25, recall fell")
    cli("compare", old, new, *LENIENT, "--strict", "--score", 0)


def test_false_boxes_that_rise_above_it(old, tmp_path):
    def with_strays(rows):
        return pl.concat([rows, rows.with_columns(pl.col("x") + 1000, pl.col("score") / 2)])

    fails_only_if_strict(old, with_detections(old, tmp_path / "new", with_strays), "precision fell")


def test_a_trial_that_is_no_longer_scored(old, tmp_path):
    fails_only_if_strict(old, run(tmp_path, {"weights": "random"}), "to none, which cannot be judged")


def test_a_class_that_collapses(old, tmp_path):
    new = shutil.copytree(old, tmp_path / "new")
    for path in new.glob("trials/*/accuracy.json"):
        content = json.loads(path.read_text())
        content["classes"][1]["ap"] = 0.1
        path.write_text(json.dumps(content))
    fails_only_if_strict(old, new, f"AP collapsed for {content['classes'][1]['name']} (")


def test_a_changed_file_is_named(old, tmp_path):
    weights = bytearray(SHAPES_CFG.with_suffix(".weights").read_bytes())
    weights[-4] ^= 1
    (tmp_path / "w.weights").write_bytes(weights)
    new = run(tmp_path / "new", {"weights": tmp_path / "w.weights"})
    assert "the model's file has changed" in cli("compare", old, new, *LENIENT, "--strict").stdout


FAILED, SKIPPED = ({"status": status, "error": "why"} for status in ("failed", "skipped"))


@pytest.mark.parametrize(
    ("before", "after", "concern"),
    [
        ({}, {}, None),
        (SKIPPED, SKIPPED, None),
        ({}, SKIPPED, "ok in the old results and skipped in the new"),
        (FAILED, FAILED, "cannot be judged"),
        ({}, {"samples": 3}, "too few latency samples"),
        ({}, {"timer": "wall_clock"}, "a CPU time and a GPU time"),
        ({}, {"ms": 2, "observed": {"gpu": {"shared": True}, "disturbance": "x"}}, "shared its GPU"),
        ({}, {"mismatch": True}, "failed its check"),
    ],
)
def test_what_cannot_be_judged(before, after, concern, good_and_poor, tmp_path):
    sides = (made_up_results(good_and_poor, tmp_path / x, [y]) for x, y in (("a", before), ("b", after)))
    (result,) = compare(*map(Results, sides))
    assert concern in " ".join(result.concerns) if concern else result.concerns == []
