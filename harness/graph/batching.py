"""From a graph for one image to one that gives each image of a batch exactly that graph's result.

Each computed tensor becomes its copies for all images, one after another in memory. So a reshape changes
nothing, and the copies of a tensor of shape S can be viewed in two ways. Stacked, as [batch x S[0], *S[1:]],
they suit any operator that keeps the entries of its first axis apart. With an axis of their `own`, as
[batch, *S], they suit an operator whose axes move up by one. An operator with no rule here is refused.
"""

import math
from collections.abc import Callable, Iterable, Sequence
from string import ascii_letters
from typing import Any

import numpy as np
import onnx

from harness.graph import operators
from harness.graph.folding import Dims, Node, StaticGraph
from harness.graph.names import INPUT
from harness.graph.sessions import Session
from harness.support.errors import HarnessError, InputError


class NotBatchable(InputError):
    """Nothing shows that the graph would treat each image of a batch as it treats one alone."""


def batched_model(source: StaticGraph, outputs: Sequence[str]) -> onnx.ModelProto:
    """The outputs have a first dimension of 1, which becomes the batch."""
    batcher = _Batcher(source)
    for node in source.live_nodes(outputs):
        batcher.convert(node)
    shapes = [source.shape(name)[1:] for name in outputs]
    return batcher.graph.model(
        [(batcher.view(name, shape), shape) for name, shape in zip(outputs, shapes, strict=True)]
    )


def keeps_images_apart(single: onnx.ModelProto, dynamic: onnx.ModelProto, shape: Dims) -> bool:
    """Whether the `dynamic` graph gives two random images what the `single` one gives each."""
    images = np.random.default_rng(0).random((2, *shape), np.float32)
    try:
        together = Session(dynamic.SerializeToString(), optimise=False).run({INPUT: images})
        session = Session(single.SerializeToString(), optimise=False)
        apart = [session.run({INPUT: image[None]}) for image in images]
    except HarnessError:
        return False
    pairs = zip(together, map(np.concatenate, zip(*apart, strict=True)), strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-3, atol=1e-4) for a, b in pairs)


class _Batcher:
    def __init__(self, source: StaticGraph) -> None:
        self.source, self.shape = source, source.shape
        self.graph = StaticGraph(("batch", *source.input_shape[1:]), source.opset, source.file_bytes)
        self.views: dict[str, dict[Dims, str]] = {INPUT: {source.shape(INPUT)[1:]: INPUT}}
        """For each source tensor, the tensors that hold its copies, by their shape after the first axis."""
        self._constants: dict[str, str] = {"": ""}

    def convert(self, node: Node) -> None:
        self.graph.scope = node.scope
        if node.operator not in _RULES:
            raise _refusal(node, "has no rule for a batch")
        for name in node.outputs:
            shape = self.source.known_shape(name)
            if shape is None or 0 in shape:
                raise _refusal(node, "has an output that is empty, or whose shape depends on the image")
        _RULES[node.operator](self, node)

    def varies(self, name: str) -> bool:
        return bool(name) and name not in self.source.values

    def view(self, name: str, tail: Dims) -> str:
        """Return a tensor's copies as [-1, *tail]. A constant is repeated for each image."""
        graph = self.graph
        if name not in self.views:
            shape = self.shape(name)
            single = graph.constant(self.source.values[name][None])
            self.views[name] = {shape: graph.add("Expand", single, self.batch_then(shape))}
        views = self.views[name]
        if tail not in views:
            views[tail] = graph.add("Reshape", next(iter(views.values())), graph.integers([-1, *tail]))
        return views[tail]

    def copies(self, name: str, own: bool) -> str:
        return self.view(name, self.shape(name)[0 if own else 1 :])

    def batch_then(self, sizes: Iterable[int]) -> str:
        graph = self.graph
        batch = graph.add("Gather", graph.add("Shape", INPUT), graph.integers([0]))
        return graph.add("Concat", batch, graph.integers(sizes), axis=0)

    def constant(self, node: Node, name: str) -> str:
        if self.varies(name):
            raise _refusal(node, "takes its weights or settings from the image")
        if name not in self._constants:
            self._constants[name] = self.graph.constant(self.source.values[name])
        return self._constants[name]

    def settings(self, node: Node, first: int = 1) -> list[str]:
        return [self.constant(node, name) for name in node.inputs[first:]]

    def integers(self, node: Node, index: int) -> list[int] | None:
        """Return the values of an optional input."""
        name = node.inputs[index] if index < len(node.inputs) else ""
        return self.graph.values[self.constant(node, name)].ravel().tolist() if name else None

    def axes(self, node: Node, axes: Iterable[int]) -> tuple[list[int], bool]:
        """Return the axes to work along, and whether the batch needs one of its own."""
        rank, axes = len(self.shape(node.inputs[0])), list(axes)
        if not all(-rank <= axis < rank for axis in axes):
            raise InputError(f"its {node.operator} '{node.scope}' works along {axes}, but has {rank} axes")
        found = [axis % rank for axis in axes]
        return [axis + (0 in found) for axis in found], 0 in found

    def emit(self, node: Node, inputs: Sequence[str], own: bool, **changes: Any) -> None:
        outputs = self.graph.apply(node.operator, inputs, {**node.attributes, **changes}, node.outputs)
        for name, output in zip(node.outputs, outputs, strict=True):
            self.views[name] = {self.shape(name)[0 if own else 1 :]: output}


def _refusal(node: Node, reason: str) -> NotBatchable:
    return NotBatchable(f"its {node.operator} '{node.scope}' {reason}")


def _padded(shape: Dims, rank: int) -> Dims:
    return (1,) * (rank - len(shape)) + shape


def _reshape(b: _Batcher, node: Node) -> None:
    if not b.varies(node.inputs[0]):
        raise _refusal(node, "is not a plain change of shape")
    b.views[node.outputs[0]] = b.views[node.inputs[0]]


def _broadcasting(b: _Batcher, node: Node, core: int = 0) -> None:
    """`core` is the number of last axes that the operator does not broadcast."""
    result, inputs = b.shape(node.outputs[0]), [name for name in node.inputs if name]
    if any(len(b.shape(name)) < core for name in inputs):
        raise _refusal(node, "multiplies a vector")
    firsts = {name: _padded(b.shape(name), len(result))[:1] for name in inputs}
    own = len(result) <= core or any(
        first != (result[:1] if b.varies(name) else (1,)) for name, first in firsts.items()
    )

    def operand(name: str) -> str:
        if not b.varies(name):
            return b.constant(node, name)
        return b.view(name, _padded(b.shape(name), len(result))[0 if own else 1 :])

    b.emit(node, list(map(operand, node.inputs)), own)


def _first_axis_apart(b: _Batcher, node: Node) -> None:
    if node.attributes.get("transA") or node.attributes.get("training_mode") or len(node.outputs) > 1:
        raise _refusal(node, "mixes or numbers the entries of its first axis")
    if node.operator == "Gemm" and any(_padded(b.shape(name), 2)[0] > 1 for name in node.inputs[2:] if name):
        raise _refusal(node, "adds another bias to each row")
    b.emit(node, [b.copies(node.inputs[0], False), *b.settings(node)], False)


def _along(default: int, tensors: int | None = 1) -> Callable[[_Batcher, Node], None]:
    """For an operator with an `axis`, whose first `tensors` inputs (None for all) are data."""

    def rule(b: _Batcher, node: Node) -> None:
        (axis,), own = b.axes(node, [node.attributes.get("axis", default)])
        data = [name for name in node.inputs[:tensors] if 0 not in b.shape(name)]
        if not own and len({b.shape(name)[:1] for name in data}) > 1:
            axis, own = axis + 1, True
        settings = b.settings(node, tensors or len(node.inputs))
        b.emit(node, [*(b.copies(name, own) for name in data), *settings], own, axis=axis)

    return rule


def _reduce(b: _Batcher, node: Node) -> None:
    given = node.attributes.get("axes") or b.integers(node, 1)
    if not given and node.attributes.get("noop_with_empty_axes"):
        raise _refusal(node, "has no axes")
    axes, own = b.axes(node, given or range(len(b.shape(node.inputs[0]))))
    data = b.copies(node.inputs[0], own)
    if b.source.opset >= 18 or node.operator == "ReduceSum":
        b.emit(node, [data, b.graph.integers(axes)], own)
    else:
        b.emit(node, [data], own, axes=axes)


def _cumulative_sum(b: _Batcher, node: Node) -> None:
    if len(given := b.integers(node, 1) or ()) != 1:
        raise InputError(f"its CumSum '{node.scope}' needs one axis, not {len(given)}")
    (axis,), own = b.axes(node, given)
    b.emit(node, [b.copies(node.inputs[0], own), b.graph.constant(axis, np.int64)], own)


def _transpose(b: _Batcher, node: Node) -> None:
    order = list(node.attributes.get("perm") or reversed(range(len(b.shape(node.inputs[0])))))
    own = order[:1] != [0]
    b.emit(
        node, [b.copies(node.inputs[0], own)], own, perm=[0, *(axis + 1 for axis in order)] if own else order
    )


def _slice(b: _Batcher, node: Node) -> None:
    starts, ends = b.integers(node, 1) or [], b.integers(node, 2) or []
    axes, own = b.axes(node, b.integers(node, 3) or range(len(starts)))
    bounds = map(b.graph.integers, (starts, ends, axes, b.integers(node, 4) or [1] * len(starts)))
    b.emit(node, [b.copies(node.inputs[0], own), *bounds], own)


def _pad(b: _Batcher, node: Node) -> None:
    pads, rank = b.integers(node, 1) or [], len(b.shape(node.inputs[0]))
    axes = [axis % rank for axis in b.integers(node, 3) or range(rank)]
    if any(pad for axis, pad in zip(axes * 2, pads, strict=True) if axis == 0):
        raise _refusal(node, "pads its first axis")
    _first_axis_apart(b, node)


def _resize(b: _Batcher, node: Node) -> None:
    before, after = b.shape(node.inputs[0]), b.shape(node.outputs[0])
    if (
        before[0] != after[0]
        or node.attributes.get("coordinate_transformation_mode") == b"tf_crop_and_resize"
    ):
        raise _refusal(node, "resizes or crops its first axis")
    if not b.integers(node, 3):
        return _first_axis_apart(b, node)
    if before[0] != 1 or "axes" in node.attributes or "keep_aspect_ratio_policy" in node.attributes:
        raise _refusal(node, "is given sizes in a way that has no rule")
    data, scales = b.copies(node.inputs[0], False), np.divide(after, before, dtype=np.float32)
    if np.array_equal(scales.astype(np.float64) * before, after):
        return b.emit(node, [data, "", b.graph.constant(scales)], False)
    return b.emit(node, [data, "", "", b.batch_then(after[1:])], False)


def _tile(b: _Batcher, node: Node) -> None:
    repeats = b.integers(node, 1) or []
    own = repeats[:1] != [1]
    b.emit(node, [b.copies(node.inputs[0], own), b.graph.integers([1] * own + repeats)], own)


def _expand(b: _Batcher, node: Node) -> None:
    result = b.shape(node.outputs[0])
    data = b.view(node.inputs[0], _padded(b.shape(node.inputs[0]), len(result)))
    b.emit(node, [data, b.graph.integers([1, *result])], True)


def _gather(b: _Batcher, node: Node) -> None:
    data, indices = node.inputs
    shape = b.shape(data)
    axis = node.attributes.get("axis", 0) % len(shape)
    if not b.varies(indices):
        return _along(0)(b, node)
    if math.prod(shape[:axis]) != 1:
        raise _refusal(node, "picks by computed indices along an inner axis")
    count = math.prod(b.shape(indices))
    if b.varies(data):
        picked = b.graph.add(
            "GatherND", b.view(data, shape[axis:]), b.view(indices, (count, 1)), batch_dims=1
        )
    else:
        table = b.graph.constant(b.source.values[data].reshape(shape[axis:]))
        picked = b.graph.add("Gather", table, b.view(indices, (count,)))
    b.views[node.outputs[0]] = {(count, *shape[axis + 1 :]): picked}
    return None


def _gather_nd(b: _Batcher, node: Node) -> None:
    inputs = [b.copies(name, True) for name in node.inputs]
    b.emit(node, inputs, True, batch_dims=node.attributes.get("batch_dims", 0) + 1)


def _scatter_nd(b: _Batcher, node: Node) -> None:
    """With the batch as the last axis, the same indices serve every image."""
    data, indices, updates = node.inputs

    def batch_last(name: str) -> str:
        return b.graph.add("Transpose", b.copies(name, True), perm=[*range(1, len(b.shape(name)) + 1), 0])

    inputs = batch_last(data), b.constant(node, indices), batch_last(updates)
    result, rank = b.graph.add("ScatterND", *inputs, **node.attributes), len(b.shape(data))
    b.views[node.outputs[0]] = {b.shape(data): b.graph.add("Transpose", result, perm=[rank, *range(rank)])}


def _grid_sample(b: _Batcher, node: Node) -> None:
    b.emit(node, [b.copies(name, False) for name in node.inputs], False)


def _einsum(b: _Batcher, node: Node) -> None:
    equation = node.attributes["equation"].decode().replace(" ", "")
    terms, arrow, result = equation.partition("->")
    if not arrow:
        raise _refusal(node, "does not name its output's axes")
    letter = next(letter for letter in ascii_letters if letter not in equation)
    marked = [
        letter * b.varies(name) + term for name, term in zip(node.inputs, terms.split(","), strict=True)
    ]
    inputs = [b.copies(name, True) if b.varies(name) else b.constant(node, name) for name in node.inputs]
    b.emit(node, inputs, True, equation=f"{','.join(marked)}->{letter}{result}")


_RULES: dict[str, Callable[[_Batcher, Node], None]] = {
    **dict.fromkeys(operators.RESHAPES, _reshape),
    **dict.fromkeys((*operators.ELEMENTWISE, *operators.QDQ), _broadcasting),
    **dict.fromkeys(operators.PER_IMAGE, _first_axis_apart),
    **dict.fromkeys(operators.REDUCTIONS, _reduce),
    **dict.fromkeys(("Split", "ArgMax", "ArgMin"), _along(0)),
    **dict.fromkeys(("Softmax", "LogSoftmax", "TopK", "LayerNormalization", "LpNormalization"), _along(-1)),
    **dict.fromkeys(("Concat", "GatherElements", "ScatterElements"), _along(0, None)),
    "MatMul": lambda b, node: _broadcasting(b, node, core=2),
    "CumSum": _cumulative_sum,
    "Einsum": _einsum,
    "Expand": _expand,
    "Gather": _gather,
    "GatherND": _gather_nd,
    "GridSample": _grid_sample,
    "Pad": _pad,
    "Resize": _resize,
    "ScatterND": _scatter_nd,
    "Slice": _slice,
    "Tile": _tile,
    "Transpose": _transpose,
}
