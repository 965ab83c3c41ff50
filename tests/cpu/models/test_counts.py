"""Learned parameters and GFLOPs, against the frameworks' own counts and hand arithmetic."""

import numpy as np
import onnx.parser
import pytest
from onnx import numpy_helper

import harness
from harness.graph.parameters import learned_parameters
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from tests.support import SHAPES_CFG, small_experiment

PUBLISHED = {
    "yolov5n": (1_867_405, 4.5),
    "yolo11n-pose": (2_866_468, 7.5),
    "yolo11n-pose-nms": (2_866_468, 0),
}


@pytest.mark.parametrize("name", PUBLISHED)
def test_real_exports(name, shared):
    model, (params, gflops) = load_model(ModelFiles(shared / f"models/modern/{name}.onnx")), PUBLISHED[name]
    assert model.params == params
    assert not gflops or model.flops / 1e9 == pytest.approx(gflops, rel=0.03)


def test_deimv2_rounds_to_its_papers_figures(shared):
    model = load_model(ModelFiles(shared / "models/modern/deimv2_atto.onnx"))
    assert (round(model.params / 1e6, 1), round(model.flops / 1e9, 1)) == (0.5, 0.8)


def test_constants_are_left_out():
    graph = onnx.parser.parse_graph("""g (float[1,3,8,8] x) => (float[1,64,4] y) {
        c = Conv(x, kernel, bias)  n = BatchNormalization(c, scale, shift, mean, variance)
        r = Reshape(n, shape)  p = Add(r, sines)  q = Add(p, pos_embed)
        w = DequantizeLinear(integers, step)  t = Transpose(w)  m = MatMul(q, t)
        same = Identity(last)  a = Add(m, last)  again = MatMul(a, t)  b = Add(again, same)
        folded = MatMul(sines, t)  y = Mul(b, strides)
    }""")
    learned = {"kernel": (6, 3, 1, 1), "bias": (6,), "scale": (6,), "shift": (6,), "pos_embed": (64, 6)}
    learned |= {"integers": (4, 6), "last": (4,)}
    others = {
        "mean": (6,),
        "variance": (6,),
        "shape": (3,),
        "sines": (64, 6),
        "step": (4,),
        "strides": (64, 1),
    }
    graph.initializer.extend(numpy_helper.from_array(np.ones(x), k) for k, x in (learned | others).items())
    assert learned_parameters(graph) == 18 + 3 * 6 + 384 + 24 + 2 * 4


def test_rows_have_them_at_each_size_of_a_range(tmp_path):
    sweep = {"size": [64, 128], "profile": ["static", {"min_size": 64, "opt_size": 96, "max_size": 128}]}
    rows = harness.run(small_experiment(sweep=sweep), tmp_path, report=False)
    small, large = (rows.filter(size=size)["gflops"].unique().item() for size in ("64x64", "128x128"))
    assert large == pytest.approx(4 * small)
    stored = (
        SHAPES_CFG.with_suffix(".weights").stat().st_size / 4
    )  # That includes the batch norms' statistics.
    assert 0.98 * stored < rows["params"].unique().item() < stored
