"""Moving a network's decoding and stem into plugins. ONNX Runtime on the uncut graph is the reference."""

import re
from dataclasses import replace

import numpy as np
import onnx
import pytest

import harness
from harness.backends.base import Platform
from harness.backends.engine_cache import engine_source
from harness.experiment.loading import load_experiment
from harness.graph.index import GraphIndex
from harness.graph.sessions import Session
from harness.models import zoo
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.passes.fp16 import fp16_from_fp32, kept_in_fp32
from harness.passes.optimise import Optimisations, Optimiser
from harness.passes.stem import find_stem, without_stem
from harness.planning.hardware import Hardware
from harness.planning.plan import Planner
from harness.report.methods import methods
from harness.results.trials import Results
from harness.tasks.boxes.head import Thresholds
from harness.tasks.boxes.postprocess import detections_from_outputs
from harness.tasks.boxes.rounding import series_exp
from harness.tasks.stem import stem_output
from tests.exported_heads import ANCHORS, FAMILIES, detector
from tests.onnx_models import parse, save
from tests.support import BRIEF, run_graph, scenes_for_calibration, small_experiment

IMAGE = np.random.default_rng(0).random((1, 3, 64, 96), np.float32)


def imported(folder, *arguments, **options):
    export, layout = detector(*arguments, **options)
    return load_model(ModelFiles(save(export, folder), layout=layout))


def optimised(model, graph=None, **wanted):
    return Optimiser(model, Optimisations(True, **wanted)).apply(graph or model.graph)


def detections(graph, head, thresholds):
    return detections_from_outputs(
        [x[0].astype(np.float32) for x in run_graph(graph, IMAGE)], head, thresholds
    )


@pytest.mark.parametrize("classes", [1, 4, 64])
@pytest.mark.parametrize("family", FAMILIES)
def test_a_lifted_decoding_gives_the_exports_detections(family, classes, tmp_path):
    model = imported(tmp_path, family, classes)
    result = optimised(model)
    onnx.checker.check_model(result.graph, full_check=True)
    assert {node.op_type for node in result.graph.graph.node[7:]} == {"Conv", "Identity"}
    for thresholds in (Thresholds(max_detections=30), Thresholds(0.02, 0.3, 20, False, True)):
        expected = detections(model.graph, model.head, thresholds)
        found = detections(result.graph, result.head, thresholds)
        assert len(expected.scores)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_allclose(ours, theirs, rtol=1e-5, atol=1e-4)


def test_bins_with_rounded_values_are_the_files_own(tmp_path):
    model = imported(tmp_path, "yolov8", steps=np.arange(16.0).reshape(1, 16, 1, 1) ** 1.01)
    result, thresholds = optimised(model), Thresholds(max_detections=30)
    ours, theirs = (detections(x.graph, x.head, thresholds) for x in (result, model))
    np.testing.assert_allclose(ours.boxes, theirs.boxes, rtol=1e-5, atol=1e-4)


def test_the_anchors_are_the_files_own(tmp_path):
    planes = optimised(imported(tmp_path, "yolov5")).head.planes
    assert [list(plane.anchor) for plane in planes] == ANCHORS.reshape(-1, 2).tolist()


@pytest.mark.parametrize(
    ("family", "change", "constants"),
    [
        ("yolov5", ("Pow(root16, two)", "Exp(root16)"), {}),
        ("yolov5", ("", ""), {"stride16": 16.1}),
        ("yolov8", ("Sigmoid(logits)", "Softmax<axis=1>(logits)"), {}),
        ("yolov8", ("low = Sub(points, lt)", "free = Sub(points, lt)  low = Relu(free)"), {}),
        ("yolov8", ("p = Sigmoid(logits)", "cooler = Mul(logits, heat)  p = Sigmoid(cooler)"), {}),
        ("yolo26", ("p = Sigmoid(logits)", "q = Sigmoid(logits)  p = ThresholdedRelu<alpha=0.01>(q)"), {}),
        ("yolov10", ("real = Cast<to=1>(kind)", "id = Gather(ids, kind)  real = Cast<to=1>(id)"), {}),
        ("deepstream", ("best = ReduceMax", "best = ReduceMean"), {}),
        ("yolox", ("Sigmoid(h16_2)", "HardSigmoid(h16_2)"), {}),
    ],
)
def test_any_other_decoding_is_left_alone(family, change, constants, tmp_path):
    extra = {"heat": np.array([1, 1, 1, 1.01, 1])[:, None], "ids": [0, 1, 2, 3, 5]}
    model = imported(tmp_path, family, change=change, **constants, **extra)
    result = optimised(model)
    assert result.head is None and result.graph == model.graph


@pytest.mark.parametrize("packed", [False, True])
def test_fp16_heads_are_packed_only_where_that_is_wanted(packed, tmp_path):
    model = imported(tmp_path, "yolov8")
    result = optimised(model, fp16_from_fp32(model.graph), packed_heads=packed)
    onnx.checker.check_model(result.graph, full_check=True)
    assert result.head.packed == packed and not kept_in_fp32(result.graph)
    for ours, theirs in zip(*(run_graph(x.graph, IMAGE) for x in (result, optimised(model))), strict=True):
        assert ours.dtype == (np.float16 if packed else np.float32)
        np.testing.assert_allclose(ours, theirs, atol=0.02)


def test_a_head_that_could_overflow_is_not_packed(tmp_path):
    model = imported(tmp_path, "yolov8")
    result = optimised(model, fp16_from_fp32(model.graph, {"h16_1"}), packed_heads=True)
    assert {x.dtype for x in run_graph(result.graph, IMAGE)} == {np.dtype(np.float32)}
    assert not result.head.packed


def test_the_series_is_within_three_units_of_the_exponential():
    x = np.linspace(-87, 88, 1_000_001, dtype=np.float32)
    np.testing.assert_array_max_ulp(series_exp(x), np.exp(x.astype(np.float64)).astype(np.float32), 3)


def stem_graph(conv, rest, kernel=(16, 3, 3, 3)):
    rng = np.random.default_rng(0)
    weights = {
        "w": rng.normal(0, 0.3, kernel),
        "b": rng.normal(0, 1, 16),
        "v": rng.normal(0, 1, (8, 16, 1, 1)),
    }
    model = parse(
        f"c = Conv<{conv}>(input, w, b)  {rest}  y = Conv(a, v)", "float[1,3,64,96] input", **weights
    )
    for node in model.graph.node:
        node.name = f"{node.output[0]}/{node.op_type}0"
    return model


POOL = "a = MaxPool<kernel_shape=[2,2], strides=[2,2], pads=[0,0,{0},{0}]>(r)"


@pytest.mark.parametrize(
    ("conv", "rest", "activation", "pool"),
    [
        ("strides=[2,2], pads=[1,1,1,1]", "s = Sigmoid(c)  a = Mul(s, c)", "swish", 1),
        ("strides=[2,2], pads=[0,0,1,1]", "a = HardSwish(c)", "hard_swish", 1),
        ("pads=[2,0,0,1]", "p = Softplus(c)  t = Tanh(p)  a = Mul(c, t)", "mish", 1),
        ("pads=[1,1,1,1]", "r = LeakyRelu<alpha=0.1>(c) " + POOL.format(1), "leaky", 2),
        ("pads=[0,1,1,0]", "r = Relu(c) " + POOL.format(0), "relu", 2),
        ("pads=[0,1,1,0]", "r = Relu(c) " + POOL.format(1), "relu", 1),
        ("group=1", "r = Relu(c)  a = MaxPool<kernel_shape=[3,3], strides=[2,2]>(r)", "relu", 1),
        ("group=1", "s = Sigmoid(c)  a = Mul(s, s)", "none", 1),
        ("group=1", "r = Relu(c)  a = Add(r, c)", "none", 1),
    ],
)
def test_the_stem_and_the_rest_give_what_the_graph_gives(conv, rest, activation, pool):
    graph = stem_graph(conv, rest)
    half = fp16_from_fp32(graph)
    stem = find_stem(GraphIndex(half))
    assert (stem.activation, stem.pool) == (activation, pool)
    after = without_stem(half, stem)
    (found,) = Session(after.SerializeToString()).run(
        {stem.output: np.float16([stem_output(IMAGE[0], stem)])}
    )
    np.testing.assert_allclose(found, run_graph(graph, IMAGE)[0], atol=0.03)


@pytest.mark.parametrize(
    ("conv", "kernel"),
    [
        ("dilations=[2,2]", (16, 3, 3, 3)),
        ("strides=[4,4]", (16, 3, 4, 4)),
        ("strides=[1,2]", (16, 3, 3, 3)),
        ('auto_pad="SAME_LOWER"', (16, 3, 3, 3)),
        ("group=1", (16, 3, 1, 3)),
        ("group=1", (16, 3, 9, 9)),
    ],
)
def test_any_other_first_layer_is_left_alone(conv, kernel):
    assert find_stem(GraphIndex(fp16_from_fp32(stem_graph(conv, "a = Relu(c)", kernel)))) is None


def test_a_first_layer_in_fp32_is_left_alone():
    graph = stem_graph("group=1", "a = Relu(c)")
    assert find_stem(GraphIndex(graph)) is None
    assert find_stem(GraphIndex(fp16_from_fp32(graph, {"c"}))) is None


def planned_for(version, capability, **changes):
    details = {"tensorrt": version, "compute_capability": capability}
    hardware = Hardware({"tensorrt": Platform("tensorrt", "cuda_events", "a GPU", details)}, None, [])
    changes["sweep"] = {"backend": "tensorrt", "precision": "fp16", **changes.get("sweep", {})}
    return Planner(load_experiment(small_experiment(**changes))).plan(hardware).trials


@pytest.mark.parametrize(
    ("version", "capability", "sweep", "lifted"),
    [
        ("8.6.1", "9.0", {}, "stem"),
        ("8.6.1", "9.0", {"precision": "fp32"}, None),
        ("8.6.1", "9.0", {"graph": "exported", "stem": "fused"}, None),
        ("8.6.1", "9.0", {"stem": "exported"}, None),
        ("10.3.0", "8.7", {}, None),
        ("10.3.0", "8.7", {"stem": "fused", "graph": "Optimized"}, "stem"),
        ("10.3.0", "7.0", {"stem": "fused"}, None),
    ],
)
def test_the_stem_is_fused_where_it_was_measured_or_asked_for(version, capability, sweep, lifted):
    (trial,) = planned_for(version, capability, sweep=sweep)
    assert trial.record.lifted == lifted and bool(trial.engine.stem) == bool(lifted)


@pytest.mark.parametrize(
    ("version", "sweep", "merged"),
    [("8.6.1", {}, 3), ("8.6.1", {"graph": "exported"}, 0), ("10.3.0", {}, 0)],
)
def test_siblings_are_merged_for_the_tensorrt_that_needs_it(version, sweep, merged, shared):
    models = [{"path": shared / "models/modern/yolov8n.onnx", "category_ids": list(range(1, 81))}]
    (trial,) = planned_for(version, "9.0", sweep=sweep, models=models)
    nodes = onnx.load_model_from_string(engine_source(trial.files, trial.engine)).graph.node
    assert sum(node.op_type == "Conv" and " & " in node.name for node in nodes) == merged


def test_darknet_heads_are_packed_in_fp16_and_keep_their_own_anchors(tmp_path):
    files = zoo.MODELS["shapes-tiny"].files()
    (other := tmp_path / "other.cfg").write_text(
        re.sub(r"anchors *= *\d+", "anchors=99", files.path.read_text())
    )
    models = ["shapes-tiny", {"path": other, "weights": files.weights}]
    ours, exported, changed, _ = planned_for(
        "8.6.1", "9.0", models=models, sweep={"graph": ["optimised", "exported"]}
    )
    assert ours.pipeline.head == replace(exported.pipeline.head, packed=True)
    assert changed.engine == ours.engine and changed.pipeline.head.grids != ours.pipeline.head.grids
    graphs = [onnx.load_model_from_string(engine_source(x.files, x.engine)) for x in (ours, exported)]
    image = np.random.default_rng(0).random((1, *ours.pipeline.preprocess.shape), np.float32)
    for half, full in zip(*(run_graph(graph, image) for graph in graphs), strict=True):
        assert half.dtype == np.float16
        np.testing.assert_allclose(half, full, rtol=1e-3)


def test_an_int8_stem_writes_what_the_next_layer_reads(tmp_path):
    settings = {
        "calibration": {"images": scenes_for_calibration(tmp_path), "budget": 1},
        "sweep": {"precision": "int8"},
    }
    (trial,) = planned_for("8.6.1", "9.0", **settings)
    stem, graph = trial.engine.stem, onnx.load_model_from_string(engine_source(trial.files, trial.engine))
    image = np.random.default_rng(0).random((1, *stem.input_shape), np.float32)
    graph.graph.output.add(name=stem.output)
    theirs = run_graph(graph, image)[-1][0]
    assert theirs.dtype == np.int8 and theirs.max() > 20
    np.testing.assert_allclose(stem_output(image[0], stem), theirs, atol=0.7)
    assert [layer.int8 for layer in trial.quantisation.layers[:2]] == [False, True]

    (inside,) = planned_for(
        "8.6.1", "9.0", **settings | {"sweep": {"precision": "int8", "plugins": "engine"}}
    )
    assert inside.engine.stem.int8_scale == 0

    (pinned,) = planned_for("8.6.1", "9.0", **settings, models=[{"name": "shapes-tiny", "int8_layers": 0}])
    assert pinned.engine.stem is None and pinned.quantisation.layers[0].int8


def test_rows_and_methods_say_which_graph_ran(tmp_path):
    models = [{"path": save(detector("yolov8", 3)[0], tmp_path), "layout": "yolov8"}, "shapes-tiny"]
    experiment = small_experiment(
        models=models, sweep={"backend": "onnxruntime", "graph": ["optimised", "exported"]}
    )
    rows = harness.run(experiment, tmp_path / "out", report=False)
    assert rows.select("status", "graph", "lifted").rows() == [
        ("ok", "optimised", "decoding"),
        ("ok", "exported", None),
        ("ok", "optimised", None),
        ("ok", "exported", None),
    ]
    assert rows["engine"].n_unique() == 3
    assert (
        "an optimised graph (its decoding moved into harness's plugins) or the graph as exported for model; "
        "the graph as exported for shapes-tiny." in methods(Results(tmp_path / "out"))
    )


@pytest.mark.parametrize("name", ["yolov5n", "yolov8n", "yolo26n", "yolox-nano"])
def test_real_models_keep_their_ap(name, shared, coco, tmp_path):
    model = name if name == "yolox-nano" else shared / f"models/modern/{name}.onnx"
    sweep = {"backend": "onnxruntime", "graph": ["optimised", "exported"]}
    experiment = {"models": model, "dataset": {**coco, "limit": 20}, "sweep": sweep, "timing": BRIEF}
    rows = harness.run(experiment, tmp_path, report=False)
    assert rows["lifted"].to_list() == ["decoding", None]
    assert rows["ap"][0] == pytest.approx(rows["ap"][1], abs=1e-5) and rows["ap"][0] > 0.25
