"""The SHA-256 of files."""

import hashlib
from collections.abc import Iterable
from pathlib import Path

from harness.support.waiting import map_in_threads

FILES_AT_ONCE = 32
"""What one thread takes, when many small files are read."""


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def file_digests(paths: Iterable[Path]) -> list[str]:
    return list(map_in_threads(file_digest, paths, FILES_AT_ONCE))
