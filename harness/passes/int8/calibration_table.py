"""TensorRT's calibration caches, `calib.table`: a header, then a tensor's name and its scale on each line."""

import re
import struct
from collections.abc import Mapping
from pathlib import Path

from harness.graph.names import INPUT
from harness.models.reading import read_model_file
from harness.support.errors import InputError
from harness.support.limits import MAX_TABLE_BYTES

TABLE = "calib.table"
Scales = Mapping[str, float]


def read_table(path: Path) -> Scales:
    data = read_model_file(path, "a calibration table", MAX_TABLE_BYTES)
    header, *lines = data.decode("utf-8-sig", "replace").splitlines() or [""]
    if not re.fullmatch(r"TRT-\d+-\w+", header.strip()):
        raise InputError(
            f"{path}: not a calibration table: it should start like TRT-8601-EntropyCalibration2"
        )
    scales = {}
    for number, line in enumerate(lines, start=2):
        if match := re.fullmatch(r"(.+): ([0-7]?[0-9a-f]{1,7})", line.strip(), re.IGNORECASE):
            scales[match[1]] = struct.unpack(">f", int(match[2], 16).to_bytes(4, "big"))[0]
        elif line.strip():
            raise InputError(
                f"{path}:{number}: expected a tensor's name and a scale in hex, not {line[:60]!r}"
            )
    return {name: scale for name, scale in scales.items() if 0 < scale < float("inf")}


def table_from_scales(scales: Scales, version: str) -> bytes:
    major, minor, patch = (int(part) for part in version.split(".")[:3])
    number = major * 1000 + minor * 100 + patch if major < 10 else major * 10000 + minor * 100 + patch
    lines = (f"{name}: {struct.pack('>f', scale).hex()}\n" for name, scale in scales.items())
    return f"TRT-{number}-EntropyCalibration2\n{''.join(lines)}".encode()


def renamed(scales: Scales, old: str, new: str) -> Scales:
    """An export's input has a name of its own, and its other tensors keep theirs."""
    return {new if name == old else name: scale for name, scale in scales.items()}


def copy_table(table: Path, target: Path, input_name: str, version: str) -> None:
    """Write a table of ours for the source model, as DeepStream reads it."""
    target.write_bytes(table_from_scales(renamed(read_table(table), INPUT, input_name), version))
