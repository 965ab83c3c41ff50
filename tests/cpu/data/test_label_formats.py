"""YOLO and Pascal VOC data sets, and files of class names."""

import json
import shutil

import numpy as np
import PIL.Image
import pytest

import harness
from harness import InputError
from harness.data.classes import fitted_names
from harness.data.names_files import read_names
from harness.experiment.loading import load_experiment
from harness.planning.inputs import check_dataset, check_model
from tests.label_sets import write_voc, write_yolo
from tests.onnx_models import constant_export, planted, save
from tests.support import small_experiment

BOXES = [("a", "cat", [0, 10, 30, 20]), ("a", "no", [50, 25, 50, 25]), ("b", "no", [20, 5, 10, 10])]
LAST_ITEMS = 'item {id: 2 name: "007"} item {id: 3 name: "b c"}'
TRUTH = {
    "images": [{"id": name, "file_name": f"{name}.png", "width": 100, "height": 50} for name in "abc"],
    "annotations": [{"image_id": x, "category_id": int(name == "no"), "bbox": box} for x, name, box in BOXES],
    "categories": [{"id": 0, "name": "cat"}, {"id": 1, "name": "no"}],
}


@pytest.fixture
def pictures(tmp_path):
    (tmp_path / "pictures").mkdir()
    for name in "abc":
        PIL.Image.new("RGB", (100, 50)).save(tmp_path / f"pictures/{name}.png")
    return tmp_path / "pictures"


@pytest.fixture
def yolo(pictures, tmp_path):
    return write_yolo(TRUTH, pictures, tmp_path / "set").parent


@pytest.fixture
def voc(pictures, tmp_path):
    return write_voc(TRUTH, pictures, tmp_path / "set")


def load(entry):
    return check_dataset(load_experiment({"models": "shapes-tiny", "dataset": entry}).dataset)


def assert_whole(entry):
    dataset = load(entry)
    truth = dataset.annotations
    assert [file.path.stem for file in dataset.files] == ["a", "b", "c"]
    assert [(x["image_id"], truth.categories[x["category_id"]]) for x in truth.boxes] == [
        x[:2] for x in BOXES
    ]
    np.testing.assert_allclose([x["bbox"] for x in truth.boxes], [x[2] for x in BOXES], atol=1e-3)


@pytest.mark.parametrize(
    "text",
    [
        "val: images/val",
        "val: [./images/val/]\ntest:",
        "valid: images\\val",
        "val: ../images/val",
        "path: .\nval: list.txt",
        "path: ../set\nval: images/val",
        "path: ../datasets/set\nval: images/val",
        "path: /content/elsewhere\nval: images/val\ndownload: |\n  import os",
        "val: linked",
    ],
)
def test_a_data_yaml_leads_to_its_images(text, yolo):
    (yolo / "data.yaml").write_text(f"{text}\nnc: 2\nnames: [cat, no]", "utf-8-sig", newline="\r\n")
    (yolo / "list.txt").write_text(f"./images/val/a.png\n\nimages/val/b.png\n{yolo}/images/val/c.png\n")
    (yolo / "linked").symlink_to("images/val")
    (yolo / "images/val/._a.png").write_bytes(b"macOS")
    assert_whole(str(yolo / "data.yaml"))


def test_yolo_folders_may_be_links_or_be_named_directly(yolo, pictures):
    shutil.rmtree(yolo / "images/val")
    (yolo / "images/val").symlink_to(pictures)
    (pictures / "again").symlink_to(pictures)
    assert_whole(yolo)
    assert_whole({"annotations": yolo / "labels/val", "images": pictures})
    assert_whole({"annotations": yolo / "labels", "images": yolo / "images", "split": "val"})
    shutil.copytree(pictures, yolo / "images/train", ignore=lambda *_: ["again"])
    for images, split in (("images/val", None), ("images/val", "val"), ("images", None), (".", "val")):
        assert_whole({"annotations": yolo / "data.yaml", "images": yolo / images, "split": split})
    with pytest.raises(InputError, match=r"no split 'test'; set `dataset.split` to one of: train, val"):
        load({"annotations": yolo / "data.yaml", "split": "test"})


def test_labels_without_names_go_by_the_models_indices(yolo):
    (yolo / "data.yaml").unlink()
    dataset = load({"annotations": yolo / "labels/val", "images": yolo / "images/val"})
    assert check_model(load_experiment({"models": "shapes-tiny"}).models[0]).categories(dataset) == (
        0,
        1,
        None,
    )


def test_polygons_and_keypoints_give_their_boxes(yolo):
    (yolo / "labels/val/b.txt").write_text("\n1.0\t0.2 0.1 0.3 0.1 0.25 0.3 \n\n")
    assert_whole(yolo)
    for name, lines in (("a", ["0 .15 .4 .3 .4", "1 .75 .75 .5 .5"]), ("b", ["1 .25 .2 .1 .2"])):
        (yolo / f"labels/val/{name}.txt").write_text("".join(f"{line} .9 .9 .8 .8\n" for line in lines))
    (yolo / "data.yaml").write_text("val: images/val\nnames: {0: cat, 1: no}\nkpt_shape: [2, 2]")
    assert_whole(yolo)


def test_yolo_labels_are_for_the_upright_image(yolo):
    exif = PIL.Image.Exif()
    exif[274] = 6
    PIL.Image.new("RGB", (50, 100)).save(yolo / "images/val/a.png", exif=exif)
    assert_whole(yolo)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("2 0.5 0.5 0.1 0.1", "whole number from 0 to 1"),
        ("0 50 25 10 10", "fractions of the image"),
        ("0 0.5 0.5 0.1", "has 4 numbers"),
        ("0 0.5 0.5 0.1 0.1 0.9", "detection with its score"),
        ("cat 0.5 0.5 0.1 0.1", "should be numbers"),
        ("0 0,5 0,5 0,1 0,1", "decimal points"),
        ("0 nan 0.5 0.1 0.1", "fractions of the image"),
    ],
)
def test_a_bad_yolo_label_is_named_with_its_line(line, cause, yolo):
    (yolo / "labels/val/b.txt").write_text(f"0 0.5 0.5 0.1 0.1\n\n{line}\n")
    with pytest.raises(InputError, match=f"b.txt:3: .*{cause}"):
        load(yolo)


def test_labels_are_never_left_out_in_silence(yolo, capsys):
    (yolo / "images/val/b.png").unlink()
    load(yolo)
    assert "b.txt, have no image" in capsys.readouterr().err
    shutil.rmtree(yolo / "labels")
    with pytest.raises(InputError, match="none of its 2 images"):
        load(yolo)


@pytest.mark.parametrize(("first", "last"), [(1, 0), (0, 0), (1, 1)])
def test_voc_is_read_wherever_it_counts_pixels_from(first, last, pictures, tmp_path):
    assert_whole(write_voc(TRUTH, pictures, tmp_path / "set", first, last))


def test_voc_folders_and_splits(voc, pictures):
    file = voc / "Annotations/a.xml"
    part = "<part><name>hand</name><bndbox><xmin>7</xmin></bndbox></part><bndbox>"
    file.write_text(
        file.read_text().replace("a.png", "C:\\old\\name.jpg").replace("<bndbox>", part), "utf-16"
    )
    (voc / "ImageSets/Main/test.txt").write_text("b\r\n")
    assert_whole(voc)
    assert_whole(voc.parent)
    assert_whole({"annotations": voc / "Annotations", "images": pictures})
    assert [x.path.name for x in load({"annotations": voc, "split": "test"}).files] == ["b.png"]
    for name in ("train", "valid"):  # As Roboflow has it.
        shutil.copytree(
            voc / "Annotations", shutil.copytree(pictures, voc / "flat" / name), dirs_exist_ok=True
        )
    assert_whole(voc / "flat")
    assert_whole(voc / "flat/train")


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("<xmin>21<", "<xmin>2l<", ":6: <xmin> should be a number, not '2l'"),
        ("<ymax>15</ymax>", "", ":6: <bndbox> has no <ymax>"),
        ("<name>no</name>", "", ":4: an <object> should have a <name>"),
        ("<difficult>0", "<difficult>maybe", ":4: <difficult> should be 0 or 1"),
        ("</annotation>", "", ":7: not valid XML"),
    ],
)
def test_a_bad_voc_label_is_named_with_its_line(old, new, message, voc):
    (voc / "Annotations/b.xml").write_text((voc / "Annotations/b.xml").read_text().replace(old, new))
    with pytest.raises(InputError, match=f"b.xml{message}"):
        load(voc)


def test_a_coco_file_needs_its_images_and_has_no_splits(tmp_path):
    (path := tmp_path / "a.json").write_text(json.dumps(TRUTH))
    for entry, message in ((path, "needs `images`"), ({"annotations": path, "split": "val"}, "no splits")):
        with pytest.raises(InputError, match=f"a.json: .*{message}"):
            load(entry)


def test_they_score_as_their_coco_form(coco, shared, tmp_path):
    """YOLO has no crowds. VOC's difficult objects stand for them."""
    truth, images = json.loads((shared / coco["annotations"]).read_text()), shared / coco["images"]
    plain = {**truth, "annotations": [box for box in truth["annotations"] if not box["iscrowd"]]}
    (tmp_path / "plain.json").write_text(json.dumps(plain))

    def ap(dataset):
        experiment = small_experiment(models=["yolo-fastest-1.1"], dataset=dataset)
        return harness.run(experiment, tmp_path / "out", report=False)["ap"][0]

    without_crowds = ap({**coco, "annotations": tmp_path / "plain.json"})
    assert ap(write_yolo(plain, images, tmp_path / "yolo")) == pytest.approx(without_crowds, abs=1e-5)
    assert ap(write_voc(truth, images, tmp_path / "voc")) == pytest.approx(ap(coco), abs=1e-5)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("data.yaml", "train: a\nnc: 3\nnames: [on, 007, 'b c']"),
        ("data.yml", "names:\n  2: b c\n  0: on\n  1: 007"),
        ("names.yaml", "{1: on, 2: 007, 3: b c}"),
        ("map.pbtxt", "item { id: 2 name: '007' }\nitem {\n name: 'on'\n id: 1 }\nitem {id: 5, name: 'b c'}"),
        ("map.txt", "item {id: 1 name: '/m/0' display_name: 'on' keypoints {id: 0}} # c\n" + LAST_ITEMS),
    ],
)
def test_names_come_in_several_files(name, text, tmp_path):
    (tmp_path / name).write_text(text)
    assert fitted_names(read_names(tmp_path / name), 3) == ("on", "007", "b c")


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("data.yaml", "nc: 3\nnames: [a, b]", "nc: 3, but 2 names"),
        ("data.yaml", "train: images", "should be a list"),
        ("map.pbtxt", "item { id: one }", "not a TensorFlow label map: 1:"),
        ("map.pbtxt", "item { id: 1 } item { id: 1 }", "an id of its own"),
    ],
)
def test_bad_names_are_refused(name, text, cause, tmp_path):
    (tmp_path / name).write_text(text)
    with pytest.raises(InputError, match=f"{name}: .*{cause}"):
        read_names(tmp_path / name)


def test_names_may_be_a_mapping_in_the_experiment(tmp_path):
    entry = {"path": save(constant_export(planted("yolov8")), tmp_path), "names": {4: "e", 0: "a", "2": "c"}}
    assert check_model(load_experiment({"models": entry}).models[0]).names == ("a", "???", "c", "???", "e")
