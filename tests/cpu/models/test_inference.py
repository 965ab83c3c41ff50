"""Reading an export's outputs by evidence, and checking a layout that is given."""

import json
import re

import numpy as np
import onnx
import onnxruntime
import PIL.Image
import pytest

import harness
from harness import InputError
from harness.data.images import image_file, read_image
from harness.experiment.loading import load_experiment
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.planning.inputs import import_checked
from harness.support.yaml_text import parse_yaml
from harness.tasks.boxes.postprocess import Choices, detections_from_outputs, settle
from harness.tasks.preprocess import ULTRALYTICS, tensor_from_image
from tests.onnx_models import CELLS, HEIGHT, OBJECTS, WIDTH, constant_export, planted, save
from tests.real_heads import HEADS, with_head, yolox_with
from tests.support import BRIEF, MODERN_AP, cli, run_graph, small_experiment

CORNERS, FRACTIONS = planted("rtdetr deployed")["boxes"], planted("rtdetr")["boxes"]
LOGITS, SCORES = planted("rtdetr")["logits"], planted("rtdetr scores")["output0"][:, 4:]
BEST, LABELS = SCORES.max(axis=1, keepdims=True), SCORES.argmax(axis=1)[:, None]
CENTRES, SIDES = FRACTIONS * ((WIDTH, HEIGHT) * 2), np.array((WIDTH, HEIGHT) * 2)
BACKGROUND_FIRST = np.hstack([1 - SCORES.sum(axis=1, keepdims=True), SCORES])


def dense(table, rows=CELLS):
    return np.vstack([table, np.repeat(table[-1:], rows - len(table), axis=0)])


def checked(path, **entry):
    return import_checked(load_experiment({"models": {"path": path, **entry}}).models[0])[1]


def found(model, tensor=None, score=0.1):
    tensor = np.zeros(model.preprocess.shape, np.float32) if tensor is None else tensor
    head, thresholds = settle(model.head, model.postprocess, Choices(score, 0.6), Choices())
    outputs = run_graph(model.graph, np.stack([tensor] * 2))
    return detections_from_outputs([raw[1] for raw in outputs], head, thresholds)


def assert_planted(model, nms):
    boxes, scores, classes = zip(*(OBJECTS[::2] if nms else OBJECTS), strict=True)
    detections = found(model)
    np.testing.assert_allclose(detections.boxes, boxes, atol=1e-3)
    np.testing.assert_allclose(detections.scores, scores, atol=1e-5)
    assert detections.classes.tolist() == list(classes)


@pytest.mark.parametrize(
    ("tables", "metadata", "nms", "pixels"),
    [
        (planted("yolov5"), {}, True, "/ 255, letterboxed"),
        (planted("yolov8"), {}, True, "/ 255, letterboxed"),
        (planted("yolov8"), {"end2end": "False"}, True, "/ 255, letterboxed"),
        (planted("end2end"), {"end2end": "True"}, False, "/ 255, letterboxed"),
        (planted("yolox"), {}, True, "BGR, pixel / 1"),
        (planted("detr unnamed"), {}, False, "123.675.*Pillow"),
        (planted("rtdetr"), {}, False, "pixel / 255, stretched.*Pillow"),
        (planted("rtdetr deployed"), {}, False, "pixel / 255, stretched.*Pillow"),
        (planted("rtdetr labels"), {"head": "RTDETRDecoder"}, False, "stretched.*centres"),
        (planted("rtdetr scores"), {}, False, "stretched.*centres"),
        ({"dets": FRACTIONS, "labels": LOGITS}, {}, False, "123.675.*Pillow"),
        (
            {**planted("yolov8"), "boxes": dense(LOGITS[:, :4]).T, "scores": dense(LOGITS).T},
            {},
            True,
            "letterboxed",
        ),
        ({"y": planted("yolov8")["output0"].T}, {}, True, "letterboxed"),
        ({"aux": planted("yolov8")["output0"] / 2, **planted("yolov8")}, {}, True, "letterboxed"),
        ({"y": dense(np.hstack([CENTRES, BEST, LABELS]))}, {}, True, "letterboxed"),
        ({"y": dense(np.hstack([CORNERS, BEST, LABELS]))}, {}, True, "letterboxed"),
        ({"boxes": CENTRES, "scores": BEST, "classes": LABELS}, {}, True, "letterboxed"),
        ({"boxes": CORNERS, "scores": BEST, "classes": LABELS}, {}, True, "letterboxed"),
        ({"boxes": CENTRES, "scores": LOGITS.max(axis=1), "classes": LABELS}, {}, True, "letterboxed"),
        ({"boxes": (CORNERS / SIDES)[:, None], "confs": SCORES}, {}, True, "/ 255, stretched"),
        ({"a": CORNERS, "b": SCORES}, {}, True, "letterboxed"),
        ({"a": SCORES[:, :4], "b": CORNERS}, {}, True, "letterboxed"),
        ({"scores": BACKGROUND_FIRST, "boxes": CORNERS / SIDES}, {}, True, "127. / 128"),
        ({"scores": np.log(BACKGROUND_FIRST) + 2, "boxes": CORNERS / SIDES}, {}, True, "127. / 128"),
    ],
)
def test_each_form_is_read_with_no_layout(tables, metadata, nms, pixels, tmp_path, capsys):
    model = checked(save(constant_export(tables, metadata=metadata), tmp_path))
    assert_planted(model, nms)
    assert re.search(pixels, str(model.preprocess)) and not capsys.readouterr().err
    assert load_model(model.settled).serialised() == model.serialised()


def test_one_class_behind_an_objectness_is_not_a_label_even_in_a_deepstream_config(tmp_path):
    save(
        constant_export({"y": dense(np.hstack([CENTRES, BEST, np.full_like(BEST, 0.99998)]), 3 * CELLS)}),
        tmp_path,
    )
    (tmp_path / "config.txt").write_text("[property]\nonnx-file=model.onnx\nnum-detected-classes=1")
    detections = found(checked(tmp_path / "config.txt"))
    np.testing.assert_allclose(detections.boxes, [box for box, _, _ in OBJECTS[::2]], atol=1e-3)
    assert detections.classes.tolist() == [0, 0]


@pytest.mark.parametrize(("rows", "mode", "nms"), [(100, 2, True), (100, 4, False), (CELLS, 4, True)])
def test_cluster_mode_4_spares_only_rows_that_need_no_nms(rows, mode, nms, tmp_path):
    save(constant_export({"y": dense(np.hstack([CORNERS, BEST, LABELS]), rows)}), tmp_path)
    (tmp_path / "config.txt").write_text(f"[property]\nonnx-file=model.onnx\ncluster-mode={mode}")
    assert_planted(checked(tmp_path / "config.txt"), nms)


@pytest.mark.parametrize(
    ("tables", "count"),
    [
        (planted("end2end"), 3),
        ({"a": dense(CORNERS), "b": dense(np.roll(BACKGROUND_FIRST, -1, axis=1))}, 1),
        ({"a": dense(CENTRES), "b": dense(LOGITS)}, 1),
        ({"a": dense(FRACTIONS, 1000), "b": dense(LOGITS, 1000)}, 1),
    ],
)
def test_every_reading_that_is_offered_can_be_pasted_and_finds_the_objects(tables, count, tmp_path, capsys):
    path = save(constant_export(tables), tmp_path)
    with pytest.raises(InputError, match=r"model.onnx: its outputs") as error:
        checked(path)
    offered = [parse_yaml(line, "") for line in str(error.value).splitlines()[1:]]
    assert len(offered) == count
    for entry in offered:
        model = checked(path, **entry)
        assert_planted(model, model.head.nms)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("tables", "layout", "cause"),
    [
        (planted("yolov8"), "yolov5", "looks like yolov8"),
        ({"boxes": CORNERS, "scores": SCORES}, "rtdetr", "probably pixels.*looks like yolo-nas"),
        ({"a": CENTRES, "b": SCORES}, {}, "negative side"),
        ({"a": CORNERS / SIDES, "b": SCORES}, {}, "probably `normalised`"),
        ({"a": CORNERS * 9, "b": SCORES}, {}, "far outside its input of 96x64"),
        ({"a": CORNERS, "b": LOGITS}, {}, "scores run from -20.7 to 2.2"),
        ({"a": CORNERS, "b": SCORES}, {"activation": "sigmoid"}, "need no sigmoid"),
        ({"a": CORNERS, "b": BACKGROUND_FIRST}, {}, "probably the background's"),
        (planted("rtdetr"), "detr", "probably sigmoid"),
        (planted("detr"), "rtdetr", "probably softmax"),
    ],
)
def test_a_given_layout_that_the_values_speak_against_is_warned_of_and_noted(
    tables, layout, cause, tmp_path, capsys
):
    layout = layout if isinstance(layout, str) else {"boxes": [0, 0], "scores": [1, 0], **layout}
    entry = load_experiment({"models": {"path": save(constant_export(tables), tmp_path), "layout": layout}})
    PIL.Image.new("RGB", (9, 9)).save(tmp_path / "a.png")
    note = import_checked(entry.models[0], images=[image_file(tmp_path / "a.png")])[0].note
    assert re.search(f"model.onnx: .*{cause}", capsys.readouterr().err) and re.search(cause, note)


def test_a_newer_layouts_name_can_still_be_registered(tmp_path, monkeypatch):
    monkeypatch.setattr("harness.models.onnx.layouts._registered", {})
    harness.register_layout("ssd", harness.Layout((0, 0), (1, 0)))
    assert_planted(checked(save(constant_export({"a": CORNERS, "b": SCORES}), tmp_path), layout="ssd"), True)


def labelled_run(tmp_path, classes, **entry):
    """Score rows with a class, from a graph that chooses among `classes`, on a Roboflow export."""
    scores = np.roll(np.pad(SCORES[:, ::2][:, :2], ((0, 0), (0, classes - 2))), classes - 2, axis=1)
    source = constant_export({"boxes": dense(CORNERS), "each": dense(scores)})
    nodes = [("ReduceMax", "scores", {"axes": [2]}), ("ArgMax", "classes", {"axis": 2})]
    source.graph.node.extend(onnx.helper.make_node(op, ["each"], [name], **more) for op, name, more in nodes)
    source.graph.output[1].name = "scores"
    source.graph.output.append(onnx.ValueInfoProto(name="classes"))
    PIL.Image.new("RGB", (WIDTH, HEIGHT)).save(tmp_path / "a.png")
    objects = [([10, 20, 40, 24], 2), ([60, 8, 30, 22], 1)]
    truth = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "annotations": [{"image_id": 1, "bbox": box, "category_id": kind} for box, kind in objects],
        "categories": [
            {"id": index, "name": name, "supercategory": "tools" if index else "none"}
            for index, name in enumerate(["tools", "hammer", "saw"])
        ],
    }
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    dataset = {"annotations": tmp_path / "truth.json", "images": tmp_path}
    experiment = small_experiment(models={"path": save(source, tmp_path), **entry}, dataset=dataset)
    return harness.run(experiment, tmp_path / "out", report=False).row(0, named=True)


@pytest.mark.parametrize("classes", [2, 3])
def test_a_grouping_category_counts_only_for_a_model_that_has_a_class_for_it(classes, tmp_path):
    row = labelled_run(tmp_path, classes)
    assert (row["ap"], row["note"]) == (pytest.approx(1), None)


def test_an_ap_of_0_from_shifted_classes_is_explained(tmp_path, capsys):
    row = labelled_run(tmp_path, 2, category_ids=[0, 1])
    assert row["ap"] == 0 and "shifted by +1: 2 of 2 confident boxes" in row["note"]
    assert "warning: model: The classes seem shifted" in capsys.readouterr().err


@pytest.mark.parametrize("real_images", [True, False])
@pytest.mark.parametrize("form", HEADS)
def test_a_trained_model_is_read_in_every_exporters_form(form, real_images, shared, tmp_path):
    source, image = (
        shared / "models/modern/yolov8n.onnx",
        image_file(shared / "coco/val2017/000000000139.jpg"),
    )
    tensor = tensor_from_image(read_image(image), ULTRALYTICS)
    raw = onnxruntime.InferenceSession(source).run(None, {"images": tensor[None]})[0][0]
    scores = raw[4:][{"one": [0], "two": [0, 56]}.get(form.split()[-2:][0], slice(None))]
    label, cell = np.unravel_index(scores.argmax(), scores.shape)
    x, y, width, height = raw[:4, cell]

    model = load_model(ModelFiles(save(with_head(source, form), tmp_path), images=(image,) * real_images))
    best = found(model, tensor)
    np.testing.assert_allclose(
        best.boxes[0], [x - width / 2, y - height / 2, x + width / 2, y + height / 2], atol=0.01
    )
    assert (best.classes[0], best.scores[0]) == (
        label,
        pytest.approx(scores.max(), abs=0.01 if form == "ssd" else 1e-4),
    )
    assert model.head.nms and not model.caveats


@pytest.mark.parametrize("decoded", [False, True])
@pytest.mark.parametrize("classes", [1, 2, 80])
def test_a_trained_yolox_is_read_with_any_number_of_classes(classes, decoded, shared, tmp_path):
    image = image_file(shared / "coco/val2017/000000000139.jpg")
    whole = load_model(ModelFiles(shared / "models/yolox_nano.onnx", layout="yolox"))
    source = yolox_with(shared / "models/yolox_nano.onnx", classes, decoded)
    model = load_model(ModelFiles(save(source, tmp_path), images=(image,)))
    assert (model.preprocess, model.head.classes) == (whole.preprocess, classes)
    ours, theirs = (found(x, tensor_from_image(read_image(image), whole.preprocess)) for x in (model, whole))
    np.testing.assert_allclose(ours.boxes[ours.classes == 0], theirs.boxes[theirs.classes == 0], atol=0.01)


def test_todays_exports_score_as_their_references_by_path_alone(shared, coco, tmp_path):
    models = [shared / f"models/modern/{name}.onnx" for name in MODERN_AP]
    experiment = {"models": models, "dataset": coco, "sweep": {"backend": "onnxruntime"}, "timing": BRIEF}
    rows = harness.run(experiment, tmp_path, report=False)
    assert dict(rows.select("model", "ap").rows()) == pytest.approx(MODERN_AP, abs=0.003)
    assert rows["note"].null_count() == len(rows)


def test_inspect_counts_a_segmentation_models_classes(shared):
    outline = json.loads(cli("inspect", shared / "models/modern/yolov8n-seg.onnx", "--format", "json").stdout)
    assert (outline["classes"], outline["task"]) == (80, "segment")
