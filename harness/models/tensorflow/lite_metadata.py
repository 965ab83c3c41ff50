"""What the `tflite` package does not read: the labels and normalisation that a model's metadata holds."""

import zipfile
import zlib
from io import BytesIO
from typing import Any

from flatbuffers import encode, number_types, packer
from flatbuffers.table import Table
from numpy.typing import NDArray

from harness.support.errors import InputError
from harness.support.limits import MAX_TEXT_BYTES, require_within

# Field numbers in TFLite's schema.fbs and metadata_schema.fbs.
_BUILTIN_CODE, _SUBGRAPHS, _INPUT_TENSORS, _PROCESS_UNITS, _UNIT_TYPE, _UNIT_OPTIONS = 3, 3, 2, 4, 0, 1
_NORMALISATION = 1


def _slot(field: int) -> int:
    return 4 + 2 * field


def _tables(table: Table, field: int) -> list[Table]:
    offset = table.Offset(_slot(field))
    count = table.VectorLen(offset) if offset else 0
    return [Table(table.Bytes, table.Indirect(table.Vector(offset) + 4 * index)) for index in range(count)]


def operator_code(entry: Any) -> int:
    """Old files fill in only the deprecated field, and some new ones only the other."""
    newer = entry._tab.GetSlot(_slot(_BUILTIN_CODE), 0, number_types.Int32Flags)
    return int(max(newer, entry.DeprecatedBuiltinCode()))


def read_normalisation(metadata: bytes) -> tuple[NDArray[Any], NDArray[Any]] | None:
    """Return the mean and standard deviation of the image input."""
    if not metadata:
        return None
    root = Table(metadata, encode.Get(packer.uoffset, metadata, 0))
    images = [
        tensor for graph in _tables(root, _SUBGRAPHS)[:1] for tensor in _tables(graph, _INPUT_TENSORS)[:1]
    ]
    for unit in (unit for image in images for unit in _tables(image, _PROCESS_UNITS)):
        if unit.GetSlot(_slot(_UNIT_TYPE), 0, number_types.Uint8Flags) == _NORMALISATION:
            options = Table(metadata, unit.Indirect(unit.Pos + unit.Offset(_slot(_UNIT_OPTIONS))))
            mean, spread = (
                options.GetVectorAsNumpy(number_types.Float32Flags, options.Offset(_slot(field)))
                for field in (0, 1)
            )
            return mean, spread
    return None


def read_labels(data: bytes) -> tuple[str, ...] | None:
    """The label file is in a zip archive at the end of the model. Any others are translations."""
    try:
        if not zipfile.is_zipfile(BytesIO(data)):
            return None
        archive = zipfile.ZipFile(BytesIO(data))
        texts = [_unpacked(archive, entry) for entry in archive.infolist()[:1]]
    except (zipfile.BadZipFile, RuntimeError, EOFError, OSError, ValueError, zlib.error) as error:
        raise InputError(f"its label file is damaged: {error}") from None
    lines = b"".join(texts).decode("utf-8-sig", "replace").strip().splitlines()
    return tuple(line.strip() for line in lines) or None


def _unpacked(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    require_within("its label file has", entry.file_size, MAX_TEXT_BYTES, "bytes")
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):  # Only these stop at a size.
        raise InputError(f"its label file is packed by method {entry.compress_type}, which is not supported")
    with archive.open(entry) as file:
        return file.read(MAX_TEXT_BYTES)
