"""A TensorRT engine that was built elsewhere: its file, and what must be known to run it."""

import hashlib
import json
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from pydantic import TypeAdapter

from harness.models.reading import read_model_file
from harness.support.errors import InputError
from harness.support.files import read_optional

SUFFIXES = (".engine", ".plan", ".trt")
_KERNELS = {
    "int8": rb"xmma_\w{0,80}_i8[if]\d+_|_i8816cudnn|_int8x4_|icudnn_int8",
    "fp16": rb"xmma_\w{0,80}_f16f16_|_h(884|1688|16816)(cudnn|gemm)|_fp16x2_hcudnn",
    "tf32": rb"xmma_\w{0,80}_tf32f32_",
    "fp32": rb"xmma_\w{0,80}_f32f32_f32f32_|_scudnn_",
}
"""Parts of the names of TensorRT's convolution kernels, which a plan holds whatever its verbosity."""


class Port(NamedTuple):
    """An input or output."""

    name: str
    shape: tuple[int, ...]
    """For one image."""
    dtype: str


@dataclass(frozen=True)
class Wiring:
    """How to feed and read an engine at one input size."""

    image: Port
    channels_last: bool
    constants: tuple[tuple[Port, tuple[int, ...]], ...]
    """The other inputs, each with the values that fill it in turn."""
    outputs: tuple[Port, ...]
    heads: tuple[str, ...] = ()
    """The outputs that our plugin reads, in its order."""
    y_first: str | None = None
    """An output of boxes that has y before x."""
    libraries: tuple[tuple[str, str], ...] = ()
    """The path and SHA-256 of each plugin library of the user's."""
    host: Literal["cpp", "python"] | None = None
    """For our own plugins inside it."""
    profile: int = 0


@dataclass(frozen=True)
class ReadyEngine:
    sha256: str
    wiring: Wiring
    batches: Mapping[int, tuple[int, int, int]]
    """The least, best and greatest batch of each optimization profile that takes the input size."""
    sizes: str
    """Those that it takes, in words."""
    precision: str | None
    layers: tuple[tuple[str, str], ...]
    """The name and kind of each."""


@dataclass(frozen=True)
class ExportFacts:
    """What `harness export` writes beside an engine, since the engine cannot say it."""

    sha256: str
    precision: str
    host: Literal["cpp", "python"]
    preprocess: dict[str, Any]
    names: tuple[str, ...] | None
    score: float
    nms: bool = True


EXPORT_FACTS = TypeAdapter(ExportFacts)


class EngineFile(NamedTuple):
    plan: bytes
    metadata: dict[str, str]
    """Ultralytics', in the form that its ONNX files have."""

    @property
    def sha256(self) -> str:
        return hashlib.sha256(self.plan).hexdigest()

    @property
    def precision(self) -> str | None:
        """The lowest that any convolution runs in."""
        return next((name for name, pattern in _KERNELS.items() if re.search(pattern, self.plan)), None)


def is_engine(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def read_engine(path: Path) -> EngineFile:
    """Ultralytics puts the length of some JSON, and that JSON, in front of the plan."""
    data = read_model_file(path, "a TensorRT engine")
    if data[4:5] != b"{":
        return EngineFile(data, {})
    end = 4 + int.from_bytes(data[:4], "little")
    try:
        header = json.loads(data[4:end])
    except (ValueError, RecursionError):
        raise InputError(f"{path}: not a TensorRT engine, or its metadata is cut short") from None
    if not data[end:]:
        raise InputError(f"{path}: it is cut short: no engine follows its metadata")
    if isinstance(names := header.get("names"), dict):  # JSON has made their indices text.
        header["names"] = {int(key) if key.isdecimal() else key: name for key, name in names.items()}
    return EngineFile(data[end:], {key: str(value) for key, value in header.items()})


def facts_path(engine: Path) -> Path:
    return engine.with_name("model.json")


def export_facts(path: Path, file: EngineFile) -> ExportFacts | None:
    """Call this only for an engine that holds our plugins, since the file's name is a common one."""
    facts = read_optional(facts_path(path), EXPORT_FACTS)
    return facts if facts and facts.sha256 == file.sha256 else None
