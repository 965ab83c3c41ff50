"""Merging convolutions that read the same tensor. ONNX Runtime on the unmerged graph is the reference."""

import numpy as np
import onnx
import pytest

from harness.graph.index import GraphIndex
from harness.measure.layers import layer_times
from harness.models.formats import load_model
from harness.models.model import ModelFiles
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


def branches(change=("", ""), filters=16):
    rng, shapes = np.random.default_rng(0), {"wa": (8, 3, 3, 3), "ba": 8, "va": (4, 8, 1, 1)}
    shapes |= {"wb": (filters, 3, 3, 3), "bb": filters, "vb": (5, filters, 1, 1)}
    constants = {name: rng.normal(0, 0.5, shape) for name, shape in shapes.items()}
    assert change[0] in BRANCHES
    model = parse(BRANCHES.replace(*change), f"float[1,3,{HEIGHT},{WIDTH}] input", "ya; yb", **constants)
    for index, node in enumerate(model.graph.node):
        node.name = f"{node.output[0]}/{node.op_type}{index}"
    return fp16_from_fp32(onnx.shape_inference.infer_shapes(model))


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


@pytest.mark.parametrize(("name", "fewer"), [("yolov8n", 3), ("yolov5n", 0)])
def test_real_models_give_the_same_heads(name, fewer, shared):
    model = load_model(ModelFiles(shared / f"models/modern/{name}.onnx"))
    source, merged = (
        Optimiser(model, Optimisations(True, siblings=wanted)).apply(fp16_from_fp32(model.graph)).graph
        for wanted in (False, True)
    )
    onnx.checker.check_model(merged, full_check=True)
    assert count(source, "Conv") - count(merged, "Conv") == fewer
    assert_same_outputs(merged, source, (1, *model.preprocess.shape))
