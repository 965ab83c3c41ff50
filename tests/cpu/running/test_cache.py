import json
import os
import time

import pytest

import harness
from tests.support import cli, scenes_for_calibration, small_experiment


def listed(*arguments):
    return json.loads(cli("cache", *arguments, "--format", "json").stdout)


@pytest.mark.parametrize(
    "damage", [lambda data: data[: len(data) // 2], lambda data: data[:-9] + b"7" + data[-8:]]
)
def test_every_damaged_entry_is_made_again(damage, tmp_path, empty_cache):
    (tmp_path / "scenes").mkdir()
    calibration = {"images": scenes_for_calibration(tmp_path / "scenes"), "count": 4}
    experiment = small_experiment(sweep={"precision": "int8"}, calibration=calibration)
    first = harness.run(experiment, tmp_path / "a", report=False)
    for path in empty_cache.rglob("*"):
        if path.is_file() and "seals" not in path.parts:
            path.write_bytes(damage(path.read_bytes()))
    second = harness.run(experiment, tmp_path / "b", report=False)
    assert first["ap"][0] > 0.5 and second.select("trial", "ap").equals(first.select("trial", "ap"))


def test_listing_and_pruning(tmp_path, empty_cache):
    assert listed() == []
    rows = harness.run(small_experiment(sweep={"batch": [1, 2, 3]}), tmp_path / "out", report=False)
    old, recent, used = (empty_cache / "engines" / key for key in rows["engine"])
    (foreign := empty_cache / "engines" / "notes.txt").write_text("mine")
    for path, days in ((old, 40), (recent, 5), (used, 40), (foreign, 99)):
        os.utime(path, (time.time() - days * 86400,) * 2)
    harness.run(small_experiment(sweep={"batch": 3}), tmp_path / "other", report=False)

    engines = listed("list", "--kind", "engines")
    assert [entry["name"] for entry in engines] == [used.name, recent.name, old.name]
    assert engines[0]["bytes"] == sum(path.stat().st_size for path in used.iterdir())
    assert "shapes-tiny.cfg, onnxruntime, fp32, batch 3/3/3" in engines[0]["about"]
    assert {entry["kind"]: entry["entries"] for entry in listed()} == {"data": 1, "engines": 3}

    assert [entry["name"] for entry in listed("prune", "--dry-run")] == [old.name] and old.exists()
    assert [entry["name"] for entry in listed("prune")] == [old.name] and not old.exists()
    size = sum(entry["bytes"] for entry in listed())
    assert [entry["name"] for entry in listed("prune", "--max-size", size - 1)] == [recent.name]
    cli("cache", "prune", "--all")
    assert listed() == [] and foreign.read_text() == "mine"
    assert harness.run(small_experiment(sweep={"batch": [1, 2, 3]}), tmp_path / "out", report=False).equals(
        rows
    )


@pytest.mark.parametrize(
    ("arguments", "message"),
    [("list --kind engine", "did you mean 'engines'"), ("prune --max-size lots", "not a size")],
)
def test_bad_options(arguments, message, empty_cache):
    assert message in cli("cache", *arguments.split(), status=2).stderr
