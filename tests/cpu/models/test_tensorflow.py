"""Frozen GraphDefs against TensorFlow's recorded results, and .tflite files against LiteRT."""

import numpy as np
import onnx
import pytest

from harness import InputError
from harness.data.images import image_file, read_image
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.models.tensorflow.graphdef_format import _graph_class
from harness.models.tensorflow.lite import _Reader
from harness.models.tensorflow.lite_metadata import read_normalisation
from harness.passes.precisions import graph_at_precision
from harness.tasks.boxes.postprocess import Choices, detections_from_outputs, settle
from harness.tasks.preprocess import Size, tensor_from_image
from tests.support import SSD_FILES, run_graph

GRAPHS, LITE = (sorted(SSD_FILES.glob(pattern)) for pattern in ("*.pb", "*.tflite"))
NOTHING = Choices()
pytestmark = pytest.mark.filterwarnings("ignore:.*experimental_preserve_all_tensors")


def recorded(path):
    return np.load(next(item for item in SSD_FILES.glob("*.npz") if path.name.startswith(item.stem)))


def run(model, pixels):
    onnx.checker.check_model(model.graph, full_check=True)
    return run_graph(model.graph, np.stack([tensor_from_image(image, model.preprocess) for image in pixels]))


def litert(path, image):
    """Return the operator's two computed inputs as real values, and its outputs."""
    module = pytest.importorskip("ai_edge_litert.interpreter", reason="needs LiteRT")
    interpreter = module.Interpreter(str(path), num_threads=1, experimental_preserve_all_tensors=True)
    interpreter.allocate_tensors()
    (source,), tensors = interpreter.get_input_details(), interpreter.get_tensor_details()
    values = {np.uint8: image, np.int8: image.astype(int) - 128, np.float32: image / 127.5 - 1}[
        source["dtype"]
    ]
    interpreter.set_tensor(source["index"], values[None].astype(source["dtype"]))
    interpreter.invoke()
    (op,) = (item for item in interpreter._get_ops_details() if "PostProcess" in item["op_name"])

    def real(index):
        scale, zero = next(item for item in tensors if item["index"] == index)["quantization"]
        return (interpreter.get_tensor(index)[0].astype(np.float32) - zero) * (scale or 1)

    return list(map(real, op["inputs"][:2])), [interpreter.get_tensor(index)[0] for index in op["outputs"]]


@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: path.stem)
def test_a_graphdef_agrees_with_tensorflow(path):
    model, expected = load_model(ModelFiles(path)), recorded(path)
    tolerance = (
        0.15 if path.stem == "mobilenet_v1" else 2e-5
    )  # There TensorFlow rounds activations to 8 bits.
    for ours, name in zip(run(model, expected["pixels"]), ("boxes", "scores"), strict=True):
        np.testing.assert_allclose(ours, expected[name], atol=tolerance)
    assert model.head.anchors == expected["anchors"].tobytes()
    half = run_graph(
        graph_at_precision(model.graph, "fp16"),
        expected["pixels"].transpose(0, 3, 1, 2) / np.float32(127.5) - 1,
    )
    np.testing.assert_allclose(half[1], expected["scores"], atol=max(tolerance, 0.01))


@pytest.mark.parametrize("path", LITE, ids=lambda path: path.stem)
def test_a_tflite_network_agrees_with_litert(path):
    pixels = recorded(path)["pixels"]
    for image, *ours in zip(pixels, *run(load_model(ModelFiles(path)), pixels), strict=True):
        for values, expected in zip(ours, litert(path, image)[0], strict=True):
            error = np.linalg.norm(values - expected) / np.linalg.norm(expected)
            assert error < (0.06 if "int8" in path.stem else 1e-5)  # LiteRT rounds every activation.


@pytest.mark.parametrize("path", [path for path in LITE if "float" in path.stem], ids=lambda path: path.stem)
def test_detections_agree_with_litert(path):
    """The GraphDef has the same attributes, so it is held to the same result."""
    image, graph = recorded(path)["pixels"][0], path.with_name(path.stem.rpartition("_")[0] + ".pb")
    boxes, classes, scores, count = litert(path, image)[1]
    model = load_model(ModelFiles(path))
    assert load_model(ModelFiles(graph)).head.op == model.head.op
    head, thresholds = settle(model.head, model.postprocess, NOTHING, NOTHING)
    found = detections_from_outputs([raw[0] for raw in run(model, [image])], head, thresholds)
    rows = np.argsort(-scores[: int(count) * head.op.max_classes_per_detection], kind="stable")
    assert len(rows) >= 10
    np.testing.assert_array_equal(found.classes, classes[rows])
    np.testing.assert_allclose(found.scores, scores[rows], atol=1e-5)
    np.testing.assert_allclose(found.boxes, boxes[rows][:, [1, 0, 3, 2]] * (50, 38, 50, 38), atol=1e-3)


@pytest.mark.parametrize("path", GRAPHS, ids=lambda path: path.stem)
def test_folding_repeats_no_convolution(path):
    """A convolution that ran twice would give the right boxes and the wrong time."""
    source = [node.op for node in _graph_class().FromString(path.read_bytes()).node]
    ours = [node.op_type for node in load_model(ModelFiles(path)).graph.graph.node]
    assert ours.count("Conv") == source.count("Conv2D") + source.count("DepthwiseConv2dNative")


def test_stored_limits_give_way_to_those_that_are_set():
    model = load_model(ModelFiles(SSD_FILES / "mobiledet.pb"))

    def operator(general=NOTHING, own=NOTHING):
        op = settle(model.head, model.postprocess, general, own)[0].op
        return op.nms_score_threshold, op.max_detections, op.use_regular_nms, op.detections_per_class

    assert operator() == (0.3, 10, False, 100)
    assert operator(Choices(max_detections=50, multi_label=True)) == (0.3, 50, True, 100)
    own = Choices(score=0.1, use_regular_nms=True, detections_per_class=7)
    assert operator(Choices(score=0.2, class_agnostic=True), own) == (0.1, 10, True, 7)
    with pytest.raises(InputError, match="use_regular_nms"):
        operator(Choices(multi_label=True, class_agnostic=True))
    with pytest.raises(InputError, match="anchors are for 50x38, so it cannot run at 64x64"):
        load_model(ModelFiles(SSD_FILES / "mobiledet.pb", size=Size(64, 64)))


def first(graph, op):
    return next(node for node in graph.node if node.op.startswith(op))


def drop(node, key):
    node.attr.remove(next(entry for entry in node.attr if entry.key == key))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda g: setattr(first(g, "Relu6"), "op", "Zeta"), r"unknown operator Zeta \(node 'Relu6'\)"),
        (lambda g: setattr(first(g, "Const"), "op", "VariableV2"), "not frozen"),
        (lambda g: g.node.remove(first(g, "TFLite")), "should have one TFLite_Detection_PostProcess"),
        (lambda g: drop(first(g, "TFLite"), "y_scale"), "lacks y_scale"),
        (lambda g: drop(first(g, "FusedBatchNorm"), "is_training"), "training mode"),
        (lambda g: first(g, "Relu6").input.append("absent"), "'Relu6' reads 'absent', which does not exist"),
        (lambda g: first(g, "Relu6").input.append("Relu6"), "depends on itself"),
    ],
)
def test_bad_graphdef(change, message, tmp_path):
    graph = _graph_class().FromString((SSD_FILES / "mobiledet.pb").read_bytes())
    change(graph)
    (tmp_path / "bad.pb").write_bytes(graph.SerializeToString())
    with pytest.raises(InputError, match=f"bad.pb: .*{message}"):
        load_model(ModelFiles(tmp_path / "bad.pb"))


def test_an_unknown_tflite_operator_is_named(tmp_path):
    data = (SSD_FILES / "mobiledet_int8.tflite").read_bytes()
    (tmp_path / "bad.tflite").write_bytes(data.replace(b"TFLite_Detection", b"Novel__Detection"))
    with pytest.raises(InputError, match=r"bad\.tflite: unknown operator Novel__Detection"):
        load_model(ModelFiles(tmp_path / "bad.tflite"))


def test_the_real_ssd_follows_litert(shared):
    path = shared / "models/coco_ssd_mobilenet_v1_1.0_quant_2018_06_29.tflite"
    model, image = load_model(ModelFiles(path)), read_image(image_file(min(shared.glob("coco/val2017/*"))))
    image = np.ascontiguousarray(image[:300, :300])
    assert np.abs(run(model, [image])[1][0] - litert(path, image)[0][1])[:, 1:].max() < 0.1
    assert model.names == tuple((shared / "models/labelmap.txt").read_text().splitlines())
    assert np.ravel(read_normalisation(_Reader(path.read_bytes())._metadata())).tolist() == [127.5] * 2
