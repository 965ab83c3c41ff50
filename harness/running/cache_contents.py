"""What the cache holds, and which of it to remove.

`HARNESS_CACHE` may name a folder that holds other things too, so only names that harness gives are entries.
"""

import json
import re
import time
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from harness.data.download import Download
from harness.models import zoo
from harness.support.cache_checksums import checksum_file
from harness.support.files import STAGED, cache_dir, remove

_KEY, _SHA256 = "[0-9a-f]{20}", "[0-9a-f]{64}"
_FILES = [file for model in zoo.MODELS.values() for file in (model.model, model.weights)]
_PUBLISHED = "|".join(
    re.escape(file.name)
    for file in (*_FILES, zoo.COCO_ANNOTATIONS, zoo.COCO_IMAGES)
    if isinstance(file, Download)
)
KINDS = {
    "engines": _KEY,
    "checkpoints": _KEY,
    "graphs": rf"{_SHA256}\.onnx",
    "tuning": rf"{_KEY}\.(json|table)",
    "timing": rf"{_KEY}\.cache",
    "kernels": rf"{_KEY}\.cubin",
    "hosts": rf"{_KEY}(\.passed)?",
    "received": rf"{_SHA256}(\.\w+)?",
    "models": _PUBLISHED,
    "downloads": _PUBLISHED,
    "data": r"shapes-\d+|val2017|instances_val2017\.json",
}
FETCHED = ("downloads", "data")
"""These may take a network to get again."""
LEFTOVERS = "leftovers"
"""What killed runs left half written, and the logs of builds that left no entry."""


@dataclass(frozen=True)
class Entry:
    kind: str
    path: Path
    bytes: int
    used: float
    """When, in seconds since the epoch."""
    about: str | None = None


def list_entries() -> list[Entry]:
    """Return them with the most recently used first."""
    return sorted((entry for kind in KINDS for entry in _entries(kind)), key=lambda entry: -entry.used)


def _entries(kind: str) -> Iterator[Entry]:
    paths = list(cache_dir(kind).glob("*"))
    ours = {path for path in paths if re.fullmatch(KINDS[kind], path.name)}
    logs = {_log_of(path) for path in ours}
    for path in paths:
        stray = fnmatchcase(path.name, STAGED) or (
            re.fullmatch(rf"{_KEY}\.log", path.name) and path not in logs
        )
        with suppress(FileNotFoundError):  # A run has just renamed it.
            if path in ours or stray:
                about = _describe_engine(path) if kind == "engines" else None
                yield Entry(LEFTOVERS if stray else kind, path, _size(path), path.lstat().st_mtime, about)


def _log_of(entry: Path) -> Path:
    return entry.with_suffix(".log")


def _size(path: Path) -> int:
    files = path.rglob("*") if path.is_dir() and not path.is_symlink() else [path]
    return sum(file.lstat().st_size for file in files if not file.is_dir())


def _describe_engine(folder: Path) -> str | None:
    with suppress(OSError, ValueError, LookupError, TypeError):
        record = json.loads((folder / "engine.json").read_bytes())
        platform, batches = record["platform"], "batch {min}/{opt}/{max}".format(**record["profile"])
        parts = (record.get("model"), platform["backend"], record["precision"], batches, platform["device"])
        return ", ".join(filter(None, parts))
    return None


def choose(
    entries: Sequence[Entry], kinds: Collection[str], days: float | None, max_bytes: int | None
) -> list[Entry]:
    """Of these kinds, return those unused for so many days, then the oldest until the whole cache fits."""
    chosen, total, now = [], sum(entry.bytes for entry in entries), time.time()
    for entry in sorted(entries, key=lambda entry: (entry.kind != LEFTOVERS, entry.used)):
        old = days is not None and max(now - entry.used, 0) >= days * 86400
        too_much = max_bytes is not None and total > max_bytes
        if entry.kind == LEFTOVERS or (entry.kind in kinds and (old or too_much)):
            chosen.append(entry)
            total -= entry.bytes
    return chosen


def delete(entry: Entry) -> None:
    remove(entry.path)
    remove(checksum_file(entry.path))
    if re.fullmatch(_KEY, entry.path.stem):
        remove(_log_of(entry.path))
        remove(entry.path.with_suffix(".lock"))
