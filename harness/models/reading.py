"""Reading a model's file, and recognising what failed downloads leave in its place."""

import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.support.errors import InputError
from harness.support.files import read_bytes
from harness.support.limits import MAX_FILE_BYTES, require_within
from harness.tasks.preprocess import Size

_ZIP = rb"PK\x03\x04"
_WRONG_CONTENT = {
    rb"\Z": "the file is empty",
    rb"version https://git-lfs": "it is a Git LFS pointer; fetch the real file with `git lfs pull`",
    rb"(\xef\xbb\xbf)?\s*<(!doctype|html|head|body|\?xml)": "it is an HTML page, so its download failed",
    _ZIP: "it is a zip archive or a PyTorch checkpoint",
    rb"\x1f\x8b\x08": "it is a gzip archive; unpack it",
}


def read_model_file(path: Path, kind: str, limit: int = MAX_FILE_BYTES, archive: bool = False) -> bytes:
    """`kind` is what it should be, such as `an ONNX model`."""
    with suppress(OSError, ValueError):  # Reading it reports the cause.
        status = path.stat()
        if not (stat.S_ISREG(status.st_mode) or stat.S_ISDIR(status.st_mode)):
            raise InputError(f"{path}: not {kind}: it is a pipe or a device, which may never end")
        require_within(f"{path}: too large for {kind}: it has", status.st_size, limit, "bytes")
    data = read_bytes(path)
    for start, cause in _WRONG_CONTENT.items():
        if re.match(start, data[:1024], re.IGNORECASE) and not (archive and start == _ZIP):
            raise InputError(f"{path}: not {kind}: {cause}")
    return data


def rounded_up(size: Size, stride: int) -> Size:
    return Size(*(side + -side % stride for side in size))


def size_advice(size: Size, stride: int) -> str:
    return (
        f"it cannot run at {size}, as its sides must be multiples of {stride}; use {rounded_up(size, stride)}"
    )


@contextmanager
def naming_file(path: Path) -> Iterator[None]:
    """Name the file in the block's `InputError`. Any other error is a fault of ours, and passes."""
    try:
        yield
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
