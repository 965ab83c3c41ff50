"""A cfg's float32 values in layer order: Darknet's binary .weights, or DeepStream-Yolo's text .wts."""

import math
import re
import struct
from pathlib import Path

import numpy as np

from harness.models.reading import read_model_file
from harness.support.arrays import Floats
from harness.support.errors import InputError
from harness.support.limits import MAX_WTS_BYTES


class Weights:
    """Hands out a file's values in order, or seeded random ones if there is no file."""

    def __init__(self, cfg: Path, path: Path | None) -> None:
        self._cfg, self._path = cfg, path
        self.is_text = path is not None and path.suffix.lower() == ".wts"
        """Such a file has PyTorch's order within a layer."""
        self._body, self.first_name = memoryview(b""), ""
        if path and self.is_text:
            self._body, self.first_name = _text_body(path)
        elif path:
            self._body = _body(path)
        self._values = np.frombuffer(self._body, "<f4", count=len(self._body) // 4)
        self._random = np.random.default_rng(0)
        self.taken = 0

    def take(self, *shape: int, mean: float = 0.0, spread: float = 0.0) -> Floats:
        """Return the next values. `mean` and `spread` describe the random ones."""
        start, self.taken = self.taken, self.taken + math.prod(shape)
        if self._path is None:
            return self._random.standard_normal(shape, np.float32) * np.float32(spread) + np.float32(mean)
        return self._values[start : self.taken].reshape(shape)

    def require_finite(self, line: int, *arrays: Floats) -> None:
        if not all(np.isfinite(array).all() for array in arrays):
            layer = (
                f"{self._path}: the layer at {self._cfg}:{line}" if self._path else f"{self._cfg}:{line}: it"
            )
            raise InputError(f"{layer} has NaN, infinity or a negative variance")

    def check(self) -> None:
        """The exact count is the only evidence that a cfg and a weights file belong together."""
        if self._path is not None and len(self._body) != 4 * self.taken:
            fault = "short" if len(self._body) < 4 * self.taken else "long"
            stray = f" and {len(self._body) % 4} stray bytes" if len(self._body) % 4 else ""
            raise InputError(
                f"{self._path}: the weights file is too {fault}: {self._cfg} needs {self.taken} values, "
                f"but it holds {len(self._values)}{stray}. It is damaged, or belongs to another cfg"
            )


class CountedWeights(Weights):
    """Only counts. A single value stands in for each array, so the graph is of no use."""

    def __init__(self, source: Weights) -> None:
        vars(self).update(vars(source))  # Its file is not read again.

    def take(self, *shape: int, mean: float = 0.0, spread: float = 0.0) -> Floats:
        self.taken += math.prod(shape)
        return np.ones([1] * len(shape), np.float32)

    def require_finite(self, line: int, *arrays: Floats) -> None:
        """Stand-ins say nothing about the real values."""


def _text_body(path: Path) -> tuple[memoryview, str]:
    """Return the values, and the name of the first tensor. Each line has a name, a count and hex words."""
    lines = read_model_file(path, "a .wts file", MAX_WTS_BYTES).removeprefix(b"\xef\xbb\xbf").splitlines()
    if not lines or not re.fullmatch(rb"\d{1,18}", lines[0].strip()):
        raise InputError(f"{path}: not a .wts file: its first line should be the number of tensors")
    names, values = [], bytearray()
    for number, line in enumerate(lines[1:], start=2):
        if not line.strip():
            continue
        try:
            name, count, *rest = line.decode().split(maxsplit=2)
            size, words = int(count), bytes.fromhex("".join(rest))
        except ValueError:
            raise InputError(
                f"{path}:{number}: damaged or cut short: expected a name, a count and 8-digit hex words"
            ) from None
        if len(words) != 4 * size:
            raise InputError(
                f"{path}:{number}: {name[:200]} should hold {size} values, but has {len(words) // 4}"
            )
        names.append(name)
        values += np.frombuffer(words, ">u4").astype("<u4").data
    if len(names) != int(lines[0]):
        raise InputError(f"{path}: cut short or damaged: it holds {len(names)} of {int(lines[0])} tensors")
    return memoryview(values), names[0] if names else ""


def _body(path: Path) -> memoryview:
    data = read_model_file(path, "a Darknet weights file")
    if len(data) < 20:
        raise InputError(
            f"{path}: the weights file is too short: {len(data)} bytes do not even hold a header"
        )
    major, minor = struct.unpack_from("<2I", data)
    if max(major, minor) >= 1000:
        raise InputError(f"{path}: not a Darknet weights file: it starts with {data[:24]!r}")
    return memoryview(data)[20 if major * 10 + minor >= 2 else 16 :]
