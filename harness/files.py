"""Where things are kept, and how files are read, hashed and safely written."""

import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from pydantic import TypeAdapter, ValidationError

from harness.errors import InputError

Parsed = TypeVar("Parsed")


def user_path(path: str | os.PathLike[str]) -> Path:
    """Expand `~`. An unknown user's is left as it is, to be reported like any path that does not exist."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def cache_dir(part: str = "") -> Path:
    """Return a folder of the cache, which may not exist yet."""
    default = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "harness"
    return user_path(os.environ.get("HARNESS_CACHE") or default).absolute() / part


def shipped_dir(name: str) -> Path:
    """Return `experiments`, `notebooks` or `plugins`: inside an installed wheel, or beside a checkout."""
    package = Path(__file__).parent
    installed = package / "shipped" / name
    return installed if installed.is_dir() else package.parent / name


def plugin_sources() -> dict[str, str]:
    """Return the text of every CUDA and C++ source, by file name."""
    paths = sorted(shipped_dir("plugins").rglob("*"))
    return {
        path.name: path.read_text("utf-8") for path in paths if path.suffix in (".cu", ".cuh", ".cpp", ".h")
    }


def read_bytes(path: Path) -> bytes:
    try:
        return path.read_bytes()
    except OSError as error:
        raise InputError(f"{path}: cannot read it: {error.strerror}") from None


def read_text(path: Path) -> str:
    try:
        return read_bytes(path).decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not a UTF-8 text file (byte {error.start} is invalid)") from None


def read_json(path: Path, shape: TypeAdapter[Parsed], fault: str) -> Parsed:
    """Parse and validate in one pass, which builds nothing for the keys that `shape` lacks."""
    try:
        return shape.validate_json(read_text(path))
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        place = "".join(f"[{part}]" if isinstance(part, int) else f".{part}" for part in first["loc"])
        raise InputError(f"{path}: {fault}: {place.lstrip('.') or 'top level'}: {first['msg']}") from None


def file_digest(path: Path) -> str:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        while chunk := file.read(1 << 20):
            digest.update(chunk)
    return digest.hexdigest()


def _plain(value: object) -> object:
    return hashlib.sha256(value).hexdigest() if isinstance(value, bytes) else vars(value)


def content_key(*parts: object) -> str:
    """Return a short name for plain values (and dataclasses of them) that changes whenever they do."""
    text = json.dumps(parts, sort_keys=True, default=_plain)
    return hashlib.sha256(text.encode()).hexdigest()[:20]


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Yield a temporary name that becomes `path` if the block succeeds, so nobody sees half of it."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        yield temporary
        if temporary.is_dir() and path.is_dir():
            shutil.rmtree(path)
        temporary.replace(path)
    finally:
        if temporary.is_dir():
            shutil.rmtree(temporary)
        elif temporary.exists():
            temporary.unlink()


@contextmanager
def staged_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder to fill, which takes the place of `path` if the block succeeds."""
    with staged(path) as temporary:
        temporary.mkdir()
        yield temporary


def require_empty(folder: Path) -> None:
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{folder}: it exists and is not an empty folder; use another --out")


@contextmanager
def filled_folder(folder: Path) -> Iterator[Path]:
    """Yield a folder whose files move into `folder` if the block succeeds. Nothing there is replaced."""
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix=".", dir=folder) as temporary:
        yield Path(temporary)
        names = [path.name for path in Path(temporary).iterdir()]
        if clashes := [name for name in names if (folder / name).exists()]:
            raise InputError(f"{folder}: {clashes[0]} has appeared there meanwhile; use another --out")
        for name in names:
            (Path(temporary) / name).rename(folder / name)


def write_bytes(path: Path, data: bytes) -> None:
    with staged(path) as temporary:
        temporary.write_bytes(data)


def write_json(path: Path, value: object) -> None:
    write_bytes(path, (json.dumps(value, indent=2, ensure_ascii=False, default=_plain) + "\n").encode())
