"""One damaged file of a results folder costs only what it held, and the same run repairs it."""

import json
import shutil

import pytest

import harness
from harness.data.scenes import scene_files
from harness.tasks.boxes.scores import FIGURES
from tests.processes import written
from tests.support import cli, small_experiment

EXPERIMENT = small_experiment(sweep={"batch": [1, 2]}, name="two")
READ_FOR_A_ROW = ["trial.json", "samples.parquet", "accuracy.json", "conditions.json"]
OTHERS = ["layer_times.json", "detections.parquet", "images.parquet", "checksums.json"]


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    harness.run(EXPERIMENT, folder := tmp_path_factory.mktemp("whole"), report=False)
    return folder


@pytest.fixture
def folder(whole, tmp_path):
    return shutil.copytree(whole, tmp_path / "results")


def flip(path):
    """In a JSON file, change the last digit, so that it still parses."""
    data = bytearray(path.read_bytes())
    digits = [at for at, byte in enumerate(data) if chr(byte).isdigit()] if path.suffix == ".json" else []
    data[digits[-1] if digits else len(data) // 4] ^= 1
    path.write_bytes(data)


def cut(path):
    path.write_bytes(path.read_bytes()[:30])


def remove(path):
    path.unlink()


@pytest.mark.parametrize("damage", [flip, cut, remove])
@pytest.mark.parametrize("name", READ_FOR_A_ROW + OTHERS)
def test_damage_to_a_trial_changes_no_number_and_is_repaired(name, damage, folder, capsys):
    first, second = harness.load(folder).to_dicts()
    damage(folder / "trials" / first["trial"] / name)
    *damaged, other = harness.load(folder).to_dicts()
    assert other == second and len(damaged) == (name != "trial.json")
    assert (name in capsys.readouterr().err) == (name in READ_FOR_A_ROW)
    for row in damaged:
        changed = {key for key, value in row.items() if value not in (None, first[key])}
        assert changed <= {"status", "error", "note"} and row["ap"] == first["ap"]
        assert row["status"] == ("damaged" if name == "samples.parquet" else "ok")

    again, kept = harness.run(EXPERIMENT, folder, report=False).to_dicts()
    assert kept == second and again["trial"] == f"{first['trial']}-2"
    assert [again[key] for key in (*FIGURES, "ap_low")] == [first[key] for key in (*FIGURES, "ap_low")]


def test_line_ends_and_edits_are_no_damage(folder, whole):
    for path in folder.rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert harness.run(EXPERIMENT, folder, report=False).equals(harness.load(whole))


@pytest.mark.parametrize("damage", [cut, remove])
def test_a_lost_manifest_is_made_again(damage, folder, whole, capsys):
    damage(folder / "manifest.json")
    assert harness.load(folder).sort("batch").equals(harness.load(whole))
    assert "manifest.json" in capsys.readouterr().err
    assert harness.run(EXPERIMENT, folder, report=False).equals(harness.load(whole))
    assert (folder / "manifest.json").read_bytes() == (whole / "manifest.json").read_bytes()


def test_without_a_manifest_a_replaced_trial_stays_superseded(folder):
    later = harness.run({**EXPERIMENT, "postprocess": {"score": 0.5}}, folder, report=False)
    (folder / "manifest.json").unlink()
    assert harness.load(folder).sort("batch").equals(later)


def test_another_programs_manifest_is_not_replaced(tmp_path):
    path = written(tmp_path, {"name": "my web app"}, "manifest.json")
    with pytest.raises(harness.InputError, match=r"manifest\.json"):
        harness.run(EXPERIMENT, tmp_path, report=False)
    assert json.loads(path.read_text()) == {"name": "my web app"}


def test_a_report_shows_what_is_left(folder, whole):
    first, second = (folder / "trials" / name for name in harness.load(folder)["trial"])
    damaged = [first / "samples.parquet", *(second / name for name in OTHERS[:3]), second / "accuracy.json"]
    for path in (*damaged, *folder.glob("*.*[nl]"), *folder.glob("truth/*/*")):
        cut(path)
    assert "samples.parquet: damaged" in cli("report", folder).stderr
    page = (folder / "report/index.html").read_text()
    assert "Damaged: 1 of 2 trials" in page and (folder / "report/figures/accuracy_latency.pdf").exists()
    assert "worse" not in cli("compare", whole, folder, "--latency-tolerance", 0.5).stdout


def test_a_kept_trial_has_the_name_that_its_data_has_now(tmp_path):
    annotations, images = scene_files()

    def run(name):
        dataset = {"annotations": shutil.copy(annotations, tmp_path / name), "images": images, "limit": 4}
        return harness.run(small_experiment(dataset=dataset), tmp_path / "out", report=False).row(
            0, named=True
        )

    assert {**run("train.json"), "dataset": "val.json"} == run("val.json")
