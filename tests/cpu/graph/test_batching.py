"""A batch through the rewritten graph against its images, one by one, through the original."""

import numpy as np
import onnx
import onnxruntime
import pytest

from harness.graph.batching import NotBatchable, batched_model
from harness.graph.opset import lowered
from harness.models.onnx.reader import Export
from harness.passes.precisions import graph_at_precision
from harness.tasks.preprocess import Size
from tests.onnx_models import parse
from tests.support import run_graph

RNG = np.random.default_rng(0)
FLAT = {"flat": [1, -1]}
ROWS = "r = Reshape(x, rows) "
"""6 x 12, so the first axis is no longer the batch."""

# Each computes `z` from `x`, which is 1 x 3 x 4 x 6.
CASES = {
    "broadcast": (
        "m = ReduceMean<keepdims=0>(x) a = Sub(x, m) z = Mul(a, c)",
        {"c": RNG.random((2, 1, 1, 6))},
    ),
    "lower rank": ("s = Squeeze(x) z = Add(x, s)", {}),
    "shape arithmetic": (
        "s = Shape(x) n = Gather(s, i) t = Concat<axis=0>(n, rest) r = Reshape(x, t) z = Softmax<axis=1>(r)",
        {"i": [0], "rest": [8, 9]},
    ),
    "softmax over rows": (ROWS + "z = Softmax<axis=0>(r)", {}),
    "mean over the batch axis": ("m = ReduceMean<axes=[0,2]>(x) z = Sub(x, m)", {}),
    "sum": (ROWS + "z = ReduceSum<keepdims=0>(r, a)", {"a": [-2]}),
    "concat rows": (ROWS + "z = Concat<axis=0>(r, c, r)", {"c": RNG.random((1, 12))}),
    "concat constant": ("z = Concat<axis=1>(x, c)", {"c": RNG.random((1, 2, 4, 6))}),
    "split": (ROWS + "a, b = Split<axis=0>(r, s) z = MatMul(a, w)", {"s": [2, 4], "w": RNG.random((12, 5))}),
    "slice": (
        ROWS + "z = Slice(r, a, b, axes, steps)",
        {"a": [4, 1], "b": [0, 9], "axes": [0, -1], "steps": [-2, 3]},
    ),
    "sequence first": (
        "r = Reshape(x, s) t = Transpose<perm=[1,0,2]>(r) h = Reshape(t, heads) "
        "q = Transpose<perm=[1,0,2]>(h) k = Transpose<perm=[1,2,0]>(h) a = MatMul(q, k) z = MatMul(a, q)",
        {"s": [1, 9, 8], "heads": [9, 2, 4]},
    ),
    "gram matrix": (ROWS + "t = Transpose(r) g = MatMul(r, t) z = MatMul(w, g)", {"w": RNG.random((2, 6))}),
    "gemm": (ROWS + "z = Gemm<transB=1>(r, w, b)", {"w": RNG.random((5, 12)), "b": RNG.random(5)}),
    "first image": ("z = Gather(x, i)", {"i": np.int64(0)}),
    "computed rows": (ROWS + "i = ArgMax<axis=0, keepdims=0>(r) z = Gather(r, i)", {}),
    "look-up": ("i = ArgMax<axis=1>(x) z = Gather(c, i)", {"c": RNG.random((3, 2))}),
    "top k": (
        ROWS + "v, i = TopK<axis=0>(r, k) g = GatherElements(c, i) z = Add(v, g)",
        {"k": [2], "c": RNG.random((6, 12))},
    ),
    "fewer rows": (ROWS + "z = GatherElements<axis=1>(r, i)", {"i": [[3, 1], [0, 11]]}),
    "gather nd": ("z = GatherND(x, i)", {"i": [[0, 2, 1], [0, 0, 3]]}),
    "in place": (
        ROWS + "g = Gather(r, j) u = Exp(g) z = ScatterND(r, i, u)",
        {"j": [0, 5], "i": [[3], [1]]},
    ),
    "tile": (ROWS + "t = Tile(r, a) z = Tile(t, b)", {"a": [2, 1], "b": [1, 2]}),
    "expand": (ROWS + "z = Expand(r, s)", {"s": [2, 1, 12]}),
    "pad": ('z = Pad<mode="reflect">(x, p)', {"p": [0, 0, 1, 2, 0, 0, 0, 1]}),
    "resize": ('z = Resize<mode="nearest">(x, , , s)', {"s": [1, 3, 8, 12]}),
    "resize oddly": ('z = Resize<mode="linear">(x, , , s)', {"s": [1, 3, 7, 10]}),
    "cumulative sum": (ROWS + "z = CumSum(r, a)", {"a": np.int64(0)}),
    "layer norm": (ROWS + "z = LayerNormalization<axis=0>(r, c)", {"c": RNG.random((6, 12))}),
    "einsum": (ROWS + 'z = Einsum<equation="ab,cb,cd->ad">(r, r, c)', {"c": RNG.random((6, 2))}),
    "grid sample": (
        "f = Reshape(x, a) g = Reshape(x, b) z = GridSample(f, g)",
        {"a": [2, 2, 3, 6], "b": [2, 3, 6, 2]},
    ),
    "where": ("m = Greater(x, c) z = Where(m, x, c)", {"c": np.float32(0.2)}),
    "constant branch": (
        "z = If(c) <then_branch = a () => (float[] t) { t = Neg(x) }, "
        "else_branch = b () => (float[] e) { e = Exp(x) }>",
        {"c": np.array(False)},
    ),
}
BY_OPSET = {
    9: (
        'u = Upsample<mode="linear">(x, s) z = Slice<starts=[1], ends=[3], axes=[1]>(u)',
        {"s": [1.0, 1, 2, 2]},
    ),
    10: ('z = Resize<mode="nearest">(x, s)', {"s": [1.0, 1, 1.5, 2.5]}),
    11: ("u = Unsqueeze<axes=[0]>(x) s = Softmax<axis=2>(u) z, o = Split<axis=2, split=[1,2]>(s)", {}),
    18: ("a, b = Split<axis=1, num_outputs=2>(x) m = ReduceMax(a, i) z = Mish(m)", {"i": [0, -1]}),
    20: ('g = Gelu(x) r = Reshape(x, s) z = GridSample<mode="linear">(g, r)', {"s": [1, 6, 6, 2]}),
}


def rewritten(body, constants, opset=17):
    source = parse(
        f"{body} y = Reshape(z, flat)", "float[1,3,4,6] x", opset=opset, rows=[6, 12], **FLAT, **constants
    )
    graph, outputs = Export(source.SerializeToString(), None).trace(1, Size(6, 4))
    return source, batched_model(*lowered(graph, list(outputs.values())))


def check(source, model):
    onnx.checker.check_model(model, full_check=True)
    onnx.checker.check_model(graph_at_precision(model, "fp16"), full_check=True)
    images = np.random.default_rng(1).normal(0, 0.6, (3, 3, 4, 6)).astype(np.float32)
    original = onnxruntime.InferenceSession(source.SerializeToString())
    expected = np.concatenate([original.run(None, {"x": image[None]})[0] for image in images])
    for batch in (1, 3):
        np.testing.assert_allclose(run_graph(model, images[:batch])[0], expected[:batch], 1e-5, 1e-5)


@pytest.mark.parametrize("name", CASES)
def test_a_batch_gives_what_its_images_give(name):
    check(*rewritten(*CASES[name]))


@pytest.mark.parametrize("opset", BY_OPSET)
def test_other_opsets_become_17(opset):
    source, model = rewritten(*BY_OPSET[opset], opset)
    assert model.opset_import[0].version == 17
    check(source, model)


def test_a_node_that_needs_its_opset_keeps_it():
    source, model = rewritten(
        'p = Pad<mode="wrap">(x, a) z = ReduceMin(p, b)', {"a": [0, 0, 1, 1] * 2, "b": [1]}, 19
    )
    assert model.opset_import[0].version == 19
    check(source, model)


@pytest.mark.parametrize("seed", range(60))
def test_random_chains(seed):
    """Any axis may be the one that a step works along, so the batch ends up everywhere."""
    rng, array, lines, constants = np.random.default_rng(seed), np.zeros((1, 3, 4, 6)), ["t0 = Relu(x)"], {}
    for step in range(8):
        axis, a, c = int(rng.integers(array.ndim)), f"t{step}", f"c{step}"
        order, shape = (
            rng.permutation(array.ndim),
            rng.permutation([*array.shape, 1])[: None if array.ndim < 5 else 0],
        )
        line, constants[c], array = [
            (f"Transpose<perm={order.tolist()}>({a})", [0], array.transpose(order)),
            (f"Reshape({a}, {c})", *((shape, array.reshape(shape)) if len(shape) else ([-1], array.ravel()))),
            (f"Softmax<axis={axis}>({a})", [0], array),
            (f"Concat<axis={axis}>({a}, {c})", rng.random(array.shape), np.concatenate([array] * 2, axis)),
            (f"Add({a}, {c})", rng.random(array.shape[axis:]), array),
            (f"ReduceMax<axes=[{axis}]>({a})", [0], array.max(axis, keepdims=True)),
            (f"Gather<axis={axis}>({a}, {c})", [-1, 0], array.take([-1, 0], axis)),
            (f"CumSum({a}, {c})", np.int64(axis), array),
        ][rng.integers(8)]
        lines.append(f"t{step + 1} = {line}")
    check(*rewritten(" ".join([*lines, "z = Identity(t8)"]), constants))


@pytest.mark.parametrize(
    ("body", "constants", "reason"),
    [
        (ROWS + "z = Trilu(r)", {}, "Trilu 'z' has no rule"),
        ("n = NonZero(x) z = Cast<to=1>(n)", {}, "NonZero"),
        ("z = Conv(x, x)", {}, "takes its weights or settings from the image"),
        ("z = Pad(x, p)", {"p": [1, 0, 0, 0, -1, 0, 0, 0]}, "pads its first axis"),
        (ROWS + "z = Gemm<transA=1>(r, w)", {"w": RNG.random((6, 2))}, "mixes"),
    ],
)
def test_what_cannot_be_shown_is_refused(body, constants, reason):
    with pytest.raises(NotBatchable, match=reason):
        rewritten(body, constants)
