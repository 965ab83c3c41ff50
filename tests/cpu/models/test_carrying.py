"""Exports with masks or keypoints, against a plain script on the same file."""

import json

import cv2
import numpy as np
import onnxruntime
import PIL.Image
import pytest
from pycocotools import mask as coco_mask

import harness
from harness.backends.base import Pipeline
from harness.backends.onnxruntime import SessionDetector
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.passes.fp16 import fp16_from_fp32
from harness.passes.optimise import Optimisations, Optimiser
from harness.passes.own_nms import with_own_nms
from harness.tasks.boxes.head import Thresholds
from tests.onnx_models import HEIGHT, WIDTH, save
from tests.support import cli
from tests.task_exports import rfdetr, ultralytics, with_ultralytics_nms

SMALL = np.random.default_rng(0).integers(0, 256, (HEIGHT // 8, WIDTH // 8, 3), np.uint8)
IMAGE = SMALL.repeat(24, axis=0).repeat(24, axis=1)
LIMITS = Thresholds(max_detections=20)


def plain_outputs(model, image, mean=0, std=1):
    """For an image of the network's own shape, or a multiple of it."""
    small = cv2.resize(image, (WIDTH, HEIGHT), interpolation=cv2.INTER_LINEAR)
    tensor = np.float32((small / 255 - mean) / std).transpose(2, 0, 1)[None]
    return [x[0] for x in onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": tensor})]


def plain_mask(logits, shape, box=None):
    """`box` is x, y, width and height."""
    mask = cv2.resize(logits, shape[1::-1], interpolation=cv2.INTER_LINEAR) > 0
    rows, columns = np.indices(mask.shape)
    x, y, width, height = box or (0, 0, *shape[1::-1])
    return mask & (columns >= x) & (columns < x + width - 1e-4) & (rows >= y) & (rows < y + height - 1e-4)


def detect(model, graph=None, head=None, limits=LIMITS):
    pipeline = Pipeline(model.preprocess, head or model.head, limits, 1)
    return SessionDetector((graph or model.graph).SerializeToString(), pipeline).detect([IMAGE])[0]


def decoded(detail):
    counts, *size = detail.item()
    return coco_mask.decode({"size": size, "counts": counts}).astype(bool)


def carried_by_score(table, score, end2end):
    """Return what follows the scores in the row that has this one."""
    rows, scores = (table[:, 6:], table[:, 4:5]) if end2end else (table.T[:, 7:], table.T[:, 4:7])
    return rows[np.abs(scores - score).min(axis=1).argmin()]


def assert_as_plain(found, export, task, end2end):
    table, *maps = plain_outputs(export, IMAGE)
    assert len(found.scores) == 20
    for box, score, detail in zip(found.boxes.tolist(), found.scores, found.details, strict=True):
        own = carried_by_score(table, score, end2end)
        if task == "segment":
            assert (decoded(detail) != plain_mask(np.tensordot(own, maps[0], 1), IMAGE.shape, box)).sum() <= 2
        else:
            points = (own.reshape(-1, 3) * (3, 3, 1)).clip(0, (3 * WIDTH, 3 * HEIGHT, 1))
            np.testing.assert_allclose(detail, points, atol=0.01)
    assert task == "pose" or sum(decoded(x).sum() for x in found.details) > 1000


@pytest.mark.parametrize("metadata", [True, False])
@pytest.mark.parametrize("end2end", [False, True])
@pytest.mark.parametrize("task", ["segment", "pose"])
def test_ultralytics_forms_are_read_and_their_decoding_is_lifted(task, end2end, metadata, tmp_path):
    coding = {"gain": 1.0, "offset": 0.5} if end2end else {}
    export = ultralytics(task, end2end, metadata=metadata, **coding)
    model = load_model(ModelFiles(save(export, tmp_path), classes=3, images=()))
    assert_as_plain(detect(model), export, task, end2end)
    lifted = Optimiser(model, Optimisations(decoding=True)).apply(model.graph)
    assert lifted.head
    assert_as_plain(detect(model, lifted.graph, lifted.head), export, task, end2end)


@pytest.mark.parametrize("task", ["segment", "pose"])
def test_in_fp16_all_outputs_stay_as_the_convolutions_write_them(task, tmp_path):
    model = load_model(ModelFiles(save(ultralytics(task), tmp_path)))
    wanted = Optimisations(decoding=True, packed_heads=True, rewrites=True)
    assert Optimiser(model, wanted).apply(fp16_from_fp32(model.graph)).head.packed


def test_keypoints_that_are_decoded_in_an_unknown_way_stay_in_the_graph(tmp_path):
    model = load_model(ModelFiles(save(ultralytics("pose", gain=2.1), tmp_path)))
    assert Optimiser(model, Optimisations(decoding=True)).apply(model.graph).head is None


@pytest.mark.parametrize("task", ["segment", "pose"])
def test_an_nms_inside_gives_the_same_as_ours_in_its_place(task, tmp_path):
    model = load_model(ModelFiles(save(export := with_ultralytics_nms(task), tmp_path)))
    assert_as_plain(
        detect(model, limits=Thresholds(**model.postprocess.among(Thresholds))), export, task, True
    )
    whole = with_own_nms(model.graph, model.own_nms)
    assert_as_plain(detect(model, whole, model.own_nms.rows, Thresholds(iou=1)), export, task, True)


def test_rfdetrs_masks_are_not_cut_off_at_their_boxes(tmp_path):
    model = load_model(ModelFiles(save(export := rfdetr(), tmp_path), images=()))
    image = SMALL.repeat(8, axis=0).repeat(8, axis=1)
    pipeline = Pipeline(model.preprocess, model.head, Thresholds(iou=1), 1)
    (found,) = SessionDetector(model.serialised(), pipeline).detect([image])
    _, logits, masks = plain_outputs(
        export, image, np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])
    )
    queries = np.argsort(-logits.ravel())[: len(found.scores)] // 3
    assert len(queries) > 10
    for query, detail in zip(queries, found.details, strict=True):
        assert (decoded(detail) != plain_mask(masks[query], image.shape)).sum() <= 2


@pytest.mark.parametrize(
    ("task", "more"),
    [("segment", {"masks": ("y", 7), "prototypes": "maps"}), ("pose", {"keypoints": ("y", 7)})],
)
def test_a_layout_describes_them_or_leaves_them_out(task, more, tmp_path):
    path = save(export := ultralytics(task, metadata=False), tmp_path)
    table = {"boxes": ("y", 0), "scores": ("y", 4), "transposed": True, "box_format": "centre"}
    found = detect(load_model(ModelFiles(path, layout=harness.Layout(**table, **more))))
    assert_as_plain(found, export, task, False)
    boxes = detect(load_model(ModelFiles(path, layout=harness.Layout(**table, classes=3))))
    assert not hasattr(boxes, "details") and boxes.scores.tolist() == found.scores.tolist()


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"masks": ("y", 8), "prototypes": "maps"}, "too many or too few columns"),
        ({"masks": ("y", 7)}, "need `prototypes`"),
        ({"masks": ("y", 7), "prototypes": "y"}, "channels, rows, columns"),
        ({"keypoints": ("y", 7), "keypoint_shape": (8, 4)}, "x, y and perhaps a visibility"),
        ({"keypoints": ("maps", 0)}, "a row for each"),
        ({"prototypes": "maps"}, "need `masks`"),
    ],
)
def test_a_wrong_layout_is_refused(more, cause, tmp_path):
    with pytest.raises(harness.InputError, match=cause):
        layout = harness.Layout(("y", 0), ("y", 4), transposed=True, **more)
        load_model(ModelFiles(save(ultralytics("segment"), tmp_path), layout=layout))


@pytest.mark.parametrize(("task", "key"), [("segment", "segmentation"), ("pose", "keypoints")])
def test_detect_lists_and_draws_them(task, key, tmp_path):
    path, image = save(ultralytics(task), tmp_path), tmp_path / "a.png"
    PIL.Image.fromarray(IMAGE).save(image)
    records = json.loads(cli("detect", path, image, "--score", 0.2, "--format", "json").stdout)
    cli("detect", path, image, "--score", 0.2, "--out", tmp_path / "out")
    changed = (np.asarray(PIL.Image.open(tmp_path / "out/a.png")) != IMAGE).any(axis=2)
    if task == "segment":
        assert changed[coco_mask.decode([x[key] for x in records]).any(axis=2)].mean() > 0.99
    else:
        x, y, _ = next(p for r in records for p in np.reshape(r[key], (5, 3)) if p[2] > 0.5 and p[0] > 0)
        assert changed[min(round(y), 191), min(round(x), 287)]
