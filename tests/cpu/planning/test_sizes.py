"""Profiles over height and width, and images at their own shape, against one static engine for each size."""

import re

import numpy as np
import polars as pl
import pytest

import harness
from harness.backends.base import Platform
from harness.backends.engine_cache import stored_graph
from harness.experiment.loading import load_experiment
from harness.graph.index import GraphIndex
from harness.graph.shapes import fix_sides
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.planning.hardware import Hardware
from harness.planning.plan import Planner
from harness.report.breakdowns import profile_changes
from harness.results.store import DETECTIONS, trial_folder
from harness.results.trials import Results
from harness.tasks.preprocess import Size
from harness.tasks.sizes import OwnShape, SizeRange
from tests.any_size import (
    IDS,
    MODELS,
    QUERIES,
    RANGE,
    SHAPES,
    dynamic_yolov8,
    images_of_many_shapes,
    person_detector,
    pooled_queries,
)
from tests.exported_heads import detector
from tests.onnx_models import parse, save
from tests.support import SSD_FILES, every_layer_cfg, run_graph, scenes_for_calibration, small_experiment

NAME = "1/2/2 at 64x64/128x128/224x160"


def detections(folder, row):
    return pl.read_parquet(trial_folder(folder, row["trial"]) / DETECTIONS)


def assert_alike(ours, theirs):
    assert len(theirs) and ours.shape == theirs.shape
    np.testing.assert_allclose(ours.to_numpy(), theirs.to_numpy(), atol=2e-3)


@pytest.mark.parametrize("kind", MODELS)
def test_sizes_share_an_engine_and_detect_as_static_ones(kind, tmp_path):
    sweep = {"size": [64, "192x96"], "batch": 2, "profile": ["static", RANGE]}
    sweep["graph"] = ["optimised", "exported"] if kind == "yolov8" else "optimised"
    experiment = small_experiment(models=[MODELS[kind](tmp_path)], sweep=sweep, postprocess={"score": 0.1})
    rows = harness.run(experiment, out := tmp_path / "out", report=False)
    assert set(rows["status"]) == {"ok"}, rows["error"].to_list()
    static, ranged = (rows.filter(profile=name) for name in ("static", NAME))
    assert (static["engine"].n_unique(), ranged["engine"].n_unique()) == (len(static), len(static) // 2)
    assert ranged.select("size", "lifted").equals(static.select("size", "lifted"))
    assert ("decoding" in ranged["lifted"]) == (kind == "yolov8")
    for ours, theirs in zip(ranged.to_dicts(), static.to_dicts(), strict=True):
        assert_alike(detections(out, ours), detections(out, theirs))
    assert profile_changes(Results(out))["ap_lost"].to_list() == pytest.approx([0] * len(ranged), abs=1e-6)


def test_every_darknet_layer_suits_any_size(tmp_path):
    (cfg := tmp_path / "net.cfg").write_text(every_layer_cfg())
    free = load_model(ModelFiles(cfg, free_size=True)).graph
    images = np.random.default_rng(0).random((2, 3, 40, 56), np.float32)
    static = load_model(ModelFiles(cfg, size=Size(56, 40))).graph
    np.testing.assert_allclose(run_graph(free, images)[0], run_graph(static, images)[0], atol=1e-5)
    fix_sides(free, 56, 40)
    assert [*GraphIndex(free).multiply_adds.values()] == [*GraphIndex(static).multiply_adds.values()]


def test_no_part_of_a_shape_is_asked_for_in_the_way_that_tensorrt_8_ignores(tmp_path):
    files = ModelFiles(save(dynamic_yolov8(), tmp_path), size=Size(64, 64), layout="yolov8", free_size=True)
    shapes = [node for node in load_model(files).graph.graph.node if node.op_type == "Shape"]
    assert shapes and not any(node.attribute for node in shapes)


def test_pools_suit_odd_and_even_sides(tmp_path):
    layers = "[maxpool] size=2 stride=2 [conv] filters=7 activation=linear [yolo] anchors=9,7 classes=2"
    (cfg := tmp_path / "net.cfg").write_text("\n".join(f"[net] width=8 height=8 channels=3 {layers}".split()))
    images = np.random.default_rng(0).random((1, 3, 7, 10), np.float32)
    free, static = (
        load_model(ModelFiles(cfg, **x)).graph for x in ({"free_size": True}, {"size": Size(10, 7)})
    )
    np.testing.assert_array_equal(run_graph(free, images)[0], run_graph(static, images)[0])


def test_lower_precisions_share_an_engine(tmp_path):
    sweep = {"size": [96, 128], "precision": ["fp32", "fp16", "int8"], "profile": RANGE}
    (images := tmp_path / "calibration").mkdir()
    experiment = small_experiment(sweep=sweep, calibration={"images": scenes_for_calibration(images)})
    rows = harness.run(experiment, tmp_path / "out", report=False)
    assert rows["engine"].n_unique() == 3 and rows.filter(precision="int8")["int8_mac_share"].min() > 0.5
    for group in rows.partition_by("size"):
        assert group["ap"].to_list() == pytest.approx([group["ap"][0]] * 3, abs=0.05) and group["ap"][0] > 0.2


def test_what_a_range_cannot_take_is_skipped(tmp_path):
    fixed = {"name": "fixed", "path": save(detector("yolov8", 3)[0], tmp_path), "layout": "yolov8", **IDS}
    single, mixing = dynamic_yolov8(), pooled_queries()
    single.graph.input[0].type.tensor_type.shape.dim[0].dim_value = 1
    mixing.graph.node[1].CopyFrom(parse("r = Softmax<axis=0>(c)").graph.node[0])
    models = [
        {"name": "shapes-tiny", "size": 256},
        fixed,
        {"path": save(single, tmp_path, "single.onnx"), "layout": "yolov8", "size": 64, **IDS},
        {"path": save(mixing, tmp_path, "mixing.onnx"), "layout": QUERIES, "size": 64, **IDS},
        {"path": next(SSD_FILES.glob("*.tflite")), **IDS},
    ]
    experiment = small_experiment(models=models, sweep={"profile": {**RANGE, "min_size": 32}})
    assert harness.run(experiment, tmp_path / "out", report=False)["error"].to_list() == [
        "size 256x256 is outside the profile's range of 32x32 to 224x160",
        "it was exported for 96x64; export it with a dynamic size",
        "in a range of sizes it runs only at batch 1: it was exported for a batch of 1",
        "in a range of sizes it runs only at batch 1: a batch gives other results than its images one by one",
        "TFLite models run at one size at a time",
    ]


def test_a_dry_run_shows_what_a_range_will_skip():
    sweep = {"size": [64, 256], "profile": RANGE, "plugins": ["attached", "engine"]}
    previewed = Planner(load_experiment(small_experiment(sweep=sweep)), make=False).preview({})
    assert [reason and reason.split()[0] for _, reason in previewed] == [None, "plugins", "size", "size"]


@pytest.mark.parametrize(
    ("profile", "cause"),
    [
        ({"min_size": 64, "max_size": 128}, "needs opt_size"),
        ({"min": 1, **dict.fromkeys(("min_size", "opt_size", "max_size"), 64)}, "needs opt and max"),
        ({**RANGE, "opt_size": "128x192"}, "but they are 64x64, 128x192 and 224x160"),
        ({**RANGE, "max_size": 208}, "multiples of 32"),
    ],
)
def test_a_wrong_range_is_an_error(profile, cause, tmp_path):
    model = dynamic_yolov8()
    model.graph.node.extend(parse("up = Resize(f32, , twice)  joined = Add(up, f16)").graph.node)
    model.graph.initializer.extend(parse("y = Identity(x)", twice=[1.0, 1, 2, 2]).graph.initializer)
    with pytest.raises(harness.InputError, match=re.escape(cause)):
        Planner(load_experiment(small_experiment(models=[save(model, tmp_path)], sweep={"profile": profile})))


def test_on_tensorrt_the_plugins_are_attached_and_there_is_no_stem(tmp_path):
    platform = Platform("tensorrt", "cuda_events", "H100", {"tensorrt": "8.6.1", "compute_capability": "9.0"})
    sweep = {"backend": "tensorrt", "precision": "fp16", "size": 64, "profile": ["static", RANGE]}
    experiment = small_experiment(models=[MODELS["yolov8"](tmp_path)], sweep=sweep)
    static, ranged = (
        Planner(load_experiment(experiment)).plan(Hardware({"tensorrt": platform}, "cpp", [])).trials
    )
    assert (static.record.lifted, ranged.record.lifted) == ("stem and decoding", "decoding")
    assert static.record.plugins == ranged.record.plugins == "attached"
    assert ranged.pipeline.head == static.pipeline.head
    outputs = run_graph(stored_graph(ranged.engine.graph_sha256), np.zeros((1, 3, 64, 64), np.float32))
    assert tuple(x.shape[1:] for x in outputs) == ranged.pipeline.head.shapes


@pytest.mark.parametrize(
    ("rule", "image", "size"),
    [
        (OwnShape(Size(1333, 800), 1, False, False), (640, 480), (1066, 800)),
        (OwnShape(Size(1333, 800), 1, False, False), (427, 640), (800, 1199)),
        (OwnShape(Size(1333, 800), 1, False, False), (640, 200), (1333, 416)),
        (OwnShape(Size(640, 640), 32, True, True), (500, 333), (640, 448)),
        (
            OwnShape(Size(640, 640), 32, True, True, SizeRange(*[Size(320, 320)] * 2, Size(640, 384))),
            (500, 500),
            (384, 384),
        ),
        (
            OwnShape(Size(640, 640), 32, True, True, SizeRange(*[Size(320, 320)] * 2, Size(640, 384))),
            (900, 100),
            (640, 320),
        ),
    ],
)
def test_the_size_for_an_image(rule, image, size):
    assert rule.size_for(Size(*image)) == size


@pytest.mark.parametrize("kind", MODELS)
def test_each_image_is_detected_as_by_the_static_engine_of_its_shape(kind, tmp_path):
    entry, dataset = MODELS[kind](tmp_path), images_of_many_shapes(tmp_path)
    sizes = list(dict.fromkeys(f"{width // 2}x{height // 2}" for width, height in SHAPES))
    common = {"dataset": dataset, "postprocess": {"score": 0.1}}
    static = harness.run(
        small_experiment(models=[entry], sweep={"size": sizes}, **common), tmp_path / "a", report=False
    )
    parts = [
        detections(tmp_path / "a", static.row(sizes.index(f"{w // 2}x{h // 2}"), named=True)).filter(
            image_id=n
        )
        for n, (w, h) in enumerate(SHAPES)
    ]
    own = {**entry, "size": 128, "preprocess": {"own_shape": True}}
    common["postprocess"] = {"score": [0.1, 0.3]}
    rows = harness.run(
        small_experiment(models=[own], sweep={"batch": 2}, **common), tmp_path / "b", report=False
    )
    low, high = (detections(tmp_path / "b", row) for row in rows.to_dicts())
    assert_alike(low, pl.concat(parts))
    assert high.equals(low.filter(pl.col("score") > 0.3))
    assert rows.select("size", "profile").row(0) == ("128x64", "own shapes")
    assert "4 shapes between 64x64 and 128x128, and the times are for the median one" in rows["note"][0]


def test_own_shapes_need_a_dynamic_export(tmp_path):
    entry = {"path": save(detector("yolov8", 3)[0], tmp_path), "preprocess": {"own_shape": True}}
    with pytest.raises(harness.InputError, match=r"model\.onnx: it was exported for 96x64.*own_shape"):
        Planner(load_experiment(small_experiment(models=[entry])))


def test_a_real_dynamic_export_keeps_its_ap(shared, coco, tmp_path):
    sweep = {
        "size": [320, "416x256"],
        "profile": ["static", {"min_size": 256, "opt_size": 320, "max_size": 416}],
    }
    experiment = small_experiment(
        models=[person_detector(shared, tmp_path)], dataset={**coco, "limit": 20}, sweep=sweep
    )
    rows = harness.run(experiment, tmp_path / "out", report=False)
    assert set(rows["lifted"]) == {"decoding"} and rows["engine"].n_unique() == 3 and rows["ap"].min() > 0
    assert rows["ap"][1::2].to_list() == pytest.approx(rows["ap"][::2].to_list(), abs=1e-4)
