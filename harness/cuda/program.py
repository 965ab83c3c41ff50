"""Descriptions of kernels and plugins. They are plain data, and need no CUDA."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

Constant = int | float | str


class TensorType(NamedTuple):
    dtype: str
    type_code: int
    """Its value in TensorRT's `DataType`."""
    format_code: int = 0
    """Its value in TensorRT's `TensorFormat`."""
    channel_unit: int = 1
    """The channels are padded to a multiple of this."""


PACKED_FP16, PACKED_INT8 = "float16 hwc8", "int8 chw32"
TENSOR_TYPES = {
    "float32": TensorType("float32", 0),
    "float16": TensorType("float16", 1),
    "int32": TensorType("int32", 3),
    "bool": TensorType("bool", 4),
    "uint8": TensorType("uint8", 5),
    "int64": TensorType("int64", 8),
    PACKED_FP16: TensorType("float16", 1, 2, 8),
    PACKED_INT8: TensorType("int8", 2, 5, 32),
}
"""Plugins and engines have these. The packed ones are those that TensorRT's convolutions use."""


def stored_shape(shape: tuple[int, ...], name: str) -> tuple[int, ...]:
    """Return how one image's tensor lies in memory."""
    if (unit := TENSOR_TYPES[name].channel_unit) == 1:
        return shape
    groups = math.ceil(shape[0] / unit)
    return (groups, *shape[1:], unit) if name == PACKED_INT8 else (*shape[1:], groups * unit)


def tensor_bytes(shape: tuple[int, ...], name: str) -> int:
    return math.prod(stored_shape(shape, name)) * np.dtype(TENSOR_TYPES[name].dtype).itemsize


class Launch(NamedTuple):
    """A kernel, run on a grid of `blocks` by batch. Its one argument is a struct of device pointers."""

    kernel: str
    blocks: int
    threads: int


@dataclass(frozen=True)
class Program:
    file: str
    """A CUDA source in `plugins/`."""
    constants: Mapping[str, Constant]
    """Macros that specialise it."""
    launches: tuple[Launch, ...]

    def source(self) -> str:
        macros = "".join(f"#define {name} {literal(value)}\n" for name, value in self.constants.items())
        return f'{macros}#include "{self.file}"\n'


class Output(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """For one image."""
    dtype: str

    @property
    def bytes(self) -> int:
        return tensor_bytes(self.shape, self.dtype)

    def array(self, batch: int, memory: NDArray[np.uint8], offset: int = 0) -> NDArray[Any]:
        shape = (batch, *stored_shape(self.shape, self.dtype))
        return np.ndarray(shape, TENSOR_TYPES[self.dtype].dtype, memory, offset)


@dataclass(frozen=True)
class Plugin:
    """A program whose kernels take pointers to the inputs, then the outputs, then the workspace."""

    name: str
    program: Program
    inputs: tuple[str, ...]
    """The type of each. The first has the batch as its first dimension."""
    outputs: tuple[Output, ...]
    workspace_bytes: int
    """For one image."""
    constants: tuple[bytes, ...] = ()
    """The content of the last inputs, where those are the same for every image."""
    further: tuple[Output, ...] = ()
    """The last inputs, where those come from the host with each image."""
    then: "Plugin | None" = None
    """It runs next, on this one's inputs and outputs and its own `further` ones."""

    @property
    def chain(self) -> tuple["Plugin", ...]:
        return (self, self.then) if self.then else (self,)

    @property
    def all_outputs(self) -> tuple[Output, ...]:
        return tuple(output for plugin in self.chain for output in plugin.outputs)

    @property
    def memory(self) -> int:
        """The bytes of its workspace and outputs, for one image."""
        return self.workspace_bytes + sum(output.bytes for output in self.all_outputs)


def literal(value: Constant) -> str:
    """Write a value as C++. A float becomes exactly the float32 that NumPy would use."""
    if isinstance(value, float):
        single = np.float32(value)
        return (
            f"{float(single).hex()}f"
            if np.isfinite(single)
            else f"__uint_as_float({single.view(np.uint32)}u)"
        )
    return value if isinstance(value, str) else str(int(value))


def aligned(size: int) -> int:
    """Round a byte count up to the alignment of CUDA's own allocations."""
    return -(-size // 256) * 256
