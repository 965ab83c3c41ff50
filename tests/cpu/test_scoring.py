import json
from pathlib import Path

import numpy as np
import PIL.Image
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from harness import InputError
from harness.data.classes import COCO_NAMES, match_categories
from harness.data.coco import Annotations, read_annotations, read_detections
from harness.data.images import image_file, read_batches, read_image
from harness.measure.accuracy import coco_scores
from tests.support import cli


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


def test_figures_agree_with_pycocotools(tmp_path):
    ours = scores_of(tmp_path, *made_up())
    truth = COCO(tmp_path / "truth.json")
    oracle = COCOeval(truth, truth.loadRes(str(tmp_path / "found.json")), "bbox")
    oracle.evaluate(), oracle.accumulate(), oracle.summarize()
    assert list(ours.values()) == pytest.approx(oracle.stats, abs=1e-9)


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
