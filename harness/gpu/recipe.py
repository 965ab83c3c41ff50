"""A compiled plugin as 32-bit words, which travel in an ONNX node and in an engine.

The words are: a magic number; the workspace for one image, in units of 256 bytes; the list of input types;
the number of outputs, each a type and a list of sizes; the number of launches, each a list of the
characters of a kernel's name, blocks and threads; and the list of the cubin's words. A list starts with its
length. `plugins/host/recipe.h` reads the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.arrays import Ints
from harness.errors import HarnessError
from harness.gpu.program import Launch, Plugin

_MAGIC = int.from_bytes(b"HRP1", "little")
TYPE_CODES = {"float32": 0, "float16": 1, "int32": 3}
"""The values of TensorRT's `DataType`."""


@dataclass(frozen=True)
class Recipe:
    workspace_bytes: int
    input_types: tuple[int, ...]
    outputs: tuple[tuple[int, tuple[int, ...]], ...]
    """The type and the shape, for one image."""
    launches: tuple[Launch, ...]
    cubin: bytes


def recipe_from_plugin(plugin: Plugin, cubin: bytes) -> Recipe:
    inputs = tuple(TYPE_CODES[dtype] for dtype in plugin.inputs)
    outputs = tuple((TYPE_CODES[item.dtype], item.shape) for item in plugin.outputs)
    return Recipe(
        plugin.workspace_bytes, inputs, outputs, plugin.program.launches, cubin + bytes(-len(cubin) % 4)
    )


def words_from_recipe(recipe: Recipe) -> Ints:
    def listed(items: Sequence[int]) -> list[int]:
        return [len(items), *items]

    words = [_MAGIC, recipe.workspace_bytes // 256, *listed(recipe.input_types), len(recipe.outputs)]
    for code, shape in recipe.outputs:
        words += [code, *listed(shape)]
    words.append(len(recipe.launches))
    for kernel, blocks, threads in recipe.launches:
        words += [*listed(kernel.encode()), blocks, threads]
    return np.array(words + listed(np.frombuffer(recipe.cubin, np.int32).tolist()), np.int32)


def recipe_from_words(words: Ints) -> Recipe:
    remaining = iter(words.tolist())

    def word() -> int:
        value: int | None = next(remaining, None)
        if value is None:
            raise HarnessError("the plugin's recipe is cut short")
        return value

    def listed() -> tuple[int, ...]:
        return tuple(word() for _ in range(word()))

    if word() != _MAGIC:
        raise HarnessError("the plugin was written by another version of harness")
    workspace, inputs = word() * 256, listed()
    outputs = tuple((word(), listed()) for _ in range(word()))
    launches = tuple(Launch(bytes(listed()).decode(), word(), word()) for _ in range(word()))
    return Recipe(workspace, inputs, outputs, launches, np.array(listed(), np.int32).tobytes())
