"""Checkpoints, against their frameworks' own predictions. Most need the extras of those names."""

import json
from functools import partial
from importlib.util import find_spec

import numpy as np
import PIL.Image
import polars as pl
import pytest

import harness
from harness import InputError
from harness.data.scenes import draw_scene
from harness.experiment.loading import load_experiment
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.passes.optimise import Optimisations, Optimiser
from harness.planning.inputs import check_model
from harness.results.store import DETECTIONS, trial_folder
from harness.tasks.preprocess import Size
from tests.support import BRIEF, TASK_AP, cli, small_experiment, task_experiment

MODULE = """
import pathlib, torch

class Net(torch.nn.Module):
    names = {0: "circle", 1: "square", 2: "triangle"}

    def __init__(self):
        super().__init__()
        self.heads = torch.nn.ModuleList(torch.nn.Conv2d(3, 7, s, s) for s in (8, 16))

    def forward(self, x):
        levels = [head(x) for head in self.heads]
        return {"reg": [y[:, :4].exp() for y in levels], "cls": [y[:, 4:] for y in levels], "count": 2}

def build():
    net = Net()
    for head in net.heads:
        head.bias.data[4:] = float(pathlib.Path(__file__).with_name("bias.txt").read_text())
    return net

def broken():
    return 1 / 0
"""


def needs(name):
    return pytest.importorskip(name, reason=f"needs the extra '{name}'")


@pytest.fixture
def scene(tmp_path):
    PIL.Image.fromarray(draw_scene(5)[0]).resize((224, 160)).save(tmp_path / "scene.png")
    return tmp_path / "scene.png"


def detected(model, scene, *options):
    rows = json.loads(cli("detect", model, scene, "--format", "json", *options).stdout)
    return np.array([[x["class"], x["score"], *x["bbox"]] for x in rows])


def in_a_gap(scores):
    """Return a threshold that a few scores pass, and that none is near."""
    scores = scores.sort(descending=True).values[:20]
    return float(scores[3 + (scores[3:-1] - scores[4:]).argmax() :][:2].mean())


def assert_same(ours, labels, scores, corners, size=(224, 160), least=3):
    """Close scores may swap places, so each of the framework's best boxes is looked for among ours."""
    corners = np.clip(corners, 0, size * 2)
    theirs = np.column_stack([labels, scores, corners[:, :2], corners[:, 2:] - corners[:, :2]])
    assert len(theirs) >= least and len(ours) == len(theirs)
    for row in theirs[:10]:
        assert (np.abs(ours - row) < (0.5, 0.005, 0.5, 0.5, 0.5, 0.5)).all(axis=1).any(), row


@pytest.mark.parametrize("architecture", ["yolo11n", "yolo26n"])
def test_an_ultralytics_checkpoint_detects_as_ultralytics_does(architecture, scene, tmp_path, empty_cache):
    """Random weights magnify the last bit of a resize, so the image has the input's size."""
    ultralytics, torch = needs("ultralytics"), needs("torch")
    torch.manual_seed(0)
    model = ultralytics.YOLO(f"{architecture}.yaml")
    pixels = torch.tensor(np.array(PIL.Image.open(scene))).permute(2, 0, 1) / 255
    for layer in model.model.modules():  # Untrained statistics would let the signal die out.
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1
    model.model.train().predict(torch.stack([pixels, pixels.flip(2)]))
    model.save(copy := tmp_path / "copy.pt")
    (path := tmp_path / "yolov5s.pt").write_bytes(copy.read_bytes())
    (tmp_path / "yolov5s.onnx").write_text("the user's own")

    predict = partial(ultralytics.YOLO(copy).predict, scene, imgsz=(160, 224), iou=0.45)
    score = in_a_gap(predict(conf=1e-6)[0].boxes.conf)
    boxes = predict(conf=score)[0].boxes
    ours = detected(path, scene, "--size", "224x160", "--score", score)
    assert_same(ours, boxes.cls, boxes.conf, boxes.xyxy.numpy())
    assert (tmp_path / "yolov5s.onnx").read_text() == "the user's own"

    outline = json.loads(cli("inspect", copy, "--size", "224x160", "--format", "json").stdout)
    assert outline["classes"] == 80 and len(list(empty_cache.glob("checkpoints/*"))) == 1


@pytest.fixture
def people(shared, tmp_path):
    """The pose model's backbone and box head make a detector of people."""
    ultralytics = needs("ultralytics")
    model = ultralytics.YOLO("yolo11n.yaml")
    model.model = ultralytics.nn.tasks.DetectionModel("yolo11n.yaml", nc=1, verbose=False)
    model.model.load(ultralytics.YOLO(shared / "models/modern/yolo11n-pose.pt").model)
    model.save(path := tmp_path / "people.pt")
    return path


def test_trained_weights_detect_as_in_ultralytics(shared, people):
    image = shared / "coco/val2017/000000000139.jpg"
    boxes = needs("ultralytics").YOLO(people).predict(image, conf=0.05, iou=0.45, rect=False)[0].boxes
    assert_same(
        detected(people, image, "--score", 0.05), boxes.cls, boxes.conf, boxes.xyxy.numpy(), (640, 426), 1
    )


def test_a_pose_checkpoint_has_its_reference_score(shared, tmp_path):
    needs("ultralytics")
    experiment = task_experiment(shared, "yolo11n-pose.pt", sweep={"backend": "onnxruntime"}, timing=BRIEF)
    field, ap, tolerance = TASK_AP["yolo11n-pose.onnx"]
    assert harness.run(experiment, tmp_path, report=False)[field][0] == pytest.approx(ap, abs=tolerance)


@pytest.mark.parametrize("name", ["yolo11n-seg", "yolo26n-seg", "yolo26n-pose"])
def test_checkpoints_with_masks_or_keypoints_are_read(name, tmp_path):
    needs("ultralytics").YOLO(f"{name}.yaml").save(path := tmp_path / "model.pt")
    model = load_model(ModelFiles(path, size=Size(320, 256)))  # Untrained boxes would outgrow a smaller one.
    assert model.head.carried.shape == ((32,) if "seg" in name else (17, 3))
    assert Optimiser(model, Optimisations(decoding=True)).apply(model.graph).head.carried


def test_a_trained_checkpoint_has_its_parameter_count_and_refuses_a_size_off_its_grid(shared):
    needs("ultralytics")
    path = shared / "models/modern/yolo11n-pose.pt"
    assert json.loads(cli("inspect", path, "--format", "json").stdout)["params"] == 2_866_468
    assert "multiples of 32; use 320x320" in cli("inspect", path, "--size", 300, status=2).stderr


@pytest.mark.parametrize("family", ["Detr", "ConditionalDetr", "RTDetr", "Yolos"])
def test_a_transformers_folder_detects_as_transformers_does(family, scene, tmp_path):
    transformers, torch = needs("transformers"), needs("torch")
    torch.manual_seed(0)
    small = {"embedding_size": 8, "hidden_sizes": [8, 16, 16, 16], "depths": [1] * 4}
    detr = {"d_model": 32, "encoder_layers": 1, "decoder_layers": 1, "num_queries": 20, "init_std": 0.3}
    stages = ["stage2", "stage3", "stage4"]
    settings = {
        "RTDetr": {
            "backbone_config": transformers.RTDetrResNetConfig(**small, out_features=stages),
            **{
                "encoder_in_channels": [16] * 3,
                "decoder_layers": 1,
                "num_queries": 20,
                "initializer_range": 0.1,
            },
        },
        "Yolos": {
            "hidden_size": 24,
            "num_hidden_layers": 1,
            "num_detection_tokens": 20,
            "initializer_range": 0.05,
        },
    }.get(family) or {"backbone_config": transformers.ResNetConfig(**small, out_features=stages[2:]), **detr}
    config = getattr(transformers, f"{family}Config")(id2label=dict(enumerate("abc")), **settings)
    model = transformers.AutoModelForObjectDetection.from_config(config).eval()
    if family == "Yolos":  # They all start as zeros, and so would give the same box.
        model.vit.embeddings.detection_tokens.data.normal_()
    processor = getattr(transformers, f"{family}ImageProcessor")(size={"height": 96, "width": 128})
    for part in (model, processor):
        part.save_pretrained(tmp_path / "model.v2")

    with torch.no_grad():
        result = model(processor(PIL.Image.open(scene), return_tensors="pt")["pixel_values"])
    (found,) = processor.post_process_object_detection(result, 0, [(160, 224)])
    score = in_a_gap(found["scores"])
    labels, scores, boxes = (
        found[key][found["scores"] > score].numpy() for key in ("labels", "scores", "boxes")
    )
    assert_same(detected(f"hf:{tmp_path / 'model.v2'}", scene, "--score", score), labels, scores, boxes)
    checked = check_model(load_experiment({"models": tmp_path / "model.v2"}).models[0])
    assert (checked.entry.label, checked.names, checked.note) == ("model.v2", tuple("abc"), None)
    assert checked.params == model.num_parameters()


def detected_at_own_shape(entry, images, score, folder):
    """Return the rows of the last image."""
    sizes = [PIL.Image.open(path).size for path in images]
    records = [
        {"id": n, "file_name": str(x), "width": w, "height": h}
        for n, (x, (w, h)) in enumerate(zip(images, sizes, strict=True))
    ]
    box = {"id": 1, "image_id": 0, "category_id": 0, "bbox": [0, 0, 9, 9], "area": 81, "iscrowd": 0}
    truth = {
        "images": records,
        "annotations": [box],
        "categories": [{"id": n, "name": x} for n, x in enumerate("abc")],
    }
    (folder / "truth.json").write_text(json.dumps(truth))
    experiment = small_experiment(
        models=[{**entry, "preprocess": {"own_shape": True}}],
        dataset={"annotations": folder / "truth.json", "images": images[0].parent},
        postprocess={"score": score, "iou": 0.45},
    )
    (trial,) = harness.run(experiment, folder / "out", report=False)["trial"]
    found = pl.read_parquet(trial_folder(folder / "out", trial) / DETECTIONS).filter(image_id=len(images) - 1)
    return found.select("category_id", "score", "x", "y", "width", "height").to_numpy()


def test_own_shapes_are_those_of_ultralytics(shared, people, tmp_path):
    images = sorted((shared / "coco/val2017").iterdir())[2::-1]
    result = needs("ultralytics").YOLO(people).predict(images[-1], conf=0.05, iou=0.45, rect=True)[0]
    ours, boxes = (
        detected_at_own_shape({"path": people, "category_ids": [0]}, images, 0.05, tmp_path),
        result.boxes,
    )
    assert_same(ours, boxes.cls, boxes.conf, boxes.xyxy.numpy(), result.orig_shape[::-1], 1)


def test_a_module_that_reads_its_size_in_python_cannot_have_own_shapes(scene, tmp_path):
    needs("torch")
    text = MODULE.replace('{"reg"', 'levels[0].flatten(2) * int(x.shape[3])  # {"reg"')
    (tmp_path / "nets.py").write_text(text)
    (tmp_path / "bias.txt").write_text("0")
    layout = {"boxes": [0, 0], "scores": [0, 4], "transposed": True, "activation": "sigmoid"}
    entry = {"module": f"{tmp_path}/nets.py:build", "size": 64, "layout": layout}
    with pytest.raises(InputError, match="right only at the size that it was traced at"):
        detected_at_own_shape(entry, [scene], 0.1, tmp_path)


def test_a_module_is_exported_again_when_what_it_reads_changes(tmp_path):
    needs("torch")
    (tmp_path / "nets.py").write_text(MODULE)
    layout = {"strides": [8, 16], "boxes": ["reg", 0], "scores": ["cls", 0], "box_format": "distances"}
    entry = {"module": f"{tmp_path}/nets.py:build", "size": 64, "family": "Ours"}
    experiment = small_experiment(models={**entry, "layout": {**layout, "activation": "sigmoid"}})
    rows = []
    for bias in (-3, -3, -4):
        (tmp_path / "bias.txt").write_text(str(bias))
        rows += harness.run(experiment, tmp_path / "out", report=False).to_dicts()
    assert rows[0] == rows[1] and rows[1]["engine"] != rows[2]["engine"]
    expected = {"model": "build", "status": "ok", "family": "Ours", "params": 7 * (3 * (64 + 256) + 2)}
    assert rows[2].items() >= expected.items()
    for function, message in (("broken", "ZeroDivisionError"), ("biuld", "did you mean 'build'")):
        with pytest.raises(InputError, match=f"nets.py: .*{message}"):
            harness.run(small_experiment(models=f"{tmp_path}/nets.py:{function}"), tmp_path / "out")


@pytest.mark.parametrize(
    ("model", "extra"), [("a.pt", "ultralytics"), ("hf:a/b", "transformers"), ("a.py:f", "torch")]
)
def test_without_its_framework_the_error_says_what_to_install(model, extra):
    if find_spec(extra):
        pytest.skip(f"needs {extra} to be absent")
    assert f"pip install 'harness[{extra}]'" in cli("inspect", model, status=2).stderr


def test_a_dry_run_loads_no_checkpoint(tmp_path):
    needs("torch")
    (tmp_path / "nets.py").write_text("open('loaded', 'w')")
    assert "planned" in cli("run", "nets.py:build", "--dry-run", cwd=tmp_path).stdout
    assert not (tmp_path / "loaded").exists()
