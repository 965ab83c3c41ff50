"""Rewrites for TensorRT's fusions. ONNX Runtime on the graph as it was is the reference."""

import numpy as np
import onnx
import pytest

from harness.graph.index import GraphIndex
from harness.measure.layers import layer_times
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.passes.concatenations import simplify_concatenations
from harness.passes.fp16 import fp16_from_fp32
from harness.passes.int8.shares import Shares, shares_in_engine
from harness.passes.optimise import Optimisations, Optimiser
from harness.passes.siblings import merge_siblings
from tests.onnx_models import HEIGHT, WIDTH, parse
from tests.support import run_graph

BRANCHES = """
    a = Conv<pads=[1,1,1,1]>(input, wa, ba)  sa = Sigmoid(a)  ma = Mul(a, sa)  ya = Conv(ma, va)
    b = Conv<pads=[1,1,1,1]>(input, wb, bb)  sb = Sigmoid(b)  mb = Mul(sb, b)  yb = Conv(mb, vb)
"""
BLOCK = """
    x = Conv(input, w)  a, b = Split<axis=1>(x)
    f = Conv(b, u)  first = Add(b, f)  g = Conv(first, u)  second = Add(g, first)
    all = Concat<axis=1>(a, b, first, second)  ya = Conv(all, v)  yb = Conv(input, w)
"""


def in_fp16(body, change, shapes):
    rng = np.random.default_rng(0)
    constants = {name: rng.normal(0, 0.5, shape) for name, shape in shapes.items()}
    assert change[0] in body
    model = parse(body.replace(*change), f"float[1,3,{HEIGHT},{WIDTH}] input", "ya; yb", **constants)
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.output[0]}/{node.op_type}{index}"
    return fp16_from_fp32(onnx.shape_inference.infer_shapes(model))


def branches(change=("", ""), filters=16):
    shapes = {"wa": (8, 3, 3, 3), "ba": 8, "va": (4, 8, 1, 1)}
    return in_fp16(
        BRANCHES, change, shapes | {"wb": (filters, 3, 3, 3), "bb": filters, "vb": (5, filters, 1, 1)}
    )


def block(change=("", ""), **shapes):
    return in_fp16(BLOCK, change, {"w": (8, 3, 1, 1), "u": (4, 4, 1, 1), "v": (6, 16, 1, 1), **shapes})


def count(model, operator):
    return sum(node.op_type == operator for node in model.graph.node)


def assert_same_outputs(merged, source, shape):
    image = np.random.default_rng(1).random(shape, np.float32)
    for ours, theirs in zip(run_graph(merged, image), run_graph(source, image), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=0.02, rtol=0.005)


def test_merged_branches_give_the_same_and_keep_their_names_and_work():
    merged = merge_siblings(source := branches())
    assert [count(merged, name) for name in ("Conv", "Sigmoid", "Split")] == [3, 1, 1]
    assert_same_outputs(merged, source, (1, 3, HEIGHT, WIDTH))

    names = [node.name for node in merged.graph.node]
    fused = "{} + PWN(PWN({}), {})".format(*names[1:4])
    assert layer_times({fused: [1]}, names)[0].layers == ["a", "b", "sa", "sb", "ma", "mb"]
    layers = [{"Name": name, "Weights": {"Type": "Half"}} for name in (fused, "ya/Conv3", "yb/Conv7")]
    assert shares_in_engine(GraphIndex(merged), layers) == Shares(0, 1)


@pytest.mark.parametrize(
    "options",
    [
        {"filters": 12},
        {"change": ("pads=[1,1,1,1]>(input, wb", "pads=[0,0,2,2]>(input, wb")},
        {"change": ("wb, bb", "wb")},
        {"change": ("Mul(sb, b)", "Mul(sb, sb)")},
        {"change": ("yb = Conv(mb, vb)", "twice = Add(mb, mb)  yb = Conv(twice, vb)")},
    ],
)
def test_unlike_branches_are_left_alone(options):
    assert merge_siblings(source := branches(**options)) is source


@pytest.mark.parametrize(
    ("change", "shapes", "parts", "sums"),
    [
        (("", ""), {}, "x f g", 1),
        (("ya = Conv(all, v)", "ya = Conv<pads=[1,1,1,1]>(all, v)"), {"v": (6, 16, 3, 3)}, "x f g", 1),
        (("(a, b, first, second)", "(b, a, first, second)"), {}, "b a f g", 1),
        (("(a, b, first, second)", "(second, first, b, a)"), {}, "second f b a", 2),
        (("(a, b, first, second)", "(a, b, b, second)"), {}, "x b second", 2),
        (("Add(g, first)", "Add(first, first)"), {}, "x f first", 1),
        (("Add(g, first)", "Add(c, first)"), {"c": (1, 4, HEIGHT, WIDTH)}, "x f second", 2),
        (("g = Conv(first, u)", "h = Conv(first, u)  g = GlobalMaxPool(h)"), {}, "x f second", 2),
    ],
)
def test_a_concatenation_takes_whole_tensors_and_no_sums(change, shapes, parts, sums):
    changed = simplify_concatenations(source := block(change, **shapes))
    (concat,) = (node for node in changed.graph.node if node.op_type == "Concat")
    assert [name.removesuffix("/fp16") for name in concat.input] == parts.split()
    assert count(changed, "Add") == sums
    assert_same_outputs(changed, source, (1, 3, HEIGHT, WIDTH))


@pytest.mark.parametrize(
    ("change", "shapes"),
    [
        (("ya = Conv(all, v)", "ya = Conv<group=2>(all, v)"), {"v": (6, 8, 1, 1)}),
        (("ya = Conv(all, v)", "r = Relu(all)  ya = Conv(r, v)"), {}),
        (("yb = Conv(input, w)", "yb = Conv(all, v)"), {}),
        (("Concat<axis=1>", "Concat<axis=2>"), {"v": (6, 4, 1, 1)}),
    ],
)
def test_a_concatenation_that_no_one_convolution_mixes_is_left_alone(change, shapes):
    assert simplify_concatenations(source := block(change, **shapes)) is source


def test_a_concatenation_that_is_an_output_is_left_alone():
    source = parse("y = Concat<axis=1>(x, x)")
    assert simplify_concatenations(source) is source


@pytest.mark.parametrize(("name", "fewer"), [("yolov8n", (3, 4)), ("yolo26n", (0, 2)), ("yolov5n", (0, 0))])
def test_real_models_give_the_same_heads(name, fewer, shared):
    model = load_model(ModelFiles(shared / f"models/modern/{name}.onnx"))
    source, changed = (
        Optimiser(model, Optimisations(True, rewrites=wanted)).apply(fp16_from_fp32(model.graph)).graph
        for wanted in (False, True)
    )
    onnx.checker.check_model(changed, full_check=True)
    assert tuple(count(source, x) - count(changed, x) for x in ("Conv", "Add")) == fewer
    assert_same_outputs(changed, source, (1, *model.preprocess.shape))
