"""`graph: optimised`: the first and last operators of a network that move into plugins.

They are found in the FP32 graph, and taken out once the precision's pass has converted all of it.
"""

from dataclasses import dataclass, replace

import onnx
from onnx import TensorProto, helper

from harness.graph.index import GraphIndex
from harness.graph.names import half_name, head_name
from harness.models.model import Model
from harness.passes.concatenations import simplify_concatenations
from harness.passes.fp16 import kept_in_fp32, pin
from harness.passes.lifting import after_weights, find_decoding
from harness.passes.siblings import merge_siblings
from harness.passes.stem import find_stem, first_convolution
from harness.tasks.boxes.head import Head
from harness.tasks.boxes.levels import LevelHead
from harness.tasks.boxes.table import TableHead
from harness.tasks.stem import Stem


@dataclass(frozen=True)
class Optimisations:
    """Those that are to be tried."""

    decoding: bool = False
    packed_heads: bool = False
    stem: bool = False
    int8_stem: bool = True
    """Whether the stem may write INT8. TensorRT 8.6 fails on a layer from FP32 to INT8 that is a plugin."""
    rewrites: bool = False
    """Whether a graph that has lost its decoding is rewritten to suit the fusions of TensorRT 8.6."""


@dataclass(frozen=True)
class Optimised:
    graph: onnx.ModelProto
    """It still has the stem's nodes, since taking those out depends on where the plugins run."""
    head: LevelHead | Head | None
    stem: Stem | None


class Optimiser:
    def __init__(self, model: Model, wanted: Optimisations, static: onnx.ModelProto | None = None) -> None:
        """If the model's nodes suit any size, its decoding is looked for in its `static` graph."""
        self._wanted, indexed, head = wanted, GraphIndex(model.graph), model.head
        searched = GraphIndex(static) if static else indexed
        lifted = find_decoding(searched, head) if wanted.decoding and isinstance(head, TableHead) else None
        if lifted and any(indexed.shape(name) != searched.shape(name) for name in lifted.tensors):
            lifted = None
        self._head: LevelHead | Head | None = lifted.head if lifted else None
        self._tensors = lifted.tensors if lifted else []
        """Those that the plugin is to read."""
        if wanted.packed_heads and isinstance(head, Head):
            self._head, self._tensors = (
                head,
                [indexed.producer[x.name].input[0] for x in model.graph.graph.output],
            )
        first = first_convolution(indexed) if wanted.stem else None
        moving = [
            *(after_weights(indexed, head) if lifted and isinstance(head, TableHead) else ()),
            *([first] if first else ()),
        ]
        self.moving = {node.name for node in moving}
        """The nodes that are not to be quantised, since a plugin will do their work."""

    def apply(self, converted: onnx.ModelProto) -> Optimised:
        indexed = GraphIndex(converted)
        stem = find_stem(indexed, self._wanted.int8_stem) if self._wanted.stem else None
        # Equalisation and Q/DQ keep a convolution's output under its name, and FP16 adds to that.
        makers = [indexed.producer.get(name) for name in self._tensors]
        halves = [maker is None or maker.op_type == "Cast" for maker in makers]
        packed = self._wanted.packed_heads and all(halves)
        if not self._head or (isinstance(self._head, Head) and not packed):
            return Optimised(converted, None, stem)
        sources = [half_name(x) if half else x for x, half in zip(self._tensors, halves, strict=True)]
        head = replace(self._head, packed=packed)
        graph = _ending_at(indexed, sources, head)
        if self._wanted.rewrites:
            graph = simplify_concatenations(merge_siblings(graph))
        return Optimised(graph, head, stem)


def _ending_at(indexed: GraphIndex, tensors: list[str], head: LevelHead | Head) -> onnx.ModelProto:
    kind = TensorProto.FLOAT16 if head.packed else TensorProto.FLOAT
    model = indexed.rebuilt(indexed.leading_to(tensors), {})
    graph, batch = model.graph, model.graph.input[0].type.tensor_type.shape.dim[0]
    # A new output has the name of an old one, and would be held in FP32 with it.
    pin(model, kept_in_fp32(model) & {name for node in graph.node for name in node.output})
    del graph.output[:]
    for index, (tensor, shape) in enumerate(zip(tensors, head.shapes, strict=True)):
        name = head_name(index)
        graph.output.append(
            helper.make_tensor_value_info(name, kind, [batch.dim_value or batch.dim_param, *shape])
        )
        if head.packed:  # With no node in between, nothing keeps TensorRT from writing the output directly.
            for names in (x for node in graph.node for x in (node.input, node.output) if tensor in x):
                names[:] = [name if x == tensor else x for x in names]
        elif tensor in indexed.floats:
            graph.node.append(helper.make_node("Identity", [tensor], [name], f"{name}/Identity"))
        else:
            graph.node.append(helper.make_node("Cast", [tensor], [name], f"{name}/Cast", to=kind))
    return model
