"""FP32 to FP16, with inputs, outputs and decoding left in FP32."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from harness.initializers import add_initializer
from harness.precision.decoding import decoding_outputs

_SUFFIX = "/fp16"
_ALWAYS_FP32 = {("Resize", 1), ("Resize", 2)}
"""Operator inputs whose type does not follow the data's."""
_FP32_OPERATORS = {"Cast", "ConstantOfShape", "NonMaxSuppression", "Range"}
"""Their output's type does not follow their input's, or they have no FP16 form."""
_EXACT = {
    "Clip", "Concat", "Expand", "Flatten", "Gather", "Identity", "Relu", "Reshape", "Slice", "Split",
    "Squeeze", "Transpose", "Unsqueeze",
}  # fmt: skip
"""They only pass values on, so FP32 would gain nothing on FP16 input."""


def fp16_from_fp32(source: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy that computes in FP16.

    Arithmetic after the last weights stays in FP32, and so does a node with a weight too large for FP16.
    """
    constants = {tensor.name: tensor for tensor in source.graph.initializer}
    floats, outputs = _float_tensors(source), {output.name for output in source.graph.output}
    decoding = decoding_outputs([(node.op_type, node.input, node.output) for node in source.graph.node])
    if all(node.output[0] in decoding for node in source.graph.node):
        decoding = set()  # With no weights at all, there is no end to tell from the rest.
    graph = helper.make_graph([], source.graph.name, source.graph.input, source.graph.output)
    model = helper.make_model(graph, opset_imports=source.opset_import, ir_version=source.ir_version)
    graph = model.graph
    # For each source tensor, its name in each type that exists so far. The first is the one computed.
    copies: dict[str, dict[int, str]] = {item.name: {TensorProto.FLOAT: item.name} for item in graph.input}

    def name_for(name: str, kind: int) -> str:
        return name if kind == TensorProto.FLOAT or name not in floats else name + _SUFFIX

    def as_type(name: str, kind: int) -> str:
        known = copies.setdefault(name, {})
        if kind not in known:
            if name in constants:
                values = numpy_helper.to_array(constants[name]).astype(helper.tensor_dtype_to_np_dtype(kind))
                add_initializer(graph, name_for(name, kind), values)
            else:
                (other,) = known.values()
                graph.node.append(
                    helper.make_node("Cast", [other], [name_for(name, kind)], f"{name}/Cast", to=kind)
                )
            known[kind] = name_for(name, kind)
        return known[kind]

    def stays_fp32(node: onnx.NodeProto, inputs: list[str]) -> bool:
        if node.op_type in _FP32_OPERATORS or not all(_fits(constants[x]) for x in inputs if x in constants):
            return True
        if node.output[0] not in decoding:
            return False
        computed = [next(iter(copies[name])) for name in inputs if name not in constants]
        return node.op_type not in _EXACT or set(computed) != {TensorProto.FLOAT16}

    graph.initializer.extend(tensor for name, tensor in constants.items() if name not in floats)
    for node in source.graph.node:
        inputs = {index: name for index, name in enumerate(node.input) if name in floats}
        kind = TensorProto.FLOAT if stays_fp32(node, list(inputs.values())) else TensorProto.FLOAT16
        converted = onnx.NodeProto()
        converted.CopyFrom(node)
        for index, name in inputs.items():
            wanted = TensorProto.FLOAT if (node.op_type, index) in _ALWAYS_FP32 else kind
            converted.input[index] = as_type(name, wanted)
        converted.output[:] = [name_for(name, kind) for name in node.output]
        graph.node.append(converted)
        for name in node.output:
            copies[name] = {kind: name_for(name, kind)}
            if name in outputs:
                as_type(name, TensorProto.FLOAT)
    return model


def kept_in_fp32(model: onnx.ModelProto) -> set[str]:
    """Return the tensors that an FP16 graph computes in FP32, for builders that take types as a hint."""
    floats = _float_tensors(model)
    nodes = (node for node in model.graph.node if not any(name.endswith(_SUFFIX) for name in node.input))
    return {name for node in nodes for name in node.output if name in floats}


def _float_tensors(model: onnx.ModelProto) -> set[str]:
    """Types are inferred on a copy without the weights, which would be slow to pass to and fro."""
    source = model.graph
    weights = [helper.make_tensor_value_info(item.name, item.data_type, None) for item in source.initializer]
    bare = helper.make_graph(source.node, source.name, [*source.input, *weights], source.output)
    graph = onnx.shape_inference.infer_shapes(
        helper.make_model(bare, opset_imports=model.opset_import, ir_version=model.ir_version)
    ).graph
    typed = (*graph.input, *graph.value_info, *graph.output)
    return {item.name for item in typed if item.type.tensor_type.elem_type == TensorProto.FLOAT}


def _fits(tensor: TensorProto) -> bool:
    return bool(np.abs(numpy_helper.to_array(tensor)).max(initial=0) <= np.finfo(np.float16).max)
