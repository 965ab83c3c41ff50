"""Past a limit comes a refusal that took little memory. Within the limits, deep and real models load."""

import os
import tracemalloc

import numpy as np
import onnx
import pytest
from flatbuffers import flexbuffers

from harness import InputError
from harness.experiment.deepstream import entry_from_config
from harness.experiment.model_entry import ModelEntry
from harness.models.formats import format_of, load_model
from harness.models.model import ModelFiles
from harness.passes.int8.calibration_table import read_table
from harness.support import limits
from harness.tasks.preprocess import Size
from tests.crafted import NET, SSD, cfg, const, export, graphdef, lite, node, saved
from tests.fuzzing import with_labels
from tests.onnx_models import parse
from tests.support import SHAPES_CFG

WIDE = "[conv] filters=4000 "
PLUS_C = node("sum", "Add", "x", "c")


def listing(count):
    return ",".join(["0"] * count)


def doubling_functions(depth):
    header = '<domain: "custom", opset_import: ["": 17, "custom": 1]>'
    bodies = ["b = Neg(a)", *(f"c = custom.f{i}(a) b = custom.f{i}(c)" for i in range(depth))]
    return [onnx.parser.parse_function(f"{header} f{i} (a) => (b) {{ {x} }}") for i, x in enumerate(bodies)]


def many_nodes(suffix, count):
    """Empty ones, which take two bytes each."""
    nodes = b"\x0a\x00" * count
    if suffix == ".pb":
        return "net.pb", nodes
    model = onnx.ModelProto.FromString(export("z = Neg(x)")[1])
    model.graph.MergeFromString(nodes)
    return "net.onnx", model.SerializeToString()


def declared_weights(*dims):
    model = onnx.ModelProto.FromString(export("z = Neg(x)")[1])
    model.graph.initializer.add(name="w", dims=dims, data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    return "net.onnx", model.SerializeToString()


def wide_table(columns):
    body = "m = ReduceMean(x)  r = Reshape(m, one)  y = Expand(r, wide)"
    return "net.onnx", parse(body, one=[1], wide=[1, 2, columns]).SerializeToString()


# A file, what its refusal says up to the value, and the limit.
PAST = {
    "cfg bytes": (lambda: cfg("#" * 2_000_000), "2,000,0.. bytes", limits.MAX_TEXT_BYTES),
    "cfg layers": (lambda: cfg("[max] " * 20_000), ":10005: it has 20,002 layers", limits.MAX_LAYERS),
    "cfg side": (lambda: cfg(net=NET.replace("32", "16385")), ":2: .*width is 16,385", limits.MAX_SIDE),
    "cfg weights": (lambda: cfg(WIDE * 40), ":69: .* 512,144,000 weights", limits.MAX_WEIGHTS),
    "cfg shared weights": (
        lambda: cfg(WIDE * 2 + f"{WIDE}share_index=1 " * 40),
        ":99: .* 512,144,000 weights",
        limits.MAX_WEIGHTS,
    ),
    "cfg tensor": (lambda: cfg("[upsample] " * 20), ":14: .* 3,221,225,472 elements", limits.MAX_ELEMENTS),
    "cfg channels": (
        lambda: cfg("[avg] " + "[route] layers=-1,-1 " * 30),
        ":42: .* 1,572,864 channels",
        limits.MAX_CHANNELS,
    ),
    "cfg route": (lambda: cfg(f"[max] [route] layers={listing(900_000)}"), ":7: .* 900,000", limits.MAX_FAN),
    "cfg nodes": (
        lambda: cfg("[max] " + f"[shortcut] from={listing(4000)} " * 60),
        ":104: .* 200,001 nodes",
        limits.MAX_NODES,
    ),
    "cfg pool": (lambda: cfg("[max] size=1000000"), ":6: .*size is 1,000,000", limits.MAX_WINDOW),
    "cfg upsample": (lambda: cfg("[upsample] stride=5000"), ":6: .*stride is 5,000", limits.MAX_WINDOW),
    "cfg classes": (lambda: cfg("[yolo] classes=100001"), ":6: .* 100,001 classes", limits.MAX_CLASSES),
    "cfg anchors": (lambda: cfg("[yolo] anchors=1 num=1001"), ":7: .* 1,001 anchors", limits.MAX_ANCHORS),
    "cfg mask": (lambda: cfg(f"[yolo] anchors=1,1 mask={listing(1001)}"), ":7: .* 1,001", limits.MAX_ANCHORS),
    "tflite operators": (lambda: lite(steps=200_000), "200,002 operators", limits.MAX_NODES),
    "tflite tensors": (lambda: lite(spare=200_000), "200,003 tensors", limits.MAX_NODES),
    "tflite inputs": (lambda: lite(fan=5000), "5,000 inputs", limits.MAX_FAN),
    "tflite links": (lambda: lite(steps=1000, fan=4000), "1,000,250 inputs", limits.MAX_LINKS),
    "tflite side": (lambda: lite(side=20_000), "20,000 pixels", limits.MAX_SIDE),
    "tflite detections": (
        lambda: lite(options=flexbuffers.Dumps({**SSD, "max_detections": 2**31})),
        "max_detections is 2,147,483,648",
        limits.MAX_DETECTIONS,
    ),
    "tflite labels": (
        lambda: ("net.tflite", with_labels(lite()[1], bytes(3_000_000))),
        "label file has 3,000,000",
        limits.MAX_TEXT_BYTES,
    ),
    "graphdef nodes": (lambda: many_nodes(".pb", 200_001), "200,001 nodes", limits.MAX_NODES),
    "graphdef side": (lambda: graphdef(side=2**40), "1,099,511,627,776 pixels", limits.MAX_SIDE),
    "graphdef weights": (
        lambda: graphdef(const("c", 1.0, [10**9]), PLUS_C),
        "1,000,000,000",
        limits.MAX_WEIGHTS,
    ),
    "graphdef filling": (
        lambda: graphdef(const("c", [1.0, 2], [4 * 10**8]), PLUS_C),
        "400,000,0.. values",
        None,
    ),
    "graphdef fill": (
        lambda: graphdef(const("s", [20_000] * 2), const("v", 1.0), node("c", "Fill", "s", "v"), PLUS_C),
        "400,000,0.. values",
        None,
    ),
    "graphdef rank": (lambda: graphdef(const("c", 1.0, [1] * 33), PLUS_C), "33 dimensions", limits.MAX_RANK),
    "graphdef tensor": (
        lambda: graphdef(const("s", [10**8, 4, 4, 3]), node("b", "BroadcastTo", "x", "s")),
        "'b' has an output of 4,800,000,000",
        limits.MAX_ELEMENTS,
    ),
    "graphdef resize": (
        lambda: graphdef(const("s", [2**31 - 1, 5]), node("r", "ResizeNearestNeighbor", "x", "s")),
        "2,147,483,647 pixels",
        limits.MAX_SIDE,
    ),
    "graphdef split": (
        lambda: graphdef(const("a", 1), node("s", "Split", "a", "x", num_split=10**9)),
        "1,000,000,000 outputs",
        limits.MAX_FAN,
    ),
    "graphdef pool": (
        lambda: graphdef(node("p", "MaxPool", "x", ksize=[1, 9999, 1, 1], strides=[1] * 4, padding=b"SAME")),
        "kernel_shape of 9,999",
        limits.MAX_WINDOW,
    ),
    "graphdef classes": (lambda: graphdef(num_classes=10**6), "1,000,000 classes", limits.MAX_CLASSES),
    "graphdef rows": (lambda: graphdef(max_classes_per_detection=10**6), "10,000,000", limits.MAX_DETECTIONS),
    "onnx nodes": (lambda: many_nodes(".onnx", 200_000), "200,004 nodes", limits.MAX_NODES),
    "onnx functions": (
        lambda: export("z = custom.f40(x)", functions=doubling_functions(40)),
        "262,144 nodes",
        limits.MAX_NODES,
    ),
    "onnx weights": (lambda: declared_weights(10**9), "1,000,000,030 weights", limits.MAX_WEIGHTS),
    "onnx side": (lambda: export("z = Neg(x)", "float[1,3,4,20000] x"), "20,000 pixels", limits.MAX_SIDE),
    "onnx usual side": (
        lambda: export("z = Neg(x)", "float[1,3,h,w] x", metadata={"imgsz": "[99999, 4]"}),
        "99,999 pixels",
        limits.MAX_SIDE,
    ),
    "onnx batch": (lambda: export("z = Neg(x)", "float[70000,3,4,4] x"), "70,000 images", limits.MAX_BATCH),
    "onnx tensor": (
        lambda: export("z = Tile(x, r)", r=[1, 1, 10**4, 10**4]),
        "4,800,000,000",
        limits.MAX_ELEMENTS,
    ),
    "onnx folding": (lambda: export("z = ConstantOfShape(s)", s=[10**9]), "1,000,000,0.. values", None),
    "onnx slow folding": (
        lambda: export("c = ConstantOfShape(s)  z = MatMul(c, c)", s=[2000, 2000]),
        "at 'z', .* 258,250,0.. values",
        None,
    ),
    "onnx classes": (lambda: wide_table(10**8), "99,999,995 classes", limits.MAX_CLASSES),
}


def outline(files):
    return format_of(files.path).outline(files)


@pytest.mark.parametrize("read", [load_model, outline])
@pytest.mark.parametrize("name", PAST)
def test_a_model_past_a_limit_is_refused(name, read, tmp_path):
    make, found, limit = PAST[name]
    path = saved(make(), tmp_path)
    limit = limit or limits.MAX_CONSTANTS + limits.CONSTANTS_PER_BYTE * path.stat().st_size
    tracemalloc.start()
    try:
        with pytest.raises(InputError, match=f"{path.name}.*{found}.*limit is no more than {limit:,} "):
            read(ModelFiles(path, layout="yolov5" if name == "onnx classes" else None))
        assert tracemalloc.get_traced_memory()[1] < 50_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("read", [load_model, outline])
def test_the_limits_hold_with_real_weights_and_a_given_size(read, tmp_path):
    weights = SHAPES_CFG.with_suffix(".weights")
    with pytest.raises(InputError, match=r"net\.cfg:69: .* 512,144,000 weights"):
        read(ModelFiles(saved(cfg(WIDE * 40), tmp_path), weights))
    with pytest.raises(InputError, match=r"shapes-tiny\.cfg: .* 32,768 pixels"):
        read(ModelFiles(SHAPES_CFG, weights, Size(32768, 32)))


@pytest.mark.parametrize(
    ("name", "limit", "read"),
    [
        *(
            (f"a{end}", limits.MAX_FILE_BYTES, lambda path: load_model(ModelFiles(path)))
            for end in (".onnx", ".tflite", ".pb")
        ),
        ("a.weights", limits.MAX_FILE_BYTES, lambda path: load_model(ModelFiles(SHAPES_CFG, path))),
        ("a.wts", limits.MAX_WTS_BYTES, lambda path: load_model(ModelFiles(SHAPES_CFG, path))),
        ("a.txt", limits.MAX_TEXT_BYTES, lambda path: entry_from_config(ModelEntry(path=path), path)),
        ("a.table", limits.MAX_TABLE_BYTES, read_table),
    ],
)
def test_a_file_that_is_too_large_or_endless_is_not_read(name, limit, read, tmp_path):
    (path := tmp_path / name).touch()
    os.truncate(path, limit + 1)
    with pytest.raises(InputError, match=f"{name}: too large .* {limit + 1:,} bytes.* {limit:,} bytes"):
        read(path)
    path.unlink()
    os.mkfifo(path)
    with pytest.raises(InputError, match=f"{name}: .*a pipe or a device"):
        read(path)


DEPTH = 2000
"""Twice Python's limit on recursion."""
DEEP = {
    "cfg": lambda n: cfg("[max] " * n),
    "tflite": lambda n: lite(steps=n, fan=2),
    "graphdef": lambda n: graphdef(*(node(f"n{i + 1}", "Tanh", f"n{i}" if i else "x") for i in range(n))),
    "onnx": lambda n: export(
        " ".join(["n0 = Neg(x)", *(f"n{i + 1} = Neg(n{i})" for i in range(n)), f"z = Neg(n{n})"])
    ),
}


@pytest.mark.parametrize("name", DEEP)
def test_a_deep_chain_loads(name, tmp_path):
    files = ModelFiles(saved(DEEP[name](DEPTH), tmp_path), layout="end2end")
    assert len(load_model(files).graph.graph.node) > DEPTH
    assert len(outline(files).layers) > DEPTH


def test_a_cfg_may_reach_the_limits(tmp_path):
    net = NET.replace("32", str(limits.MAX_SIDE))
    found = outline(ModelFiles(saved(cfg("[max] " * (limits.MAX_LAYERS - 2), net=net), tmp_path)))
    assert (len(found.layers), found.input[1]) == (limits.MAX_LAYERS, limits.MAX_SIDE)


def test_published_cfgs_are_within_the_limits_at_a_large_size(shared):
    names = [
        line.split()[0] for line in (shared / "cfgs/darknet-weight-counts.tsv").read_text().splitlines()[1:]
    ]
    outlines = [outline(ModelFiles(shared / "cfgs/darknet" / name, size=Size(3840, 3840))) for name in names]
    assert max(np.prod(layer.output) for item in outlines for layer in item.layers) > 900_000_000
