"""Where things are kept, and how files are read, hashed and safely written."""

import hashlib
import json
import os
import shutil
import unicodedata
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from itertools import count
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from harness.support.errors import InputError, is_full_disk

Parsed = TypeVar("Parsed")
STAGED = f".{'[0-9a-f]' * 32}.tmp"
"""Matches what `staged` leaves behind when its process is killed."""


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~`. An unknown user's is left as it is, to be reported like any path that does not exist."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def as_stored(path: Path) -> Path:
    """An accent can be one character or two, and a name that has been on a Mac often has the other form."""
    if str(path).isascii() or os.path.exists(path):  # noqa: PTH110
        return path
    parent = as_stored(path.parent)
    forms = (parent / unicodedata.normalize(form, path.name) for form in ("NFC", "NFD"))
    return next(filter(os.path.exists, (parent / path.name, *forms)), path)


def cache_dir(part: str = "") -> Path:
    """Return a folder of the cache, which may not exist yet."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "harness"
    return user_path(os.environ.get("HARNESS_CACHE") or default).absolute() / part


def shipped_dir(name: str) -> Path:
    """Return `experiments`, `notebooks` or `plugins`: inside an installed wheel, or beside a checkout."""
    package = Path(__file__).parents[1]
    installed = package / "shipped" / name
    return installed if installed.is_dir() else package.parent / name


@cache
def plugins_key() -> str:
    return content_key(plugin_sources())


def plugin_sources() -> dict[str, str]:
    """Return the text of every CUDA and C++ source, by file name."""
    paths = sorted(shipped_dir("plugins").rglob("*"))
    return {
        path.name: path.read_text("utf-8") for path in paths if path.suffix in (".cu", ".cuh", ".cpp", ".h")
    }


def read_bytes(path: Path, limit: int | None = None) -> bytes:
    try:
        with path.open("rb") as file:
            data = file.read(limit and limit + 1)
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None
    except ValueError as error:
        raise InputError(f"{str(path)!r}: not a file name: {error}") from None
    if limit and len(data) > limit:
        raise InputError(f"{path}: it has more than the limit of {limit:,} bytes")
    return data


def read_text(path: Path, limit: int | None = None) -> str:
    """Read UTF-8, or the UTF-16 that PowerShell writes."""
    return _decoded(path, read_bytes(path, limit))


def _decoded(path: Path, data: bytes) -> str:
    try:
        return data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not a UTF-8 text file (byte {error.start} is invalid)") from None


def read_json(path: Path, shape: TypeAdapter[Parsed], fault: str, data: bytes | None = None) -> Parsed:
    """Parse and validate in one pass, which builds nothing for the keys that `shape` lacks.

    `data` is the file's content, if that has been read already.
    """
    try:
        return shape.validate_json(read_text(path) if data is None else _decoded(path, data))
    except ValidationError as error:
        raise InputError(f"{path}: {fault}: {first_fault(error)}") from None


def first_fault(error: ValidationError, start: int = 0) -> str:
    """Say where in a JSON file it is. If only a part of a list was checked, that begins at `start`."""
    first = error.errors(include_input=False)[0]
    parts = [x + start if not depth and isinstance(x, int) else x for depth, x in enumerate(first["loc"])]
    place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in parts)
    return f"{place.lstrip('.') or 'top level'}: {first['msg']}"


def read_optional(path: Path, shape: TypeAdapter[Parsed]) -> Parsed | None:
    """Read a JSON file of ours that need not be there."""
    return read_json(path, shape, "damaged") if path.exists() else None


def _plain(value: object) -> object:
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else vars(value)


def content_key(*parts: object) -> str:
    """Return a short name for plain values. Of a dataclass only the values count, not its fields' names."""
    text = json.dumps(
        parts, sort_keys=True, default=lambda x: _plain(x) if isinstance(x, bytes) else [*vars(x).values()]
    )
    return hashlib.sha256(text.encode()).hexdigest()[:20]


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` if the block succeeds, so nobody sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = temporary_in(path.parent)
    try:
        yield temporary
        commit(temporary, path)
    except OSError as error:
        if is_full_disk(error):
            error.filename = str(path)  # A failed write names no file, or else the temporary one.
        raise
    finally:
        remove(temporary)


def temporary_in(folder: Path) -> Path:
    return folder / f".{uuid.uuid4().hex}.tmp"


def commit(temporary: Path, path: Path) -> None:
    """Move a file or folder into place. It reaches the disk first, or a power cut could leave it empty."""
    for item in (*temporary.glob("*"), temporary):
        _flush(item)
    if temporary.is_dir() or path.is_dir():
        remove(path)
    temporary.replace(path)
    _flush(path.parent)


def _flush(path: Path) -> None:
    try:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
    except OSError as error:  # Not every file system can do it, but NFS may report a full disk only now.
        if is_full_disk(error):
            raise


def remove(path: Path) -> None:
    """Delete a file or folder, if it is there. Links are not followed."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        with suppress(FileNotFoundError):
            path.unlink()


def require_empty(folder: Path) -> None:
    """What a killed command left half written does not count."""
    if folder.exists() and (not folder.is_dir() or not all(x.match(STAGED) for x in folder.iterdir())):
        raise InputError(f"{folder}: it exists and is not an empty folder; use another --out")


@contextmanager
def filled_folder(folder: Path) -> Iterator[Path]:
    """Yield a folder whose files move into `folder` if the block succeeds. Nothing there is replaced."""
    (temporary := temporary_in(folder)).mkdir(parents=True)
    try:
        yield temporary
        names = [path.name for path in temporary.iterdir()]
        if clashes := [name for name in names if os.path.lexists(folder / name)]:
            raise InputError(f"{folder}: {clashes[0]} has appeared there meanwhile; use another --out")
        for name in names:
            (temporary / name).rename(folder / name)
    finally:
        remove(temporary)


def write_bytes(path: Path, data: bytes) -> None:
    with staged(path) as temporary:
        temporary.write_bytes(data)


def numbered_paths(path: Path) -> Iterator[Path]:
    """Yield a path, and then `<stem>-2`, `<stem>-3` and so on, for when its name is taken."""
    yield path
    yield from (path.with_stem(f"{path.stem}-{number}") for number in count(2))


def create_file(path: Path, data: bytes) -> bool:
    """Write a file, unless anything has that name, be it a link that leads nowhere. Say whether it did."""
    try:
        file = path.open("xb")
    except FileExistsError:
        return False
    try:
        with file:
            file.write(data)
    except BaseException:  # Half of it would pass for the user's own.
        path.unlink()
        raise
    return True


def update_bytes(path: Path, data: bytes) -> None:
    """Leave the file alone if it already holds this."""
    with suppress(OSError):
        if path.read_bytes() == data:
            return
    write_bytes(path, data)


def json_bytes(value: object) -> bytes:
    return (json.dumps(value, indent=2, ensure_ascii=False, default=_plain) + "\n").encode()


def write_json(path: Path, value: object) -> None:
    write_bytes(path, json_bytes(value))
