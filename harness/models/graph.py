"""A small writer of ONNX graphs that keeps track of shapes."""

from dataclasses import dataclass

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper, numpy_helper

from harness.models.model import INPUT, head_name

OPSET = 17  # The highest that TensorRT 8.6 reads.
IR_VERSION = 8

Shape = tuple[int, int, int]
"""Channels, height, width."""


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Shape


class Graph:
    def __init__(self, input_shape: Shape) -> None:
        self.input = Tensor(INPUT, input_shape)
        self.scope = ""
        """Goes in front of new names, so that a node can be traced to its source layer."""
        graph = helper.make_graph([], "detector", [_declare(self.input)], [])
        opsets = [helper.make_opsetid("", OPSET)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"{self.scope}/constant{len(self.model.graph.initializer)}"
        self.model.graph.initializer.append(numpy_helper.from_array(np.asarray(value, dtype), name))
        return name

    def add(
        self,
        operator: str,
        first: Tensor,
        *others: Tensor | str,
        shape: Shape | None = None,
        **attributes: float | str | list[int],
    ) -> Tensor:
        """Append a node. Unless `shape` is given, its output is shaped like its first input."""
        name = f"{self.scope}/{operator}{len(self.model.graph.node)}"
        inputs = [item if isinstance(item, str) else item.name for item in (first, *others)]
        node = helper.make_node(operator, inputs, [name], name)
        node.attribute.extend(helper.make_attribute(key, value) for key, value in attributes.items())
        self.model.graph.node.append(node)
        return Tensor(name, shape or first.shape)

    def channels(self, x: Tensor, start: int, stop: int) -> Tensor:
        if (start, stop) == (0, x.shape[0]):
            return x
        bounds = [self.constant([value], np.int64) for value in (start, stop, 1)]
        return self.add("Slice", x, *bounds, shape=(stop - start, x.shape[1], x.shape[2]))

    def concat(self, first: Tensor, *others: Tensor) -> Tensor:
        channels = sum(part.shape[0] for part in (first, *others))
        return (
            self.add("Concat", first, *others, shape=(channels, *first.shape[1:]), axis=1)
            if others
            else first
        )

    def add_output(self, x: Tensor) -> None:
        output = self.add("Identity", x)
        name = self.model.graph.node[-1].output[0] = head_name(len(self.model.graph.output))
        self.model.graph.output.append(_declare(Tensor(name, output.shape)))


def _declare(x: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(x.name, onnx.TensorProto.FLOAT, ["batch", *x.shape])
