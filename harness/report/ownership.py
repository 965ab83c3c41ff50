"""A report folder's record of the files that harness wrote. No other file there is replaced or deleted.

Each file has a marker in `.written/`, named after the file's path and content. The marker is made first, so
the record holds after a kill, and it has no time stamp, so it holds in a copy. An edited file is the user's.
"""

import hashlib
import json
import os
from collections.abc import Iterator, Set
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from filelock import FileLock

from harness.support.console import say
from harness.support.digests import file_digest
from harness.support.files import (
    STAGED,
    content_key,
    numbered_paths,
    remove,
    write_bytes,
)

VARIABLE = "HARNESS_REPORT"
"""Tells a notebook's kernel which report it is rendering."""
_OLD_LIST = ".written.json"
_OLD_SETS = ((".pdf", ".svg", ".png"), (".tex", ".md", ".csv"), (".ipynb", ".html"))


class Written(NamedTuple):
    path: Path
    wanted: Path
    """It differs if a file of the user's has that name."""
    marker: Path


class ReportFolder:
    def __init__(self, path: Path) -> None:
        self.path, self.private = path, path / ".written"

    def is_known(self) -> bool:
        return self.private.is_dir() or (self.path / _OLD_LIST).exists()

    def lock(self) -> FileLock:
        self.private.mkdir(parents=True, exist_ok=True)
        return FileLock(self.private / "lock")

    def write(self, wanted: Path, data: bytes) -> Path:
        """Return where it went: to `wanted`, or to `<stem>-2` and so on if that is the user's."""
        path = next(x for x in numbered_paths(wanted) if not os.path.lexists(x) or self._owns(x))
        names = json.dumps([self._name(path), self._name(wanted)])
        write_bytes(self._marker(path, hashlib.sha256(data).hexdigest()), names.encode())
        write_bytes(path, data)
        return path

    def written(self) -> Iterator[Written]:
        """Yield what was written, even if it has since been changed. A damaged marker is passed over."""
        for marker in sorted(self.private.glob(f"*-{'?' * 64}")):
            with suppress(OSError, ValueError, TypeError):
                path, wanted = (self.path / name for name in json.loads(marker.read_bytes()))
                if marker.name.startswith(content_key(self._name(path))):
                    yield Written(path, wanted, marker)

    def clear(self, keep: Set[Path]) -> None:
        """Delete the last report, so that nothing outdated is left however the next one ends.

        The files to `keep`, by their resolved paths, become the user's.
        """
        self._clear_old_report(keep)
        written = list(self.written())
        for item in written:
            if self._owns(item.path) and item.path.resolve() not in keep:
                item.path.unlink()
        folders = {self.private, *(item.path.parent for item in written if self._is_inside(item.path))}
        half_written = [path for folder in folders for path in folder.glob(STAGED) if path.is_file()]
        for path in (*half_written, *self.private.glob("*.ipynb"), *(item.marker for item in written)):
            remove(path)

    def _name(self, path: Path) -> str:
        return path.relative_to(self.path).as_posix()

    def _marker(self, path: Path, digest: str) -> Path:
        return self.private / f"{content_key(self._name(path))}-{digest}"

    def _is_inside(self, path: Path) -> bool:
        return path.is_relative_to(self.path) and ".." not in path.relative_to(self.path).parts

    def _is_plain_file(self, path: Path) -> bool:
        return self._is_inside(path) and path.is_file() and not path.is_symlink()

    def _owns(self, path: Path) -> bool:
        return self._is_plain_file(path) and self._marker(path, file_digest(path)).exists()

    def _clear_old_report(self, keep: Set[Path]) -> None:
        """Version 0.3.0 listed every file that changed while it rendered, the user's too, by time stamp."""
        stamps: dict[str, object] = {}
        with suppress(OSError, ValueError, TypeError):
            stamps = dict(json.loads((self.path / _OLD_LIST).read_bytes()))
        ours = [x for x in stamps if _is_old_output(x, stamps) and self._is_plain_file(self.path / x)]
        ours = [name for name in ours if (self.path / name).resolve() not in keep]
        if unchanged := [name for name in ours if (self.path / name).stat().st_mtime_ns == stamps[name]]:
            for name in unchanged:
                (self.path / name).unlink()
        elif ours:  # In a copy, nothing shows which were edited.
            kept = next(x for x in numbered_paths(self.path / "previous") if not os.path.lexists(x))
            for name in ours:
                (kept / name).parent.mkdir(parents=True, exist_ok=True)
                (self.path / name).rename(kept / name)
            say(f"Moved the report of an earlier version to {kept}, in case any of it was edited")
        for name in (_OLD_LIST, ".rendered"):
            (self.path / name).unlink(missing_ok=True)


def _is_old_output(name: str, listed: dict[str, object]) -> bool:
    """It wrote each figure, table and notebook in all of its formats."""
    path = PurePosixPath(name)
    return name in ("index.html", "methods.md", "methods.tex") or any(
        path.suffix in suffixes and all(str(path.with_suffix(suffix)) in listed for suffix in suffixes)
        for suffixes in _OLD_SETS
    )


def write_output(path: Path, data: bytes) -> Path:
    """Write a figure or a table, and return where it went. While a report renders, it goes on its record."""
    report, whole = os.environ.get(VARIABLE), Path(os.path.abspath(path))  # noqa: PTH100
    if report and whole.is_relative_to(report):
        return ReportFolder(Path(report)).write(whole, data)
    write_bytes(path, data)
    return path


RENDERED = "rendered"
"""In a report's private folder: a key of what it was rendered from."""
