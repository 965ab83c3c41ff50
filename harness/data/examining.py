"""What is found out about each image file before a run. Helper processes load this, so it imports little."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from harness.data.headers import Header, read_header
from harness.support.digests import file_digest
from harness.support.errors import InputError


class Examined(NamedTuple):
    stamp: object
    digest: str
    header: Header


def examine(paths: Sequence[str], report: object = None) -> list[Examined]:
    """Take names, which pass between processes faster than paths do."""
    return [Examined(file_stamp(path), image_digest(path), read_header(path)) for path in map(Path, paths)]


def file_stamp(path: Path) -> object:
    """Unlike the time of modification, that of the last change cannot be set back."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def image_digest(path: Path) -> str:
    try:
        return file_digest(path)
    except OSError as error:
        raise InputError(f"{path}: cannot read the image: {error.strerror}") from None
