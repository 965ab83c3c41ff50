"""TensorFlow's operators on NHWC tensors, written into an ONNX graph that keeps its feature maps in NCHW."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from harness.graph.folding import Dims, Node, StaticGraph
from harness.graph.names import INPUT
from harness.support.errors import InputError
from harness.support.limits import MAX_FAN, MAX_RANK, require_sides, require_within

Bounds = tuple[float, float]
UNBOUNDED = (-math.inf, math.inf)
_TO_NCHW, _TO_NHWC = [0, 3, 1, 2], [0, 2, 3, 1]


@dataclass(frozen=True)
class Tensor:
    name: str
    planar: bool = False
    """It is NHWC in the source and NCHW in the graph."""
    bounds: Bounds = UNBOUNDED
    """Its values are known to lie within these."""
    convolution: Node | None = None
    """The convolution that computes it, if the tensor's only reader may fold itself into that."""

    def read_by(self, readers: int) -> "Tensor":
        return self if readers == 1 else replace(self, convolution=None)


@dataclass(frozen=True)
class Window:
    """Pairs are (down, across)."""

    strides: Sequence[int]
    same: bool
    dilations: Sequence[int] = (1, 1)


class Network:
    def __init__(self, input_shape: Sequence[int], file_bytes: int = 0) -> None:
        if len(input_shape) != 4 or input_shape[3] not in (1, 3) or min(input_shape[1:]) < 1:
            raise InputError(f"its input should be [1, height, width, 3 or 1], not {list(input_shape[:8])}")
        require_sides(input_shape[1:3])
        self.graph = StaticGraph((1, *(input_shape[axis] for axis in _TO_NCHW[1:])), file_bytes=file_bytes)
        self.input = Tensor(INPUT, planar=True)

    def shape(self, x: Tensor) -> Dims:
        shape = self.graph.shape(x.name)
        return tuple(shape[axis] for axis in _TO_NHWC) if x.planar else shape

    def constant(self, value: ArrayLike) -> Tensor:
        return Tensor(self.graph.constant(value))

    def is_constant(self, x: Tensor) -> bool:
        return x.name in self.graph.values

    def value(self, x: Tensor) -> NDArray[Any]:
        return self.graph.value(self.plain(x))

    def integers(self, x: Tensor) -> list[int]:
        """Read a setting that has a value for each axis."""
        values = self.value(x)
        require_within(f"'{self.graph.scope}' has a setting for", values.size, MAX_RANK, "dimensions")
        if values.dtype.kind == "f" and not (np.abs(values) < 2**63).all():
            raise InputError(f"'{self.graph.scope}' has a setting of {values.tolist()}, not of whole numbers")
        return [int(item) for item in values.ravel()]

    def integer(self, x: Tensor) -> int:
        if len(values := self.integers(x)) != 1:
            raise InputError(f"'{self.graph.scope}' needs one number where it has {values}")
        return values[0]

    def kernel(self, x: Tensor) -> NDArray[Any]:
        if (weights := self.value(x)).ndim != 4:
            raise InputError(f"the weights of '{self.graph.scope}' have {weights.ndim} dimensions, not 4")
        if not weights.size:
            raise InputError(f"the weights or the input of '{self.graph.scope}' are empty")
        return weights

    def _require_map(self, x: Tensor) -> None:
        if len(self.shape(x)) != 4:
            raise InputError(f"'{self.graph.scope}' needs a feature map, not a tensor of {self.shape(x)}")

    def plain(self, x: Tensor) -> str:
        """Return the tensor with its axes in the source's order."""
        return self._permuted(x.name, _TO_NHWC) if x.planar else x.name

    def planar(self, x: Tensor) -> str:
        """Return the tensor as NCHW. One of fewer dimensions is first padded, as for broadcasting."""
        if x.planar:
            return x.name
        shape = (1,) * (4 - len(self.shape(x))) + self.shape(x)
        return self._permuted(self.reshape(x, shape).name, _TO_NCHW)

    def _permuted(self, name: str, order: list[int]) -> str:
        shape = self.graph.shape(name)
        if sum(size > 1 for size in shape) > 1:
            return self.graph.add("Transpose", name, perm=order)
        return self.graph.add("Reshape", name, self.graph.integers(shape[axis] for axis in order))

    def axis(self, x: Tensor, axis: int) -> int:
        """Return where one of the source's axes is in the graph."""
        rank = len(self.shape(x))
        if not -rank <= axis < rank:
            raise InputError(f"'{self.graph.scope}' works along axis {axis} of a tensor that has {rank}")
        axis = range(rank)[axis]
        return _TO_NCHW.index(axis) if x.planar else axis

    def unary(self, operator: str, x: Tensor, bounds: Bounds = UNBOUNDED, **attributes: float) -> Tensor:
        return Tensor(self.graph.add(operator, x.name, **attributes), x.planar, bounds)

    def binary(self, operator: str, a: Tensor, b: Tensor) -> Tensor:
        for x, other in ((a, b), (b, a)):
            by_channel = self.is_constant(other) and math.prod(self.shape(other)[:-1]) == 1
            if operator in ("Add", "Mul") and x.convolution and by_channel and len(self.shape(other)) <= 4:
                values = self.value(other).ravel()
                if values.size in (1, self.shape(x)[3]):
                    return self.affine(x, *((1, values) if operator == "Add" else (values, 0)))
        if (a.planar or b.planar) and max(len(self.shape(a)), len(self.shape(b))) == 4:
            return Tensor(self.graph.add(operator, self.planar(a), self.planar(b)), planar=True)
        return Tensor(self.graph.add(operator, self.plain(a), self.plain(b)))

    def affine(self, x: Tensor, gain: ArrayLike, shift: ArrayLike) -> Tensor:
        """Scale and shift each channel. After a convolution, a new convolution does it all."""
        gain, shift, graph = np.asarray(gain, np.float32), np.asarray(shift, np.float32), self.graph
        if x.convolution is None:
            return self.binary("Add", self.binary("Mul", x, self.constant(gain)), self.constant(shift))
        source, kernel, bias = x.convolution.inputs
        scope, graph.scope = graph.scope, x.convolution.scope
        folded = graph.values[kernel] * gain.reshape(-1, 1, 1, 1), graph.values[bias] * gain + shift
        self._require_finite(*folded)
        name = graph.add("Conv", source, *map(graph.constant, folded), **x.convolution.attributes)
        graph.scope = scope
        return Tensor(name, True, convolution=graph.nodes[-1])

    def clamp(self, x: Tensor, low: float, high: float, slack: float = 0) -> Tensor:
        """Nothing is added where the values cannot exceed the limits by more than `slack`."""
        if low - slack <= x.bounds[0] and x.bounds[1] <= high + slack:
            return x
        bounds = max(low, x.bounds[0]), min(high, x.bounds[1])
        if (low, high) == (0, math.inf):
            return self.unary("Relu", x, bounds)
        limits = (self.graph.constant(limit, np.float32) for limit in (low, high))
        return Tensor(self.graph.add("Clip", x.name, *limits), x.planar, bounds)

    def hard_swish(self, x: Tensor) -> Tensor:
        return self.binary("Mul", x, self.unary("HardSigmoid", x, alpha=1 / 6))

    def softmax(self, x: Tensor) -> Tensor:
        return Tensor(self.graph.add("Softmax", self.plain(x), axis=-1), bounds=(0, 1))

    def convolution(
        self, x: Tensor, kernel: NDArray[Any], bias: NDArray[Any] | None, window: Window
    ) -> Tensor:
        """`kernel` is [filters, channels of a group, height, width]."""
        self._require_map(x)
        (filters, depth, *size), channels, graph = kernel.shape, self.shape(x)[-1], self.graph
        if not (kernel.size and channels):
            raise InputError(f"the weights or the input of '{graph.scope}' are empty")
        bias = np.zeros(filters) if bias is None else bias
        if channels % depth or filters % (channels // depth) or bias.shape != (filters,):
            raise InputError(f"the weights of '{graph.scope}' do not suit its {channels} input channels")
        self._require_finite(kernel, bias)
        attributes = {**self._window(x, size, window), "dilations": list(window.dilations)}
        weights = (graph.constant(array, np.float32) for array in (kernel, bias))
        name = graph.add("Conv", self.planar(x), *weights, group=channels // depth, **attributes)
        return Tensor(name, True, convolution=None if name in graph.values else graph.nodes[-1])

    def _require_finite(self, *weights: NDArray[Any]) -> None:
        if not all(np.isfinite(array).all() for array in weights):
            raise InputError(f"the weights of '{self.graph.scope}' hold NaN or infinity")

    def pool(self, operator: str, x: Tensor, size: Sequence[int], window: Window) -> Tensor:
        if operator == "AveragePool" and not window.same and tuple(size) == self.shape(x)[1:3]:
            return self.reduce("ReduceMean", x, (1, 2), keep=True)
        return Tensor(
            self.graph.add(operator, self.planar(x), **self._window(x, size, window)), True, x.bounds
        )

    def _window(self, x: Tensor, size: Sequence[int], window: Window) -> dict[str, list[int]]:
        if len(self.shape(x)) != 4 or min(*size, *window.strides, *window.dilations) < 1:
            raise InputError(f"'{self.graph.scope}' needs a feature map, and a size and strides of 1 or more")
        totals = [
            max((math.ceil(side / stride) - 1) * stride + (kernel - 1) * dilation + 1 - side, 0) * window.same
            for side, kernel, stride, dilation in zip(
                self.shape(x)[1:3], size, window.strides, window.dilations, strict=True
            )
        ]
        pads = [total // 2 for total in totals] + [total - total // 2 for total in totals]
        return {"kernel_shape": list(size), "strides": list(window.strides), "pads": pads}

    def reduce(self, operator: str, x: Tensor, axes: Sequence[int], keep: bool) -> Tensor:
        shape, placed = self.shape(x), sorted({self.axis(x, axis) for axis in axes})
        if operator == "ReduceMean" and x.planar and placed == [2, 3]:
            name = self.graph.add("GlobalAveragePool", x.name)
        elif operator == "ReduceSum":
            name = self.graph.add(operator, x.name, self.graph.integers(placed))
        else:
            name = self.graph.add(operator, x.name, axes=placed)
        y = Tensor(name, x.planar, UNBOUNDED if operator == "ReduceSum" else x.bounds)
        return (
            y if keep else self.reshape(y, [n for i, n in enumerate(shape) if self.axis(x, i) not in placed])
        )

    def resize(
        self, x: Tensor, size: Sequence[int], mode: Literal["nearest", "linear"], corners: bool, centres: bool
    ) -> Tensor:
        """`corners` and `centres` are TensorFlow's align_corners and half_pixel_centers."""
        self._require_map(x)
        graph, name, (_, *before, channels) = self.graph, self.planar(x), self.shape(x)
        if len(size) != 2 or len(before) != 2 or min(*size, *before) < 1:
            raise InputError(f"'{graph.scope}' cannot resize {before} to {list(size)}")
        require_sides(size, f"the output of '{graph.scope}'")
        whole = not corners and all(new % old == 0 for new, old in zip(size, before, strict=True))
        if mode == "linear" or whole:
            mapping = (
                "align_corners" if corners else "half_pixel" if centres and mode == "linear" else "asymmetric"
            )
            options = {"mode": mode, "nearest_mode": "floor", "coordinate_transformation_mode": mapping}
            name = graph.add(
                "Resize", name, "", "", graph.integers([self.shape(x)[0], channels, *size]), **options
            )
            return Tensor(name, True, x.bounds)
        # At other ratios each runtime rounds in its own way, so the source positions are listed.
        for axis, (old, new) in enumerate(zip(before, size, strict=True), start=2):
            step = np.float32(old - 1) / np.float32(new - 1) if corners and new > 1 else np.float32(old / new)
            position = (np.arange(new, dtype=np.float32) + np.float32(centres / 2)) * step
            sources = np.minimum(np.floor(position + np.float32(corners / 2)), old - 1)
            name = graph.add("Gather", name, graph.constant(sources, np.int64), axis=axis)
        return Tensor(name, True, x.bounds)

    def pad(self, x: Tensor, widths: NDArray[Any]) -> Tensor:
        """`widths` has a row for each axis, of the zeros before and after."""
        if widths.shape != (len(self.shape(x)), 2):
            raise InputError(f"'{self.graph.scope}' needs two widths for each axis, not {widths.shape}")
        pads = self.graph.constant((widths[_TO_NCHW] if x.planar else widths).T.ravel(), np.int64)
        return Tensor(
            self.graph.add("Pad", x.name, pads), x.planar, (min(x.bounds[0], 0), max(x.bounds[1], 0))
        )

    def reshape(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        if tuple(shape) == self.shape(x):
            return x
        return Tensor(self.graph.add("Reshape", self.plain(x), self.graph.integers(shape)), bounds=x.bounds)

    def squeeze(self, x: Tensor, axes: Sequence[int]) -> Tensor:
        return self.reshape(x, self._shape_after(x, lambda array: np.squeeze(array, tuple(axes) or None)))

    def expand_dims(self, x: Tensor, axis: int) -> Tensor:
        return self.reshape(x, self._shape_after(x, lambda array: np.expand_dims(array, axis)))

    def fill(self, shape: Sequence[int], x: Tensor) -> Tensor:
        self.graph.require_room(abs(math.prod(filter(None, shape))))
        filled = self._shape_after(x, lambda array: np.broadcast_to(array, shape))
        return self.constant(np.broadcast_to(self.value(x), filled))

    def broadcast(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return Tensor(self.graph.add("Expand", self.plain(x), self.graph.integers(shape)), bounds=x.bounds)

    def cast(self, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
        if dtype.kind == "f" and not self.is_constant(x):
            return x  # Every computed tensor is float32 here.
        return self.constant(self.value(x).astype(np.float32 if dtype.kind == "f" else dtype))

    def transpose(self, x: Tensor, order: Sequence[int]) -> Tensor:
        name = self.graph.add("Transpose", x.name, perm=[self.axis(x, axis) for axis in order])
        return Tensor(name, bounds=x.bounds)

    def concat(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        if not parts:
            raise InputError(f"'{self.graph.scope}' has nothing to join")
        planar = any(x.planar for x in parts)
        names = list(map(self.planar if planar else self.plain, parts))
        name = self.graph.add("Concat", *names, axis=self.axis(Tensor(names[0], planar), axis))
        return Tensor(name, planar, (min(x.bounds[0] for x in parts), max(x.bounds[1] for x in parts)))

    def pack(self, parts: Sequence[Tensor], axis: int) -> Tensor:
        return self.concat([self.expand_dims(x, axis) for x in parts], axis)

    def split(self, x: Tensor, axis: int, count: int) -> list[Tensor]:
        require_within(f"'{self.graph.scope}' has", count, MAX_FAN, "outputs")
        placed = self.axis(x, axis)
        if count < 1 or self.shape(x)[axis] % count:
            raise InputError(
                f"'{self.graph.scope}' cannot split {self.shape(x)[axis]} into {count} equal parts"
            )
        names = self.graph.apply("Split", [x.name], {"axis": placed}, [""] * count)
        return [Tensor(name, x.planar, x.bounds) for name in names]

    def slice(self, x: Tensor, starts: Sequence[int], sizes: Sequence[int]) -> Tensor:
        self._require_alike(starts, sizes)
        ends = [None if size < 0 else start + size for start, size in zip(starts, sizes, strict=True)]
        return self._index(x, list(map(slice, starts, ends)))

    def strided_slice(self, x: Tensor, limits: Sequence[Tensor], masks: Sequence[int]) -> Tensor:
        """`limits` are begin, end and strides; `masks` are begin, end, ellipsis, new axis and shrink."""
        index: list[Any] = []
        self._require_alike(*(settings := list(map(self.integers, limits))))
        for bit, (begin, end, step) in enumerate(zip(*settings, strict=True)):
            no_begin, no_end, ellipsis, new_axis, shrink = (mask >> bit & 1 for mask in masks)
            part = slice(None if no_begin else begin, None if no_end else end, step)
            index.append(... if ellipsis else None if new_axis else begin if shrink else part)
        return self._index(x, index)

    def _index(self, x: Tensor, index: list[Any]) -> Tensor:
        """Index as NumPy does."""
        shape, result = self.shape(x), self._shape_after(x, lambda array: array[tuple(index)])
        parts = [item for item in index if item is not None]
        if ... in parts:
            at = parts.index(...)
            parts[at : at + 1] = [slice(None)] * (len(shape) - len(parts) + 1)
        rows = []
        for axis, item in enumerate(parts):
            kept = range(shape[axis])[item if isinstance(item, slice) else slice(item, item + 1 or None)]
            rows.append(
                (kept.start, kept.stop if kept.stop >= 0 else -shape[axis] - 1, self.axis(x, axis), kept.step)
            )
        name = self.graph.add("Slice", x.name, *map(self.graph.integers, zip(*rows, strict=True)))
        return self.reshape(replace(x, name=name, convolution=None), result)

    def _require_alike(self, *settings: Sequence[int]) -> None:
        if len(set(map(len, settings))) > 1:
            raise InputError(f"the settings of '{self.graph.scope}' differ in length: {settings}")

    def _shape_after(self, x: Tensor, change: Callable[[NDArray[np.bool_]], NDArray[np.bool_]]) -> Dims:
        """Let NumPy work out the shape, and judge the axes and indices that the file gave."""
        stand_in = np.broadcast_to(False, self.shape(x))
        try:
            return change(stand_in).shape
        except (IndexError, OverflowError, ValueError) as error:
            raise InputError(
                f"'{self.graph.scope}' does not suit a tensor of {self.shape(x)}: {error}"
            ) from None
