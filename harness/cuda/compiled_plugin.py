"""A compiled plugin as 32-bit words, which travel in an engine and in an ONNX node's attribute `recipe`.

The words are: a magic number; the workspace for one image, in units of 256 bytes; the list of input types;
the number of outputs, each a type and a list of sizes; the number of launches, each a list of the
characters of a kernel's name, blocks and threads; and the list of the cubin's words. A list starts with its
length. `plugins/host/compiled_plugin.h` reads the same.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from harness.cuda.program import TENSOR_TYPES, Launch, Plugin
from harness.support.arrays import Ints
from harness.support.errors import HarnessError

_MAGIC = int.from_bytes(b"HRP1", "little")
TYPE_CODES = {name: x.type_code + 256 * x.format_code for name, x in TENSOR_TYPES.items()}
"""TensorRT's `DataType` is the lowest byte, and its `TensorFormat` the next."""


@dataclass(frozen=True)
class CompiledPlugin:
    workspace_bytes: int
    input_types: tuple[int, ...]
    outputs: tuple[tuple[int, tuple[int, ...]], ...]
    """The type and the shape, for one image."""
    launches: tuple[Launch, ...]
    cubin: bytes


def compiled_from_plugin(plugin: Plugin, cubin: bytes) -> CompiledPlugin:
    inputs = tuple(TYPE_CODES[dtype] for dtype in plugin.inputs)
    outputs = tuple((TYPE_CODES[item.dtype], item.shape) for item in plugin.outputs)
    return CompiledPlugin(
        plugin.workspace_bytes, inputs, outputs, plugin.program.launches, cubin + bytes(-len(cubin) % 4)
    )


def words_from_compiled(compiled: CompiledPlugin) -> Ints:
    def listed(items: Sequence[int]) -> list[int]:
        return [len(items), *items]

    words = [_MAGIC, compiled.workspace_bytes // 256, *listed(compiled.input_types), len(compiled.outputs)]
    for code, shape in compiled.outputs:
        words += [code, *listed(shape)]
    words.append(len(compiled.launches))
    for kernel, blocks, threads in compiled.launches:
        words += [*listed(kernel.encode()), blocks, threads]
    return np.array(words + listed(np.frombuffer(compiled.cubin, np.int32).tolist()), np.int32)


def compiled_from_words(words: Ints) -> CompiledPlugin:
    remaining = iter(words.tolist())

    def word() -> int:
        value: int | None = next(remaining, None)
        if value is None:
            raise HarnessError("the compiled plugin is cut short")
        return value

    def listed() -> tuple[int, ...]:
        return tuple(word() for _ in range(word()))

    if word() != _MAGIC:
        raise HarnessError("the plugin was written by another version of harness")
    workspace, inputs = word() * 256, listed()
    outputs = tuple((word(), listed()) for _ in range(word()))
    launches = tuple(Launch(bytes(listed()).decode(), word(), word()) for _ in range(word()))
    return CompiledPlugin(workspace, inputs, outputs, launches, np.array(listed(), np.int32).tobytes())


PLUGIN_NAMES = (
    "YoloDecode",
    "NMS",
    "DetectionPostProcess",
    "TableDecode",
    "LevelDecode",
    "Stem",
    "Masks",
    "Keypoints",
)
PLUGIN_VERSION = "harness.1"
