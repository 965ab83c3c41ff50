"""Descriptions of kernels and plugins. They are plain data, and need no CUDA."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

Constant = int | float | str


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
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


@dataclass(frozen=True)
class Plugin:
    """A program whose kernels take pointers to the inputs, then the outputs, then the workspace."""

    name: str
    program: Program
    inputs: tuple[str, ...]
    """The dtype of each. The first has the batch as its first dimension."""
    outputs: tuple[Output, ...]
    workspace_bytes: int
    """For one image."""
    constants: tuple[bytes, ...] = ()
    """The content of the last inputs, where those are the same for every image."""

    @property
    def memory(self) -> int:
        """The bytes of its workspace and outputs, for one image."""
        return self.workspace_bytes + sum(output.bytes for output in self.outputs)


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
