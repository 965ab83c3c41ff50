import json
from dataclasses import asdict
from itertools import pairwise
from pathlib import Path

import numpy as np
import PIL.Image
import polars as pl
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import harness
from harness import InputError
from harness.data.annotations import Annotations
from harness.data.classes import COCO_NAMES, match_categories
from harness.data.coco_results import read_detections
from harness.data.formats import read_annotations
from harness.data.images import image_file, read_batches, read_image
from harness.data.scenes import scene_files
from harness.tasks.boxes.matching import joined, match, matcher
from harness.tasks.boxes.scores import coco_scores
from tests.processes import written
from tests.support import cli, small_experiment


def made_up(seed=0):
    rng, boxes, detections = np.random.default_rng(seed), [], []
    for index in range(300):
        box = np.array([*rng.uniform(0, 200, 2), *rng.uniform(5, 160, 2)])
        keys = {"image_id": int(rng.integers(1, 30)) * 7, "category_id": int(rng.choice([2, 5, 90]))}
        boxes.append(
            {
                "id": index + 1,
                **keys,
                "bbox": box.tolist(),
                "area": box[2] * box[3],
                "iscrowd": int(index % 20 == 0),
            }
        )
        detections += [
            {**keys, "bbox": (box * rng.uniform(0.9, 1.1, 4)).tolist(), "score": round(rng.random(), 1)}
            for _ in range(2)
        ]
    images = [{"id": int(number) * 7} for number in rng.permutation(32)]
    categories = [{"id": number, "name": f"class {number}"} for number in (90, 2, 5, 6)]
    return {"info": {}, "images": images, "annotations": boxes, "categories": categories}, detections


def scores_of(tmp_path, truth, detections):
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    (tmp_path / "found.json").write_text(json.dumps(detections))
    annotations = read_annotations(tmp_path / "truth.json")
    return coco_scores(annotations, read_detections(tmp_path / "found.json", annotations))


def crowded(seed):
    """Boxes on a coarse grid: many tie in overlap and score, and many have an area between two sizes."""
    rng = np.random.default_rng(seed)

    def record():
        box = [
            *map(int, 8 * rng.integers(0, 3, 2)),
            *map(int, rng.choice([0, 24, 32, 32, 40, 88, 96, 104], 2)),
        ]
        return {"image_id": int(rng.integers(1, 4)), "category_id": int(rng.integers(1, 3)), "bbox": box}

    boxes = [
        {**record(), "id": n + 1, "iscrowd": int(rng.random() < 0.1)} for n in range(rng.choice([5, 150]))
    ]
    for box in boxes:
        box["area"] = box["bbox"][2] * box["bbox"][3] * rng.choice([1, 1, 0.6, 1e8])
    detections = [{**record(), "score": round(rng.random(), 1)} for _ in range(rng.choice([10, 700]))]
    detections[0]["bbox"][2] = -5
    listed = [{"id": number} for number in (1, 2, 3)]
    return {"info": {}, "images": listed, "annotations": boxes, "categories": listed}, detections


@pytest.mark.parametrize("files", [made_up(), *map(crowded, range(12))])
def test_figures_agree_with_pycocotools(files, tmp_path):
    ours = scores_of(tmp_path, *files)
    truth = COCO(tmp_path / "truth.json")
    oracle = COCOeval(truth, truth.loadRes(str(tmp_path / "found.json")), "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    assert [-1 if x is None else x for x in ours.values()] == pytest.approx(oracle.stats, abs=1e-9)


@pytest.mark.parametrize("files", [made_up(), *map(crowded, range(12))])
def test_matching_in_parts_changes_nothing(files, tmp_path):
    scores_of(tmp_path, *files)
    truth = read_annotations(tmp_path / "truth.json")
    rows = read_detections(tmp_path / "found.json", truth)
    ends = pairwise([0, 1, 1, 2, 9, 100])
    parts = [matcher(truth)(rows[(first <= rows[:, 0]) & (rows[:, 0] < stop)]) for first, stop in ends]
    np.testing.assert_equal(asdict(joined(parts)), asdict(match(truth, rows)))


@pytest.mark.parametrize("first", [2**53, 2**64 - 100, -(2**70)])
def test_ids_that_no_float_holds_change_nothing(first, tmp_path):
    truth, detections = made_up()
    expected = scores_of(tmp_path, truth, detections)
    for record in (*truth["annotations"], *detections):
        record.update(image_id=record["image_id"] + first, category_id=record["category_id"] + first)
    for record in (*truth["images"], *truth["categories"]):
        record["id"] += first
    unknown = [{**detections[0], "category_id": item, "score": 1} for item in (0, first + 3)]
    assert scores_of(tmp_path, truth, detections + unknown) == expected


@pytest.mark.parametrize("first", [2**62, 2**64 - 1000])
def test_a_run_keeps_such_ids(first, tmp_path):
    annotations, images = scene_files()
    truth = json.loads(annotations.read_text())
    for record in truth["annotations"]:
        record.update(image_id=record["image_id"] + first, category_id=record["category_id"] + first)
    for record in (*truth["images"], *truth["categories"]):
        record["id"] += first
    dataset = {"annotations": written(tmp_path, truth, "big.json"), "images": images, "limit": 10}
    rows = harness.run(small_experiment(dataset=dataset), tmp_path / "big", report=False)
    assert rows["ap"][0] == harness.run(small_experiment(), tmp_path / "small", report=False)["ap"][0]
    stored = pl.read_parquet(tmp_path / "big/trials" / rows["trial"][0] / "detections.parquet")
    assert set(map(int, stored["category_id"])) == {item["id"] for item in truth["categories"]}


def test_boxes_that_were_dragged_backwards_change_nothing(tmp_path, capsys):
    truth, detections = made_up()
    expected = scores_of(tmp_path, truth, detections)
    for number, record in enumerate(truth["annotations"][:200]):
        for axis in [[0], [1], [0, 1]][number % 3]:
            record["bbox"][axis] += record["bbox"][axis + 2]
            record["bbox"][axis + 2] *= -1
            record["area"] *= -1
    truth["annotations"][200]["area"] = -1
    assert scores_of(tmp_path, truth, detections) == pytest.approx(expected)
    assert "201 boxes" in capsys.readouterr().err


def test_a_long_results_file_is_read_whole(tmp_path):
    truth, detections = made_up()
    many = [{**item, "segmentation": {"size": [1, 1], "counts": "a"}} for item in detections] * 40
    scores_of(tmp_path, truth, many)
    rows = read_detections(tmp_path / "found.json", read_annotations(tmp_path / "truth.json"))
    assert rows[:, 1:].tolist() == [[*x["bbox"], x["score"], x["category_id"]] for x in many]
    many[12_345] = {**many[0], "bbox": [1]}
    with pytest.raises(InputError, match=r"\[12345\]\.bbox"):
        scores_of(tmp_path, truth, many)
    with pytest.raises(InputError, match="should be a list of detections"):
        scores_of(tmp_path, truth, {"annotations": truth["annotations"] * 40})


def test_ids_from_zero_and_missing_areas_change_nothing(tmp_path):
    truth, detections = made_up()
    expected = scores_of(tmp_path, truth, detections)
    for box in truth["annotations"]:
        box["id"] -= 1
        del box["area"]
    assert scores_of(tmp_path, truth, detections) == expected


def test_no_detections_score_zero(tmp_path):
    assert set(scores_of(tmp_path, made_up()[0], []).values()) == {0}


def test_known_figures(shared):
    files = ("sampled_gts_bbox_area.json", "instances_val2014_fakebbox100_results.json")
    scores = json.loads(
        cli("score", *(shared / "known-ap" / name for name in files), "--format", "json").stdout
    )
    known = "0.503647 0.696973 0.571667 0.593252 0.557991 0.489363"
    known += " 0.386813 0.593680 0.595353 0.654764 0.603130 0.553744"
    assert list(scores.values()) == pytest.approx(list(map(float, known.split())), abs=1e-6)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda truth, found: truth.pop("images"), "truth.json: .*images: Field required"),
        (lambda truth, found: truth["annotations"][3]["bbox"].pop(), r"truth.json: .*annotations\[3\].bbox"),
        (lambda truth, found: truth["images"].append({"id": 7}), "truth.json: image id 7 is used 2 times"),
        (lambda truth, found: found[1].update(image_id=1), r"found.json: \[1\] has image_id 1"),
        (lambda truth, found: found[1].update(image_id="7"), "id is text, but the image's is a number, 7"),
        (
            lambda truth, found: [x.update(id=f"{x['id']:04}") for x in truth["images"]],
            "a number, but .* text",
        ),
        (lambda truth, found: found[2].pop("image_id"), r"\[2\] is no detection with an image_id"),
        (lambda truth, found: found[1].update(score=float("nan")), "found.json: .*finite"),
    ],
)
def test_bad_files(damage, message, tmp_path):
    files = made_up()
    damage(*files)
    with pytest.raises(InputError, match=message):
        scores_of(tmp_path, *files)


def with_categories(categories):
    return Annotations(Path("own.json"), [], [], categories)


def test_eighty_classes_map_to_coco_ids(shared):
    annotations = read_annotations(shared / "coco/annotations/instances_val2017_subset.json")
    ids = tuple(item for item in range(1, 91) if item not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83))
    darknet_names = (shared / "models/coco.names").read_text().splitlines()
    for names in (None, COCO_NAMES, darknet_names):
        assert match_categories("m", 80, names, None, annotations) == ids


def test_own_categories():
    own = with_categories({7: "Traffic_Light", 0: "car"})
    assert match_categories("m", 2, None, None, own) == (0, 7)
    assert match_categories("m", 3, ["traffic light", "dog", "car"], None, own) == (7, None, 0)
    assert match_categories("m", 2, ["a", "b"], [7, 0], own) == (7, 0)
    assert match_categories("m", 80, None, None, own)[:10] == (None, None, 0, *[None] * 6, 7)
    with pytest.raises(InputError, match=r"own.json has 2 categories, but m has 3"):
        match_categories("m", 3, None, None, own)
    with pytest.raises(InputError, match="no class of m"):
        match_categories("m", 1, ["dog"], None, own)


def test_names_match_however_their_letters_are_encoded():
    own = with_categories({1: "caf\xe9 au lait", 2: "cafe au lait", 3: "\ud55c", 4: "dog"})
    names = ["cafe\u0301\xa0au lait", "\u1112\u1161\u11ab", "\uff44\uff4f\uff47", "Cafe_au_lait"]
    assert match_categories("m", 4, names, None, own) == (1, 3, 4, 2)


def test_images_come_in_the_annotated_orientation(tmp_path):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    PIL.Image.new("L", (8, 4)).save(path := tmp_path / "turned.jpg", exif=exif)
    assert read_image(image_file(path, (4, 8))).shape == (8, 4, 3)
    assert read_image(image_file(path, (8, 4))).shape == (4, 8, 3)
    with pytest.raises(InputError, match=r"turned.jpg: .*annotations say \(9, 9\)"):
        image_file(path, (9, 9))


@pytest.mark.parametrize("batch", [1, 7, 40])
def test_batches_keep_their_order(batch, tmp_path):
    for index in range(30):
        PIL.Image.new("I;16", (1, 1), index * 256).save(tmp_path / f"{index:02}.png")
    batches = list(read_batches([image_file(path) for path in sorted(tmp_path.glob("*.png"))], batch))
    assert [image[0, 0, 0] for images in batches for image in images] == list(range(30))
    assert all(len(images) == batch for images in batches[:-1])
