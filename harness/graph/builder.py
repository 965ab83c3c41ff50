"""A small writer of ONNX graphs that keeps track of shapes."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import onnx
from numpy.typing import ArrayLike, DTypeLike
from onnx import helper

from harness.graph.initializers import add_initializer
from harness.graph.names import INPUT, head_name

OPSET = 17  # The highest that TensorRT 8.6 reads.
IR_VERSION = 8

Shape = tuple[int, int, int]
"""Channels, height, width."""
Attribute = float | str | list[int]


@dataclass(frozen=True)
class Tensor:
    name: str
    shape: Shape
    batched: bool = True
    """Otherwise it is the same for every image, and has a batch of 1."""


class GraphBuilder:
    def __init__(self, input_shape: Shape, any_size: bool = False) -> None:
        """With `any_size`, no node may depend on the input's height and width."""
        self.input, self.any_size = Tensor(INPUT, input_shape), any_size
        self.scope = ""
        """Goes in front of new names, so that a node can be traced to its source layer."""
        self.nodes = 0
        graph = helper.make_graph([], "detector", [_declare(self.input)], [])
        opsets = [helper.make_opsetid("", OPSET)]
        self.model = helper.make_model(graph, opset_imports=opsets, ir_version=IR_VERSION)

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        name = f"{self.scope}/constant{len(self.model.graph.initializer)}"
        add_initializer(self.model.graph, name, np.asarray(value, dtype))
        return name

    def by_channel(self, values: ArrayLike) -> str:
        return self.constant(np.reshape(values, (1, -1, 1, 1)))

    def add(
        self,
        operator: str,
        first: Tensor,
        *others: Tensor | str,
        shape: Shape | None = None,
        **attributes: Attribute,
    ) -> Tensor:
        """Append a node. Unless `shape` is given, its output is shaped like its first input."""
        name = f"{self.scope}/{operator}{self.nodes}"
        self.nodes += 1
        inputs = [item if isinstance(item, str) else item.name for item in (first, *others)]
        self._write(operator, inputs, name, attributes)
        batched = any(isinstance(item, Tensor) and item.batched for item in (first, *others))
        return Tensor(name, shape or first.shape, batched)

    def _write(self, operator: str, inputs: list[str], name: str, attributes: dict[str, Attribute]) -> None:
        node = self.model.graph.node.add(op_type=operator, input=inputs, output=[name], name=name)
        for key, value in attributes.items():
            node.attribute.append(_attribute(key, tuple(value) if isinstance(value, list) else value))

    def reshape(
        self, x: Tensor, sizes: Sequence[int], source: Tensor, sides: Sequence[int] = (1, 2)
    ) -> Tensor:
        """Keep the batch. The tensor's `shape` is meaningful only if there are three sizes.

        Those at the places `sides` divide the height and width of the `source`.
        """
        if not self.any_size:
            target: Tensor | str = self.constant([0, *sizes], np.int64)
        else:
            parts: list[Tensor | str] = [self.constant([size], np.int64) for size in sizes]
            for axis, place in enumerate(sides, start=1):
                divisor = self.constant([source.shape[axis] // sizes[place]], np.int64)
                parts[place] = self.add("Div", self._size(source, axis + 1), divisor)
            target = self.add("Concat", self._size(x, 0), *parts, axis=0)
        return self.add("Reshape", x, target, shape=(sizes[0], sizes[1], sizes[2]))

    def _size(self, x: Tensor, axis: int) -> Tensor:
        return self.add("Gather", self.add("Shape", x), self.constant([axis], np.int64))

    def channels(self, x: Tensor, start: int, stop: int) -> Tensor:
        if (start, stop) == (0, x.shape[0]):
            return x
        bounds = [self.constant([value], np.int64) for value in (start, stop, 1)]
        return self.add("Slice", x, *bounds, shape=(stop - start, x.shape[1], x.shape[2]))

    def concat(self, first: Tensor, *others: Tensor) -> Tensor:
        if not others:
            return first
        parts = [self._with_batch(part) for part in (first, *others)]
        channels = sum(part.shape[0] for part in parts)
        return self.add("Concat", *parts, shape=(channels, *first.shape[1:]), axis=1)

    def _with_batch(self, x: Tensor) -> Tensor:
        if x.batched:
            return x
        batch = self._size(self.input, 0)
        return self.add("Expand", x, self.add("Concat", batch, self.constant([1, 1, 1], np.int64), axis=0))

    def add_output(self, x: Tensor) -> None:
        output = self.add("Identity", self._with_batch(x))
        name = self.model.graph.node[-1].output[0] = head_name(len(self.model.graph.output))
        self.model.graph.output.append(_declare(Tensor(name, output.shape)))


class ShapeOnlyBuilder(GraphBuilder):
    """Only follows shapes and counts nodes. Its model stays empty."""

    def constant(self, value: ArrayLike, dtype: DTypeLike = np.float32) -> str:
        return ""

    def _write(self, operator: str, inputs: list[str], name: str, attributes: dict[str, Attribute]) -> None:
        pass

    def add_output(self, x: Tensor) -> None:
        self.add("Identity", self._with_batch(x))


@lru_cache(maxsize=256, typed=True)
def _attribute(key: str, value: float | str | tuple[int, ...]) -> onnx.AttributeProto:
    """Making one takes longer than the rest of its node, and a network has few that differ."""
    return helper.make_attribute(key, value)


def _declare(x: Tensor) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(x.name, onnx.TensorProto.FLOAT, ["batch", *x.shape])
