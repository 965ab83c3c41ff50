"""Runs of models with masks or keypoints, from their annotations to the report."""

import json

import numpy as np
import PIL.Image
import polars as pl
import pytest
import yaml

import harness
from harness.report.figures import accuracy_against_latency
from harness.results.best import best_rows
from harness.results.trials import Results
from harness.tasks.table import TASKS
from tests.cpu.tasks.test_task_scores import by_pycocotools
from tests.onnx_models import save
from tests.support import BRIEF, TASK_AP, cli, task_experiment
from tests.task_exports import labelled_scenes, stored_results, ultralytics

EXPORTS = {"masks": "segment", "keypoints": "pose"}


@pytest.fixture(scope="module", params=TASKS)
def ran(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(task := request.param)
    experiment = labelled_scenes(folder, save(ultralytics(EXPORTS[task]), folder))
    experiment |= {"sweep": {"backend": "onnxruntime"}, "postprocess": {"max_detections": [30, 2]}}
    return task, experiment, folder, harness.run(experiment, folder / "out", report=False)


def again(ran, out, **changes):
    return harness.run({**ran[1], "postprocess": {"max_detections": 30}, **changes}, out, report=False)


def test_a_grid_scores_as_pycocotools_does_on_what_it_stores(ran):
    task, experiment, folder, rows = ran
    for row in rows.to_dicts():
        results = stored_results(folder / "out", row["trial"])
        theirs = by_pycocotools(experiment["dataset"]["annotations"], results, task, [0.1] * 5)
        assert {name: row[name] for name in theirs} == theirs
        field = TASKS[task].field()
        assert row[f"{field}_high"] > 0 and row[f"{field}_low"] < row[field] and row["task"] == task
        assert 0 < row[f"{task}_ms"] < row["latency_p50_ms"]


def test_show_best_and_the_figures_go_by_the_tasks_own_ap(ran):
    task, _, folder, rows = ran
    field, title = TASKS[task].field(), f"{TASKS[task].singular} AP"
    assert title in cli("show", folder / "out").stdout and f"{task} ms" in cli("show", folder / "out").stdout
    crossed = rows.with_columns(pl.Series("ap", [0.9, 0.1]), pl.Series(field, [0.2, 0.6]))
    assert best_rows(crossed, 0.01, None)[0].select(field, "best").rows() == [
        (0.6, f"fastest within 0.01 {title}")
    ]
    (axes,) = accuracy_against_latency(crossed).axes
    assert title in axes.get_ylabel() and {y for line in axes.lines for y in line.get_ydata()} == {0.2, 0.6}
    stored = Results(folder / "out")
    gain = stored.ap_difference(*rows.to_dicts())
    assert gain.value == pytest.approx(rows[field][0] - rows[field][1]) and gain.low > 0
    cli("report", folder / "out")
    assert f"The highest {title} on 12 images" in (folder / "out/report/index.html").read_text()


def test_compare_fails_a_model_whose_boxes_are_as_good_and_whose_details_are_not(ran, tmp_path):
    task, experiment, *_ = ran
    export = ultralytics(EXPORTS[task])
    for tensor in (x for x in export.graph.initializer if x.name.startswith("we")):
        tensor.raw_data = (-np.frombuffer(tensor.raw_data, np.float32)).tobytes()
    again(ran, tmp_path / "old")
    again(ran, tmp_path / "new", models=[{**experiment["models"][0], "path": save(export, tmp_path)}])
    options = "--format", "json", "--latency-tolerance", 100
    (row,) = json.loads(cli("compare", tmp_path / "old", tmp_path / "new", *options, status=1).stdout)
    assert row["ap_change"] == 0 and row[TASKS[task].field("ap_change_high")] < 0


def test_with_only_boxes_those_are_scored_and_the_note_says_so(ran, tmp_path):
    task, experiment, _, rows = ran
    truth = json.loads(experiment["dataset"]["annotations"].read_text())
    for record in truth["annotations"]:
        del record[TASKS[task].key]
    (path := tmp_path / "boxes.json").write_text(json.dumps(truth))
    row = again(ran, tmp_path / "out", dataset={**experiment["dataset"], "annotations": path}).row(
        0, named=True
    )
    assert (row["ap"], row[TASKS[task].field()]) == (rows["ap"][0], None)
    assert f"only its boxes are scored, since the annotations have no {task}" in row["note"]


def test_yolo_labels_score_as_their_coco_file(ran, tmp_path):
    task, experiment, folder, rows = ran
    truth = json.loads(experiment["dataset"]["annotations"].read_text())
    for part in ("images", "labels"):
        (tmp_path / part / "val").mkdir(parents=True)
    for image in truth["images"]:
        PIL.Image.open(folder / image["file_name"]).save(tmp_path / "images/val" / image["file_name"])
        lines, size = [], np.array([image["width"], image["height"]])
        for x in (x for x in truth["annotations"] if x["image_id"] == image["id"]):
            if task == "masks":
                values = (np.reshape(x["segmentation"], (-1, 2)) / size).ravel()
            else:
                corner, sides = np.reshape(x["bbox"], (2, 2)) / size
                values = [
                    *corner + sides / 2,
                    *sides,
                    *(np.reshape(x["keypoints"], (-1, 3)) / (*size, 1)).flat,
                ]
            lines.append(" ".join(map(str, [x["category_id"] - 1, *values])))
        (tmp_path / "labels/val" / image["file_name"]).with_suffix(".txt").write_text("\n".join(lines))
    pose = {"kpt_shape": [5, 3], "kpt_oks_sigmas": [0.1] * 5} if task == "keypoints" else {}
    (tmp_path / "data.yaml").write_text(
        yaml.safe_dump({"val": "images/val", "names": ["a", "b", "c"], **pose})
    )
    model = {"path": experiment["models"][0]["path"], "names": ["a", "b", "c"]}
    ours = again(ran, tmp_path / "out", dataset=tmp_path / "data.yaml", models=[model])
    assert ours[TASKS[task].field()][0] == pytest.approx(rows[TASKS[task].field()][0], abs=0.002)


def test_a_wrong_count_of_keypoints_is_an_error_before_any_trial(tmp_path):
    experiment = labelled_scenes(tmp_path, save(ultralytics("pose"), tmp_path))
    save(ultralytics("pose", points=4), tmp_path)
    with pytest.raises(
        harness.InputError, match=r"model.onnx: it has 4 keypoints, but annotations\[0\] .* has 5"
    ):
        harness.run(experiment, tmp_path / "out", report=False)


@pytest.mark.parametrize("name", TASK_AP)
def test_real_models_have_their_reference_scores(name, shared, tmp_path):
    sweep = {"backend": "onnxruntime", "graph": "exported" if "nms" in name else "optimised"}
    row = harness.run(task_experiment(shared, name, sweep=sweep, timing=BRIEF), tmp_path, report=False).row(
        0, named=True
    )
    field, ap, tolerance = TASK_AP[name]
    assert row[field] == pytest.approx(ap, abs=tolerance) and ("nms" in name or row["lifted"] == "decoding")


def test_stored_masks_and_keypoints_are_written_and_scored_again(ran, tmp_path):
    task, experiment, folder, rows = ran
    field, trial = TASKS[task].field(), rows["trial"][0]
    file = cli("detections", folder / "out", "--trial", trial, "--out", tmp_path).stdout.strip()
    for source in (file, folder / "out/trials" / trial):
        options = "--sigmas", 0.1, "--format", "json"
        scores = json.loads(cli("score", experiment["dataset"]["annotations"], source, *options).stdout)
        assert scores[field] == pytest.approx(rows[field][0])
