"""Checksums of cache entries, so that a damaged one counts as missing and is made again."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from harness.support.digests import file_digest, file_digests
from harness.support.files import cache_dir, content_key, staged, write_bytes


def checksum_file(entry: Path) -> Path:
    """The folder keeps its name, or every download would be checked again."""
    return cache_dir("seals") / content_key(entry.parent.name, entry.name)


def _checksum(entry: Path) -> bytes:
    if not entry.is_dir():
        return file_digest(entry).encode()
    files = sorted(path for path in entry.rglob("[!.]*") if path.is_file())
    return content_key([str(path.relative_to(entry)) for path in files], file_digests(files)).encode()


def mark_used(entry: Path) -> None:
    """Pruning goes by this time, since many file systems keep no time of access."""
    with suppress(OSError):
        os.utime(entry)


def is_intact(entry: Path) -> bool:
    """Whether a file or folder is there as `staged_entry` left it. Asking counts as using it."""
    with suppress(OSError):
        if checksum_file(entry).read_bytes() == _checksum(entry):
            mark_used(entry)
            return True
    return False


def has_digest(entry: Path, digest: str) -> bool:
    """The same for a file that is named after its SHA-256, and so needs no checksum."""
    with suppress(OSError):
        if file_digest(entry) == digest:
            mark_used(entry)
            return True
    return False


@contextmanager
def staged_entry(entry: Path) -> Iterator[Path]:
    """Yield a temporary name, as `staged` does, for a file or folder of the cache."""
    with staged(entry) as temporary:
        yield temporary
        write_bytes(checksum_file(entry), _checksum(temporary))


def write_entry(entry: Path, data: bytes) -> None:
    with staged_entry(entry) as temporary:
        temporary.write_bytes(data)


def read_entry(entry: Path) -> bytes | None:
    return entry.read_bytes() if is_intact(entry) else None
