"""FP32 to FP16, with inputs and outputs left in FP32."""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_ALWAYS_FP32 = {("Resize", 1), ("Resize", 2)}
"""Operator inputs whose type does not follow the data's."""


def fp16_from_fp32(source: onnx.ModelProto) -> onnx.ModelProto:
    """Return a copy that computes in FP16. A node with a weight too large for FP16 stays in FP32.

    Every tensor that the source graph computes must be float32.
    """
    constants = {tensor.name: tensor for tensor in source.graph.initializer}
    outputs = {output.name for output in source.graph.output}
    graph = helper.make_graph([], source.graph.name, source.graph.input, source.graph.output)
    model = helper.make_model(graph, opset_imports=source.opset_import, ir_version=source.ir_version)
    graph = model.graph
    # For each source tensor, its name in each type that exists so far.
    copies: dict[str, dict[int, str]] = {item.name: {TensorProto.FLOAT: item.name} for item in graph.input}

    def name_for(name: str, kind: int) -> str:
        return name if kind == TensorProto.FLOAT else f"{name}/fp16"

    def as_type(name: str, kind: int) -> str:
        known = copies.setdefault(name, {})
        if kind not in known:
            if name in constants:
                values = numpy_helper.to_array(constants[name]).astype(helper.tensor_dtype_to_np_dtype(kind))
                graph.initializer.append(numpy_helper.from_array(values, name_for(name, kind)))
            else:
                (other,) = known.values()
                graph.node.append(
                    helper.make_node("Cast", [other], [name_for(name, kind)], f"{name}/Cast", to=kind)
                )
            known[kind] = name_for(name, kind)
        return known[kind]

    integers = {name for name, tensor in constants.items() if tensor.data_type != TensorProto.FLOAT}
    graph.initializer.extend(tensor for name, tensor in constants.items() if name in integers)
    for node in source.graph.node:
        floats = {index: name for index, name in enumerate(node.input) if name and name not in integers}
        fits = all(_fits(constants[name]) for name in floats.values() if name in constants)
        kind = TensorProto.FLOAT16 if fits else TensorProto.FLOAT
        converted = onnx.NodeProto()
        converted.CopyFrom(node)
        for index, name in floats.items():
            wanted = TensorProto.FLOAT if (node.op_type, index) in _ALWAYS_FP32 else kind
            converted.input[index] = as_type(name, wanted)
        converted.output[:] = [name_for(name, kind) for name in node.output]
        graph.node.append(converted)
        for name in node.output:
            copies[name] = {kind: name_for(name, kind)}
            if name in outputs:
                as_type(name, TensorProto.FLOAT)
    return model


def _fits(tensor: TensorProto) -> bool:
    return bool(np.abs(numpy_helper.to_array(tensor)).max(initial=0) <= np.finfo(np.float16).max)
