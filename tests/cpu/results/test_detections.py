"""Stored detections as COCO results, scored by pycocotools and by `harness score`."""

import json

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import harness
from harness.data.scenes import scene_files
from tests.processes import written
from tests.support import cli, small_experiment


def test_pycocotools_and_score_give_the_rows_figures(good_and_poor, tmp_path):
    row = harness.load(good_and_poor).row(1, named=True)
    (truth,) = good_and_poor.glob("truth/*/annotations.json")
    (file,) = cli("detections", good_and_poor, "--trial", "small", "--out", tmp_path).stdout.splitlines()
    (annotated := COCO(truth)).dataset["info"] = {}
    evaluation = COCOeval(annotated, annotated.loadRes(file), "bbox")
    for step in (evaluation.evaluate, evaluation.accumulate, evaluation.summarize):
        step()
    assert evaluation.stats[0] == pytest.approx(row["ap"], abs=1e-9)
    trial = good_and_poor / "trials" / row["trial"]
    for source in (file, trial, trial / "detections.parquet"):
        scores = json.loads(cli("score", truth, source, "--errors", "--format", "json").stdout)
        assert all(
            scores[name] == pytest.approx(row[name]) for name in ("ap", "best_f1", "best_f1_threshold")
        )
        assert scores["lost_miss"] >= 0

    assert len(cli("detections", good_and_poor, "--out", tmp_path).stdout.splitlines()) == 2
    assert len(list(tmp_path.iterdir())) == 3
    assert "did you mean 'small'" in cli("detections", good_and_poor, "--trial", "smal", status=2).stderr
    assert "has no column" in cli("score", truth, trial / "samples.parquet", status=2).stderr
    assert "a scored trial's folder" in cli("score", truth, good_and_poor, status=2).stderr


def test_images_without_annotations_give_a_file_for_a_server(tmp_path):
    source, images = scene_files()
    listing = {key: x for key, x in json.loads(source.read_text()).items() if key != "annotations"}
    dataset = {"annotations": written(tmp_path, listing, "test-dev.json"), "images": images, "limit": 10}
    (row,) = harness.run(small_experiment(dataset=dataset), tmp_path / "out").to_dicts()
    assert (row["status"], row["ap"], row["best_f1"]) == ("ok", None, None)
    cli("detections", tmp_path / "out", cwd=tmp_path)
    (file,) = tmp_path.glob("detections/*.json")
    assert {x["image_id"] for x in json.loads(file.read_text())} == set(range(1, 11))


def test_rows_become_a_pandas_frame(good_and_poor):
    rows = harness.load(good_and_poor)
    assert rows.to_pandas()["ap"].tolist() == rows["ap"].to_list()
