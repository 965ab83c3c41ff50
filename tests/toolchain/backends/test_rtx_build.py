"""TensorRT-RTX builds real engines with no GPU, by the strongly typed path that TensorRT 10 and 11 take."""

from dataclasses import replace

import pytest

from harness import HarnessError
from harness.backends.base import BuildOptions, EngineSpec, Platform, Profile
from harness.backends.engine_cache import engine_source
from harness.backends.table import load_runtime
from harness.data.calibration import find_calibration_images
from harness.experiment.loading import load_experiment
from harness.models import zoo
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.passes.fp16 import fp16_from_fp32
from harness.passes.int8.from_file import with_own_scales
from harness.passes.int8.quantise import Int8Options, quantise
from harness.passes.optimise import Optimisations, Optimiser
from harness.passes.precisions import graph_at_precision
from harness.planning.hardware import Hardware
from harness.planning.plan import Planner
from harness.tasks.boxes.head import Thresholds
from tests.any_size import MODELS, RANGE, person_detector
from tests.exported_heads import detector
from tests.onnx_models import save, tiny_end2end
from tests.quantised_exports import small_yolo, trained_with_qdq
from tests.support import MODERN_AP, SSD_FILES, every_layer_cfg, scenes_for_calibration, small_experiment

pytest.importorskip("tensorrt_rtx", reason="needs TensorRT-RTX")
PLATFORM = Platform("tensorrt-rtx", "cuda_events", "none", {"compute_capability": "8.9"}, True)


def build(graph, precision, profile, runtime=None):
    spec = EngineSpec(
        PLATFORM, "", precision, profile, BuildOptions(workspace_mib=1024, optimization_level=1)
    )
    return (runtime or load_runtime("tensorrt-rtx")).build(graph, spec)


def engine_size(files, precision, profile):
    return len(build(graph_at_precision(load_model(files).graph, precision), precision, profile))


@pytest.mark.parametrize("precision", ["fp32", "tf32", "fp16"])
@pytest.mark.parametrize("profile", [Profile(2, 2, 2), Profile(1, 8, 32)])
def test_the_embedded_model_builds(precision, profile):
    assert engine_size(zoo.MODELS["shapes-tiny"].files(), precision, profile) > 200_000


@pytest.mark.parametrize(
    "name",
    [
        "models/yolo-fastest-1.1",
        "cfgs/darknet/yolov4-tiny",
        "cfgs/darknet/yolov4-csp-s-mish",
        "cfgs/darknet/yolov7-tiny",
        "cfgs/darknet/yolov2",
        "cfgs/darknet/Gaussian_yolov3_BDD",
        "cfgs/darknet/yolov4",
        "cfgs/darknet/enet-coco",
        "cfgs/darknet/csresnext50-panet-spp",
        "cfgs/darknet/yolov4-sam-mish-csp-reorg-bfm",
        "cfgs/yolor/yolor_p6",
    ],
)
def test_each_family_builds(name, shared):
    assert engine_size(ModelFiles(shared / f"{name}.cfg"), "fp16", Profile(1, 2, 4)) > 600_000


@pytest.mark.parametrize("name", MODERN_AP)
def test_todays_exports_build(name, shared):
    assert (
        engine_size(ModelFiles(shared / f"models/modern/{name}.onnx"), "fp16", Profile(1, 2, 2)) > 1_000_000
    )


@pytest.mark.parametrize("name", ["yolox-nano", "ssd-mobilenet-v1"])
def test_the_zoos_other_formats_build(name, coco):
    assert engine_size(zoo.MODELS[name].files(), "fp16", Profile(1, 2, 4)) > 1_500_000


@pytest.mark.parametrize(
    "path",
    [*sorted(SSD_FILES.glob("*.pb")), SSD_FILES / "efficientdet_int8.tflite"],
    ids=lambda path: path.name,
)
def test_each_ssd_family_builds(path):
    assert engine_size(ModelFiles(path), "fp16", Profile(1, 2, 4)) > 5000


@pytest.mark.parametrize("graph", ["optimised", "exported"])
@pytest.mark.parametrize("kind", [*MODELS, "real"])
def test_a_range_of_sizes_builds(kind, graph, tmp_path, request):
    real = kind == "real" and person_detector(request.getfixturevalue("shared"), tmp_path)
    entry = {"path": real, "category_ids": [1]} if real else MODELS[kind](tmp_path)
    sweep = {"backend": "tensorrt-rtx", "precision": "fp16", "graph": graph, "size": 64, "profile": RANGE}
    platform = replace(PLATFORM, details={**PLATFORM.details, "tensorrt-rtx": "1.7"})
    planner = Planner(load_experiment(small_experiment(models=[entry], sweep=sweep)))
    (trial,) = planner.plan(Hardware({"tensorrt-rtx": platform}, None, [])).trials
    source = engine_source(trial.files, trial.engine)
    assert trial.engine.sizes and len(load_runtime("tensorrt-rtx").build(source, trial.engine)) > 5000


def test_an_export_that_was_made_batchable_builds(tmp_path):
    assert (
        engine_size(ModelFiles(save(tiny_end2end(), tmp_path), layout="end2end"), "fp16", Profile(1, 2, 4))
        > 5000
    )


@pytest.mark.parametrize("form", ["onnxruntime", "trained", "fp16 scales"])
def test_a_quantised_export_builds(form, tmp_path):
    if form == "onnxruntime":
        files = ModelFiles(
            small_yolo(tmp_path, op_types_to_quantize=["Conv"]), layout="yolov8", keep_qdq=True
        )
    else:
        export = trained_with_qdq(21, half=form == "fp16 scales")
        files = ModelFiles(save(export, tmp_path), layout="end2end", keep_qdq=True)
    graph, _ = with_own_scales(load_model(files).graph, set(), half_scales=True)
    assert len(build(graph.SerializeToString(), "int8", Profile(1, 2, 4))) > 5000


def test_every_darknet_layer_builds(tmp_path):
    (tmp_path / "every.cfg").write_text(every_layer_cfg())
    assert engine_size(ModelFiles(tmp_path / "every.cfg", dialect="darknet"), "fp16", Profile(1, 2, 4)) > 5000


def int8_graph(files, folder, *fp16_layers, split=False):
    options = Int8Options(
        "minmax", 100, 0, True, fp16_layers, search=False, split_activations=split, half_scales=True
    )
    sample = find_calibration_images(scenes_for_calibration(folder), 2)
    return quantise(load_model(files), Thresholds(), sample, options, lambda *_: None)[0].SerializeToString()


@pytest.mark.parametrize(
    ("name", "spared"),
    [
        ("yolov3-tiny", "0"),
        ("yolo-fastest-1.1", "*7_conv*"),
        ("yolox-nano", "Conv_4?"),
        ("ssd-mobilenet-v1", "?_DEPTH*"),
    ],
)
def test_int8_graphs_build(name, spared, coco, tmp_path):
    assert (
        len(build(int8_graph(zoo.MODELS[name].files(), tmp_path, spared), "int8", Profile(1, 2, 4))) > 400_000
    )


@pytest.mark.parametrize("name", MODERN_AP)
def test_todays_exports_build_in_int8(name, shared, tmp_path):
    graph = int8_graph(ModelFiles(shared / f"models/modern/{name}.onnx"), tmp_path)
    assert len(build(graph, "int8", Profile(1, 2, 2))) > 500_000


def test_int8_builds_with_every_layer_and_shrinks_the_weights(tmp_path):
    (tmp_path / "every.cfg").write_text(every_layer_cfg())
    assert build(
        int8_graph(ModelFiles(tmp_path / "every.cfg", dialect="darknet"), tmp_path), "int8", Profile(1, 2, 4)
    )
    (tmp_path / "wide.cfg").write_text(
        "[net]\nwidth=8\nheight=8\nchannels=3\n"
        + "[conv]\nfilters=512\nsize=3\npad=1\nactivation=leaky\n" * 3
        + "[conv]\nfilters=6\nactivation=linear\n[yolo]\nanchors=1,1\nclasses=1\n"
    )
    files, profile = ModelFiles(tmp_path / "wide.cfg"), Profile(1, 1, 1)
    int8 = len(build(int8_graph(files, tmp_path), "int8", profile))
    assert int8 / engine_size(files, "fp16", profile) == pytest.approx(0.5, abs=0.1)


def test_int8_builds_with_split_activations(tmp_path):
    files = zoo.MODELS["shapes-tiny"].files()
    split, fused = (int8_graph(files, tmp_path, split=choice) for choice in (True, False))
    assert split.count(b"QuantizeLinear") > fused.count(b"QuantizeLinear")
    assert build(split, "int8", Profile(1, 2, 4))


def test_fp16_halves_the_weights(shared):
    files = ModelFiles(shared / "models/yolov3-tiny.cfg", shared / "models/yolov3-tiny.weights")
    half, full = (engine_size(files, precision, Profile(1, 1, 1)) for precision in ("fp16", "fp32"))
    assert half / full == pytest.approx(0.5, abs=0.05)


def test_one_builder_makes_the_engines_that_new_ones_do():
    runtime, model = load_runtime("tensorrt-rtx"), load_model(zoo.MODELS["shapes-tiny"].files())
    for precision, profile in (
        ("fp32", Profile(2, 2, 2)),
        ("fp16", Profile(1, 8, 32)),
        ("fp32", Profile(1, 1, 1)),
    ):
        graph = graph_at_precision(model.graph, precision)
        kept = build(graph, precision, profile, runtime)
        assert len(kept) == pytest.approx(len(build(graph, precision, profile)), rel=0.01)


def test_a_parser_error_is_reported():
    with pytest.raises(HarnessError, match="could not parse the graph"):
        build(b"junk", "fp32", Profile(1, 1, 1))


def test_engines_can_be_captured_in_a_cuda_graph():
    from harness.backends.tensorrt.library import Library

    library = Library("tensorrt_rtx")
    config = library.create_config(library.builder, "fp16", (8, 9))
    assert config.get_flag(library.trt.BuilderFlag.REQUIRE_USER_ALLOCATION)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_a_graph_between_packed_tensors_builds(precision, tmp_path):
    export, layout = detector("yolov8")
    model = load_model(ModelFiles(save(export, tmp_path), layout=layout))
    optimiser = Optimiser(model, Optimisations(decoding=True, packed_heads=True, stem=True))
    if precision == "int8":
        sample = find_calibration_images(scenes_for_calibration(tmp_path), 4)
        options = Int8Options("minmax", 100, 1, False, search=False, in_plugins=tuple(optimiser.moving))
        graph, _ = quantise(model, Thresholds(), sample, options, lambda *_: None)
    else:
        graph = fp16_from_fp32(model.graph)
    result, runtime = optimiser.apply(graph), load_runtime("tensorrt-rtx")
    assert result.stem.output_type.startswith("int8" if precision == "int8" else "float16")
    spec = EngineSpec(PLATFORM, "", precision, Profile(1, 2, 4), BuildOptions(), stem=result.stem)
    assert len(runtime.build(result.graph.SerializeToString(), spec)) > 10_000
