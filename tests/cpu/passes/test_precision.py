import numpy as np
import onnx
import pytest

from harness import InputError
from harness.graph.builder import GraphBuilder
from harness.models import zoo
from harness.models.formats import load_model
from harness.passes.fp16 import fp16_from_fp32
from harness.passes.precisions import graph_at_precision
from tests.support import run_graph


def types_by_operator(model, operator):
    onnx.checker.check_model(model, full_check=True)
    types = {
        item.name: item.type.tensor_type.elem_type
        for item in onnx.shape_inference.infer_shapes(model).graph.value_info
    }
    return [types[node.output[0]] for node in model.graph.node if node.op_type == operator]


def test_fp16_computes_in_half_between_fp32_ends():
    source = load_model(zoo.MODELS["shapes-tiny"].files()).graph
    half = fp16_from_fp32(source)
    assert set(types_by_operator(half, "Conv")) == {onnx.TensorProto.FLOAT16}
    assert [node.op_type for node in half.graph.node].count("Cast") == 3
    tensor = np.random.default_rng(0).random((3, 3, 128, 128), np.float32)
    for ours, exact in zip(run_graph(half, tensor), run_graph(source, tensor), strict=True):
        assert ours.dtype == np.float32
        assert 0 < np.linalg.norm(ours - exact) / np.linalg.norm(exact) < 3e-3


def test_a_weight_too_large_for_fp16_keeps_its_node_in_fp32():
    graph = GraphBuilder((1, 1, 1))
    small = graph.add("Mul", graph.input, graph.constant(2**-10))
    graph.add_output(graph.add("Relu", graph.add("Mul", small, graph.constant(2**20))))
    half = fp16_from_fp32(graph.model)
    assert types_by_operator(half, "Mul") == [onnx.TensorProto.FLOAT16, onnx.TensorProto.FLOAT]
    assert run_graph(half, np.full((1, 1, 1, 1), 3, np.float32))[0].item() == 3072


def test_an_unknown_precision_is_refused():
    with pytest.raises(InputError, match="'bf16' is not a precision; did you mean 'fp16'"):
        graph_at_precision(onnx.ModelProto(), "bf16")
