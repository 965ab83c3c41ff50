"""ONNX exports: layouts, preprocessing, inputs and files."""

import json

import cv2
import numpy as np
import onnx
import onnxruntime
import PIL.Image
import pytest

import harness
from harness import InputError
from harness.experiment.loading import load_experiment
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.passes.fp16 import fp16_from_fp32
from harness.passes.precisions import graph_at_precision
from harness.planning.inputs import import_checked
from harness.tasks.boxes.postprocess import Choices, detections_from_outputs, settle
from harness.tasks.preprocess import Size, image_boxes, tensor_from_image
from tests.onnx_models import (
    FORMS,
    HEIGHT,
    OBJECTS,
    WIDTH,
    constant_export,
    parse,
    planted,
    save,
    tiny_end2end,
)
from tests.support import cli, run_graph, small_experiment

IMAGES = np.random.default_rng(0).random((3, 3, HEIGHT, WIDTH), np.float32)
POOLED = "p = AveragePool<kernel_shape=[8,8], strides=[8,8]>({}) c = Conv(p, w) y = Reshape(c, rows)"
POOLED_CONSTANTS = {"w": np.random.default_rng(0).normal(0, 1, (6, 3, 1, 1)), "rows": [0, -1, 6]}


def load(source, folder, **settings):
    return load_model(ModelFiles(save(source, folder), **settings))


def detections(model):
    head, thresholds = settle(model.head, model.postprocess, Choices(iou=0.6), Choices())
    return detections_from_outputs([raw[2] for raw in run_graph(model.graph, IMAGES)], head, thresholds)


@pytest.mark.parametrize("form", FORMS)
def test_each_layout_finds_the_planted_objects(form, tmp_path):
    layout = form.split()[0]
    found = detections(load(constant_export(planted(form)), tmp_path, layout=layout))
    expected = OBJECTS if layout in ("end2end", "detr", "rtdetr") else OBJECTS[::2]
    boxes, scores, classes = zip(*expected, strict=True)
    np.testing.assert_allclose(found.boxes, boxes, atol=1e-4)
    np.testing.assert_allclose(found.scores, scores, atol=1e-6)
    assert found.classes.tolist() == list(classes)


def test_yolox_may_be_decoded_already(tmp_path):
    table = planted("yolov5")["output0"]
    source = constant_export({"t": np.log(table + 1e-20)})
    source.graph.node.append(onnx.helper.make_node("Exp", ["t"], ["y"]))
    source.graph.output[0].name = "y"
    found = detections(load(source, tmp_path, layout="yolox"))
    np.testing.assert_allclose(found.boxes, [box for box, _, _ in OBJECTS[::2]], atol=1e-3)


@pytest.mark.parametrize(
    ("form", "layout", "metadata", "message"),
    [
        ("yolov5", "yolox", {}, "378 boxes are not the cells"),
        ("yolov5", "deepstream", {}, "too many or too few columns"),
        ("yolov8", "detr", {}, "do not fit the layout detr"),
        ("yolov8", "yolov8", {"task": "obb"}, "the task 'obb'"),
        ("yolov8", "yolov8", {"names": "{0: 'a'}"}, "it names 1 classes"),
    ],
)
def test_a_wrong_layout_is_refused(form, layout, metadata, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load(constant_export(planted(form), metadata=metadata), tmp_path, layout=layout)


def test_outputs_need_not_depend_on_the_image(tmp_path):
    source = parse("y = Identity(t)", t=planted("end2end")["output0"][None])
    model = load(source, tmp_path, layout="end2end")
    assert detections(model).classes.tolist() == [2, 2, 0]
    assert run_graph(graph_at_precision(model.graph, "fp16"), IMAGES)[0].shape == (3, 100, 6)


def usual_input(image, layout):
    """Return what each project's own code feeds, and how it maps a box back: a gain and a corner."""
    if "detr" in layout:
        pixels = np.asarray(PIL.Image.fromarray(image).resize((WIDTH, HEIGHT), PIL.Image.BILINEAR)) / 255
        pixels = (pixels - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225) if layout == "detr" else pixels
        return pixels, np.divide((WIDTH, HEIGHT), image.shape[1::-1]), (0, 0)
    gain = min(HEIGHT / image.shape[0], WIDTH / image.shape[1])
    height, width = ((int if layout == "yolox" else round)(side * gain) for side in image.shape[:2])
    left, top = (
        (0, 0)
        if layout == "yolox"
        else (round((WIDTH - width) / 2 - 0.1), round((HEIGHT - height) / 2 - 0.1))
    )
    canvas = np.full((HEIGHT, WIDTH, 3), 114.0)
    canvas[top : top + height, left : left + width] = cv2.resize(image, (width, height))
    return canvas[..., ::-1] if layout == "yolox" else canvas / 255, (gain, gain), (left, top)


@pytest.mark.parametrize("shape", [(333, 281), (53, 200), (30, 41)])
@pytest.mark.parametrize("layout", [form for form in FORMS if " " not in form])
def test_usual_preprocessing_agrees_with_opencv_or_pillow(layout, shape, tmp_path):
    preprocess = load(constant_export(planted(layout)), tmp_path, layout=layout).preprocess
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    expected, gain, corner = usual_input(image, layout)
    levels = np.abs(tensor_from_image(image, preprocess).transpose(1, 2, 0) - expected) * preprocess.divisors
    assert levels.max() < 1.01 and levels.mean() < 0.2  # OpenCV works in fixed point.
    box = np.float32([[*(np.multiply(gain, (5, 6)) + corner), *(np.multiply(gain, (25, 20)) + corner)]])
    np.testing.assert_allclose(image_boxes(box, preprocess, *shape[::-1]), [[5, 6, 20, 14]], atol=1e-4)


def test_the_yaml_overrides_preprocessing(tmp_path):
    entry = {"path": save(constant_export(planted("yolov8")), tmp_path)}
    changes = {"scale": 0.5, "offsets": [1, 2, 3], "color": "BGR", "place": "top-left", "fill": 9}
    preprocess = import_checked(load_experiment({"models": {**entry, "preprocess": changes}}).models[0])[
        1
    ].preprocess
    tensor = tensor_from_image(np.full((10, 10, 3), (11, 22, 33), np.uint8), preprocess)
    assert (tensor[:, 0, 0].tolist(), tensor[:, 0, -1].tolist()) == ([16, 10, 4], [4, 3.5, 3])
    with pytest.raises(InputError, match=r"3 channel.*cannot be grey"):
        import_checked(load_experiment({"models": {**entry, "preprocess": {"color": "gray"}}}).models[0])


@pytest.mark.parametrize(
    "words",
    [
        {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225]},
        {"mean": [123.675, 116.28, 103.53], "std": [58.395, 57.12, 57.375]},
        {"mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "scale": 1 / 255},
    ],
)
def test_mean_and_std_mean_the_same_in_yaml_and_python(words, tmp_path):
    words = {**words, "resize": "stretch", "interpolation": "pillow", "color": "rgb", "place": "center"}
    entry = {"path": save(constant_export(planted("yolov8")), tmp_path), "preprocess": words}
    checked = import_checked(load_experiment({"models": entry}).models[0])[0]
    expected = (np.array([11, 22, 33]) / 255 - (0.485, 0.456, 0.406)) / (0.229, 0.224, 0.225)
    for preprocess in (checked.preprocess, harness.Preprocess(**words)):
        tensor = tensor_from_image(np.full((9, 5, 3), (11, 22, 33), np.uint8), preprocess)
        np.testing.assert_allclose(tensor[:, 0, -1], expected, rtol=1e-6)
    assert "stretched, whereas such models are evaluated on letterboxed ones; it has pillow's" in checked.note


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ({"mean": 0.5, "std": 58}, "both be for pixels of 0 to 1"),
        ({"mean": 0.5, "offsets": 1}, "cannot go with"),
    ],
)
def test_a_mean_that_could_mean_two_things_is_refused(words, message):
    with pytest.raises(InputError, match=f"models.0.preprocess: .*{message}"):
        load_experiment({"models": {"path": "a.onnx", "preprocess": words}})
    with pytest.raises(InputError, match=message):
        harness.Preprocess(**words)


def test_a_size_that_a_dynamic_export_cannot_take_gets_the_next_that_it_can(tmp_path):
    body = "m = MaxPool<kernel_shape=[32,32], strides=[32,32]>(x) u = Resize(m, , up) s = Add(u, x) "
    source = parse(body + POOLED.format("s"), "float[1,3,H,W] x", up=[1.0, 1, 32, 32], **POOLED_CONSTANTS)
    assert (
        "multiples of 32; use 320x320"
        in cli("inspect", save(source, tmp_path), "--size", 300, status=2).stderr
    )


def test_a_model_can_be_run_without_an_experiment(tmp_path):
    save(constant_export(planted("yolov8")), tmp_path)
    cli(
        "run",
        "model.onnx",
        "--no-report",
        "--set=timing.samples=2",
        "--set=sweep.backend=onnxruntime",
        cwd=tmp_path,
    )
    assert harness.load(tmp_path / "results/model").select("model", "status").rows() == [("model", "ok")]


def test_a_registered_layout_runs_a_sweep(tmp_path):
    tables = planted("rtdetr deployed")
    path = save(
        constant_export({"where": tables["boxes"], "what": planted("rtdetr scores")["output0"][:, 4:7]}),
        tmp_path,
    )
    harness.register_layout("mine", harness.Layout(boxes=("where", 0), scores=(1, 0)))
    experiment = small_experiment(models=[{"path": path, "layout": "mine"}], sweep={"batch": 2})
    assert harness.run(experiment, tmp_path / "out", report=False)["status"].to_list() == ["ok"]
    assert detections(import_checked(load_experiment(experiment).models[0])[1]).classes.tolist() == [2, 0]
    with pytest.raises(InputError, match="did you mean 'mine'"):
        harness.run(small_experiment(models=[{"path": path, "layout": "mime"}]), tmp_path / "out")
    with pytest.raises(InputError, match="box_format"):
        harness.Layout((0, 0), (0, 4), box_format="xywh")


def test_detect_maps_boxes_to_the_image(tmp_path):
    PIL.Image.new("RGB", (2 * WIDTH, 100)).save(tmp_path / "a.png")  # It lies 7 pixels from the top.
    path = save(constant_export(planted("deepstream")), tmp_path)
    found = json.loads(
        cli("detect", path, tmp_path / "a.png", "--layout", "deepstream", "--format", "json").stdout
    )
    assert [(item["class"], item["bbox"]) for item in found] == [(2, [20, 26, 80, 48]), (0, [120, 2, 60, 44])]


def test_a_label_beyond_the_known_classes_fails_the_trial(tmp_path):
    path = save(constant_export(planted("end2end")), tmp_path)
    experiment = small_experiment(models=[{"path": path, "layout": "end2end", "category_ids": [1, 2]}])
    assert (
        "found class 2, but only 2 classes"
        in harness.run(experiment, tmp_path / "out", report=False)["error"][0]
    )


def test_decoding_stays_in_fp32(tmp_path):
    model = load(tiny_end2end(), tmp_path, layout="end2end")
    (half,), (full,) = (run_graph(graph_at_precision(model.graph, item), IMAGES) for item in ("fp16", "fp32"))
    np.testing.assert_allclose(half[:, 0], full[:, 0], atol=0.01)  # FP16 has steps of 4 at these coordinates.
    original = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(full[2:], original.run(None, {"x": IMAGES[2:]})[0], atol=1e-3)


def test_products_that_only_decode_are_batched_and_stay_in_fp32(tmp_path):
    """D-FINE's with a vector, and DeepStream-Yolo's with a matrix. Deformable DETR's export has doubles."""
    body = POOLED.format("x").replace("y =", "t =") + " g = Gather<axis=2>(t, picks) d = Cast<to=11>(g)"
    body += " f = Cast<to=1>(d) v = MatMul(f, bins) m = MatMul(v, turn) s = Gather<axis=2>(t, two)"
    rng, picks = np.random.default_rng(0), np.arange(12).reshape(4, 3) % 6
    constants = {"picks": picks, "bins": rng.random(3), "turn": rng.random((4, 4)), "two": [4, 5]}
    model = load(
        parse(body + " y = Concat<axis=2>(m, s)", **constants, **POOLED_CONSTANTS), tmp_path, layout="end2end"
    )
    original = onnxruntime.InferenceSession(tmp_path / "model.onnx").run(None, {"x": IMAGES[2:]})[0]
    np.testing.assert_allclose(run_graph(model.graph, IMAGES)[0][2:], original, atol=1e-5)
    assert not {"MatMul", "Cast"} & {node.op_type for node in model.graph.graph.node}


def test_fp16_exports_and_external_data_load(tmp_path):
    source = parse(POOLED.format("x"), **POOLED_CONSTANTS)
    (expected,) = run_graph(load(source, tmp_path, layout="end2end").graph, IMAGES)
    halves = {**POOLED_CONSTANTS, "w": POOLED_CONSTANTS["w"].astype(np.float16)}
    half = parse(POOLED.format("x"), f"float16[1,3,{HEIGHT},{WIDTH}] x", "float16[] y", **halves)
    for variant in (half, fp16_from_fp32(source)):
        np.testing.assert_allclose(
            run_graph(load(variant, tmp_path, layout="end2end").graph, IMAGES)[0], expected, atol=2e-3
        )
    path = save(source, tmp_path, save_as_external_data=True, location="model.data", size_threshold=0)
    np.testing.assert_array_equal(
        run_graph(load_model(ModelFiles(path, layout="end2end")).graph, IMAGES)[0], expected
    )
    (tmp_path / "model.data").write_bytes(b"short")
    with pytest.raises(InputError, match=r"model.onnx: .*(external data|cut short)"):
        load_model(ModelFiles(path))
    (tmp_path / "model.data").unlink()
    with pytest.raises(InputError, match=r"model.onnx: its external data.*model.data"):
        load_model(ModelFiles(path))


def test_other_inputs(tmp_path):
    (expected,) = run_graph(
        load(parse(POOLED.format("x"), **POOLED_CONSTANTS), tmp_path, layout="end2end").graph, IMAGES
    )
    body = "f = Cast<to=1>(x) t = Transpose<perm=[0,3,1,2]>(f) " + POOLED.format("t").replace("y =", "r =")
    body += " s = Cast<to=1>(orig_target_sizes) u = Tile(s, three) m = Mul(r, u) k = Cast<to=1>(pixel_mask) "
    body += "n = ReduceMean<axes=[1,2]>(k) y = Mul(m, n)"
    inputs = "uint8[N,H,W,3] x, int64[N,2] orig_target_sizes, int64[N,H,W] pixel_mask"
    model = load(
        parse(body, inputs, three=[1, 3], **POOLED_CONSTANTS),
        tmp_path,
        layout="end2end",
        size=Size(WIDTH, HEIGHT),
    )
    assert model.preprocess.divisors == (1, 1, 1)
    np.testing.assert_allclose(run_graph(model.graph, IMAGES)[0], expected * ((WIDTH, HEIGHT) * 3), 1e-5)
    with pytest.raises(InputError, match="'state' is not an image"):
        load(parse("y = Add(x, state)", "float[1,3,8,8] x, float[1] state"), tmp_path)
    with pytest.raises(InputError, match="exported for 96x64, so it cannot run at 64x64"):
        load(parse(POOLED.format("x"), **POOLED_CONSTANTS), tmp_path, size=Size(64, 64))


@pytest.mark.parametrize(
    ("batch", "step", "fixed"),
    [
        (1, "Trilu(x)", (1, "its Trilu 't' has no rule")),
        (2, "Relu(x)", (2, "exported for a batch of 2")),
        ("N", "Trilu(x)", None),
        ("N", "Hardmax<axis=0>(x)", (1, "declared dynamic, a batch gives other results")),
    ],
)
def test_a_batch_that_cannot_be_shown_is_refused_before_any_build(batch, step, fixed, tmp_path, empty_cache):
    source = parse(
        f"t = {step} " + POOLED.format("t"), f"float[{batch},3,{HEIGHT},{WIDTH}] x", **POOLED_CONSTANTS
    )
    models = [{"path": save(source, tmp_path), "layout": "end2end", "category_ids": list(range(9))}]
    if fixed:
        with pytest.raises(
            InputError, match=f"model.onnx: it runs only at batch {fixed[0]}, not 3: .*{fixed[1]}"
        ):
            harness.run(small_experiment(models=models, sweep={"batch": [fixed[0], 3]}), tmp_path / "out")
        assert not (empty_cache / "engines").exists()
    experiment = small_experiment(models=models, sweep={"batch": fixed[0] if fixed else 3})
    assert harness.run(experiment, tmp_path / "out", report=False)["status"].to_list() == ["ok"]


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Zeta(x)", r"unknown operator Zeta \(node 'y'\)"),
        ("y = custom.TRTBatchedNMS(x)", "unknown operator custom.TRTBatchedNMS .*without NMS"),
        ("y = Relu(absent)", "'absent' is used before"),
        ("y = Reshape(x, shape)", "the Reshape 'y' is not valid"),
        ("y = Relu(x)", "fit none of the layouts"),
    ],
)
def test_bad_graph(body, message, tmp_path):
    with pytest.raises(InputError, match=f"model.onnx: .*{message}"):
        load(parse(body, shape=[1, 7, 6]), tmp_path)
