"""Mask and keypoint AP against pycocotools, and the annotations that they come from."""

import copy
import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from harness.tasks.table import TASKS
from tests.support import cli

HEIGHT, WIDTH = 150, 200
KINDS = {"masks": "segm", "keypoints": "keypoints"}


def encoded(polygon):
    runs = coco_mask.frPyObjects([polygon], HEIGHT, WIDTH)[0]
    return {"size": runs["size"], "counts": runs["counts"].decode()}


def uncompressed(polygon):
    flat = coco_mask.decode(encoded(polygon)).ravel("F")
    ends = [0, *np.flatnonzero(np.diff(flat, prepend=0)), len(flat)]
    return {"size": [HEIGHT, WIDTH], "counts": np.diff(ends).tolist()}


def scene(points=17):
    """Objects in all three forms, with crowds and unlabelled points, and results that lie near them."""
    rng, objects, results = np.random.default_rng(0), [], []
    for image in np.repeat(np.arange(1, 13), 5).tolist():
        centre, radius, crowd = rng.uniform(20, 130, 2), rng.uniform(5, 70), int(rng.random() < 0.1)
        angles = np.sort(rng.uniform(0, 2 * np.pi, points))
        corners = centre + radius * np.column_stack([np.cos(angles), np.sin(angles)])
        seen, polygon = rng.integers(0, 3, (points, 1)) * (rng.random() < 0.8), corners.ravel().tolist()
        ids = {"image_id": image, "category_id": int(rng.integers(1, 3))}
        objects.append(
            {
                **ids,
                **{"id": len(objects) + 1, "iscrowd": crowd, "area": float(coco_mask.area(encoded(polygon)))},
                "bbox": [*corners.min(axis=0), *np.ptp(corners, axis=0)],
                "segmentation": [[polygon], encoded(polygon), uncompressed(polygon)][len(objects) % 3],
                "keypoints": np.hstack([corners * (seen > 0), seen]).ravel().tolist(),
                "num_keypoints": int((seen > 0).sum()),
            }
        )
        for noise in rng.uniform(0, 0.3, 9):
            moved = corners + rng.normal(0, noise * radius, corners.shape)
            results.append(
                {
                    **ids,
                    **{"score": round(rng.random(), 2), "bbox": [*moved.min(axis=0), *np.ptp(moved, axis=0)]},
                    "segmentation": encoded(moved.ravel().tolist()),
                    "keypoints": np.hstack([moved, np.ones((points, 1))]).ravel().tolist(),
                }
            )
    images = [{"id": n, "width": WIDTH, "height": HEIGHT} for n in range(1, 14)]
    categories = [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}]
    return {"info": {}, "images": images, "annotations": objects, "categories": categories}, results


def score(folder, truth, results, *options, status=0):
    (folder / "truth.json").write_text(json.dumps(truth))
    (folder / "results.json").write_text(json.dumps(results))
    done = cli(
        "score", folder / "truth.json", folder / "results.json", "--format", "json", *options, status=status
    )
    return done.stderr if status else json.loads(done.stdout)


def by_pycocotools(path, results, task, sigmas=None):
    truth = COCO(path)
    evaluation = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), KINDS[task])
    if sigmas:
        evaluation.params.kpt_oks_sigmas = np.array(sigmas)
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    fields = map(TASKS[task].field, TASKS[task].figures)
    return {
        name: None if x < 0 else pytest.approx(x, abs=1e-9)
        for name, x in zip(fields, evaluation.stats, strict=True)
    }


def only(results, *keys):
    return [{key: x[key] for key in ("image_id", "category_id", "score", *keys)} for x in results]


@pytest.mark.parametrize("boxes", [("bbox",), ()])
@pytest.mark.parametrize("task", TASKS)
def test_every_figure_is_pycocotools(task, boxes, tmp_path):
    truth, results = scene()
    ours = score(
        tmp_path, truth, results := only(results, TASKS[task].key, *boxes), "--interval", "--classes"
    )
    theirs, field = by_pycocotools(tmp_path / "truth.json", results, task), TASKS[task].field()
    assert {name: ours[name] for name in theirs} == theirs
    assert 0.05 < ours[field] < 0.9 and ours[f"{field}_low"] < ours[field] < ours[f"{field}_high"]
    assert np.mean([x["ap"] for x in ours[TASKS[task].field("classes")]]) == pytest.approx(ours[field])


def test_another_skeleton_needs_its_sigmas(tmp_path):
    truth, results = scene(points=4)
    results, sigmas = only(results, "keypoints"), [0.03, 0.1, 0.2, 0.05]
    assert "needs their `sigmas`" in score(tmp_path, truth, results, status=2)
    assert "should be 4 numbers" in score(tmp_path, truth, results, "--sigmas", "0.1,0.2", status=2)
    ours = score(tmp_path, truth, results, "--sigmas", ",".join(map(str, sigmas)))
    theirs = by_pycocotools(tmp_path / "truth.json", results, "keypoints", sigmas)
    assert {name: ours[name] for name in theirs} == theirs


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("segmentation", [[1, 2, 3, 4]], "three points or more, but has 4 numbers"),
        ("segmentation", [[1, 2, 3, 4, 5, 6, 7]], "has 7 numbers"),
        ("segmentation", [[1, 2, 3, 4, 5, "6"]], "finite numbers"),
        ("segmentation", [[1, 2, 3, 4, 5, float("nan")]], "finite numbers"),
        ("segmentation", "abc", "a list of polygons"),
        ("segmentation", {"counts": [5]}, "need `size`"),
        ("segmentation", {"size": [WIDTH, HEIGHT], "counts": [30000]}, "its image is 200x150"),
        ("segmentation", {"size": [HEIGHT, WIDTH], "counts": [5, 5]}, "do not add up"),
        ("segmentation", {"size": [HEIGHT, WIDTH], "counts": [5, 50000]}, "exceed"),
        ("segmentation", {"size": [HEIGHT, WIDTH], "counts": "a"}, "invalid RLE"),
        ("keypoints", [1, 2, 2] * 16, "has 16 keypoints, not 17"),
        ("keypoints", [1, 2] * 17, "34 numbers"),
        ("keypoints", [1, 2, None] * 17, "finite numbers"),
    ],
)
def test_a_malformed_annotation_is_named_and_costs_the_boxes_nothing(key, value, cause, tmp_path):
    truth, results = scene()
    truth["annotations"][7][key] = value
    error = " ".join(score(tmp_path, truth, only(results, "bbox", key), status=2).split())
    assert "truth.json: annotations[7] (id 8)" in error and cause in error
    assert score(tmp_path, truth, only(results, "bbox"))["ap"] > 0


def test_a_flat_polygon_and_a_missing_image_size_change_nothing(tmp_path):
    truth, results = scene()
    before = score(tmp_path, truth, results := only(results, "segmentation"))
    truth["annotations"][0]["segmentation"] = truth["annotations"][0]["segmentation"][0]
    truth["images"] = [{"id": x["id"]} for x in truth["images"]]
    assert score(tmp_path, truth, results) == before
