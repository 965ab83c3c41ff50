"""A trial's `checksums.json`, by which damage to its other files is noticed."""

import hashlib
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from pydantic import TypeAdapter

from harness.support.digests import file_digest
from harness.support.errors import InputError
from harness.support.files import content_key, read_bytes, read_json, write_bytes, write_json

CHECKSUMS = "checksums.json"


@dataclass(frozen=True)
class _Checksum:
    bytes: int
    sha256: str


@dataclass(frozen=True)
class _Listing:
    files: dict[str, _Checksum]
    key: str
    """Of `files`, so that damage to the list is not taken for damage to a file in it."""


_LISTING, _ANY = TypeAdapter(_Listing), TypeAdapter(object)


def write_checksums(trial: Path, names: Iterable[str]) -> None:
    _write(trial, {name: _checksum(trial / name) for name in sorted(names)})


def write_checked(path: Path, data: bytes) -> None:
    """Write a file of a trial. If the trial has checksums already, keep them true."""
    write_bytes(path, data)
    if listed := _listed(path.parent):
        _write(path.parent, {**listed, path.name: _checksum(path)})


def read_checked(path: Path) -> bytes | None:
    """Return a file of a trial, or None if the trial never had it. Raise if it is damaged or gone."""
    expected = None
    with suppress(InputError):  # A damaged list costs only the check.
        expected = _listed(path.parent).get(path.name)
    if not path.exists():
        if expected:
            raise InputError(f"{path}: it is missing")
        return None
    data = read_bytes(path)
    _compare(path, expected, _Checksum(len(data), hashlib.sha256(data).hexdigest()))
    return data


def require_intact(trial: Path) -> None:
    """Raise if any file of a trial is damaged or gone, or if its list of checksums is damaged."""
    for name, expected in _listed(trial).items():
        try:
            _compare(trial / name, expected, _checksum(trial / name))
        except OSError as error:
            raise InputError(f"{trial / name}: cannot read it: {error.strerror}") from None


def _compare(path: Path, expected: _Checksum | None, found: _Checksum) -> None:
    """Damage that keeps a JSON file valid also keeps its size. An editor or Git's line ends do not."""
    if expected and expected != found:
        rewritten = path.suffix == ".json" and found.bytes != expected.bytes
        if not (rewritten and _parses(path)):
            raise InputError(f"{path}: damaged: its checksum is not the one that was stored with it")


def _parses(path: Path) -> bool:
    with suppress(InputError):
        read_json(path, _ANY, "damaged")
        return True
    return False


def _checksum(path: Path) -> _Checksum:
    return _Checksum(path.stat().st_size, file_digest(path))


def _listed(trial: Path) -> dict[str, _Checksum]:
    """Trials from before version 0.3.1 have none."""
    return _parsed(path, read_bytes(path)) if (path := trial / CHECKSUMS).exists() else {}


@lru_cache(1)  # A row takes several files of one trial.
def _parsed(path: Path, data: bytes) -> dict[str, _Checksum]:
    listing = read_json(path, _LISTING, "damaged", data)
    if listing.key != content_key(listing.files):
        raise InputError(f"{path}: damaged: its own checksum is wrong")
    return listing.files


def _write(trial: Path, files: dict[str, _Checksum]) -> None:
    write_json(trial / CHECKSUMS, _Listing(files, content_key(files)))
