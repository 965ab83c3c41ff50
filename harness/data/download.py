"""Published files: found in `HARNESS_DATA` or the cache, else downloaded, and always checked."""

import os
import zipfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock

from harness.support.cache_checksums import is_intact, mark_used, staged_entry
from harness.support.cache_locks import shared_lock
from harness.support.console import Reporter, progress, say, warn
from harness.support.digests import file_digest
from harness.support.errors import InputError, is_full_disk
from harness.support.files import cache_dir, remove, staged, temporary_in, user_path


class DownloadError(InputError):
    """No source gave the file."""


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str
    equivalents: tuple[str, ...] = ()
    """Checksums of other copies in circulation that differ only in white space."""
    mirrors: tuple[str, ...] = ()
    """Tried in turn after `url`. The checksum makes any source safe."""

    @property
    def name(self) -> str:
        return self.url.rpartition("/")[2]


def find_local(name: str) -> Iterator[Path]:
    """Yield files or folders of this name in the `HARNESS_DATA` folders, down to two levels below each."""
    for entry in filter(None, os.environ.get("HARNESS_DATA", "").split(os.pathsep)):
        for pattern in (name, f"*/{name}", f"*/*/{name}"):
            yield from sorted(user_path(entry).absolute().glob(pattern))


def _copies(download: Download) -> Iterator[tuple[Path, bool]]:
    """Yield each file of its name on this machine, and whether it is the published one."""
    for path in filter(Path.is_file, [*find_local(download.name), cache_dir("downloads") / download.name]):
        yield path, file_digest(path) in (download.sha256, *download.equivalents)


def is_at_hand(download: Download) -> bool:
    """Whether `fetch` would download nothing."""
    return any(published for _, published in _copies(download))


def is_unpacked(name: str) -> bool:
    """Whether a data set's file or folder is there, so that nothing has to be fetched or made."""
    return any(find_local(name)) or is_intact(cache_dir("data") / name)


def fetch(download: Download) -> Path:
    target = cache_dir("downloads") / download.name
    with shared_lock(), FileLock(target.with_name(f".{target.name}.lock")):
        for path, published in _copies(download):
            if published:
                mark_used(target)
                return path
            warn(f"{path} is not used: its SHA-256 is not that of the published file, {download.sha256}")
        _download(download, target)
    return target


def fetch_unpacked(archive: Download, member: str) -> Path:
    """Return a file or folder that is published inside a zip archive."""
    name = member.rpartition("/")[2]
    if local := next(find_local(name), None):
        return local
    target = cache_dir("data") / name
    with FileLock(target.with_name(f".{name}.lock")):
        if not is_intact(target):
            _unpack(fetch(archive), member, target)
    return target


def _unpack(archive: Path, member: str, target: Path) -> None:
    scratch = temporary_in(target.parent)
    try:
        with (
            staged_entry(target) as temporary,
            zipfile.ZipFile(archive) as packed,
            progress(target.name) as report,
        ):
            wanted = [item for item in packed.namelist() if f"{item}/".startswith(f"{member}/")]
            for done, item in enumerate(wanted):
                packed.extract(item, scratch)
                report("unpacking", done, len(wanted))
            (scratch / member).rename(temporary)
    finally:
        remove(scratch)


class _Bar:
    """The part of tqdm's interface that pooch calls."""

    def __init__(self, report: Reporter) -> None:
        self._report, self._done, self.total = report, 0, 0

    def update(self, count: int) -> None:
        self._done += count
        self._report("downloading", self._done, self.total)

    def reset(self) -> None:
        self._done = 0

    def close(self) -> None:
        """The bar ends with its `progress` block."""


def _download(download: Download, target: Path) -> None:
    faults = []
    for url in (download.url, *download.mirrors):
        try:
            return _download_from(url, download.sha256, target)
        except DownloadError as error:
            faults.append(f"{url} ({error})")
    raise DownloadError(
        f"{download.name}: could not download {' or '.join(faults)}. "
        f"Get the file another way and put it in {target.parent}, or in a folder listed in HARNESS_DATA"
    )


def _download_from(url: str, sha256: str, target: Path) -> None:
    import pooch

    say(f"Downloading {url}")
    with staged(target) as temporary, progress(target.name) as report:
        try:
            pooch.HTTPDownloader(_Bar(report), chunk_size=1 << 18, timeout=30)(url, str(temporary), None)
        except OSError as error:  # The errors of requests are among these.
            if is_full_disk(error):
                raise
            status = getattr(getattr(error, "response", None), "status_code", None)
            cause = f"HTTP status {status}" if status else error.strerror or type(error).__name__
            raise DownloadError(cause) from None
        if (digest := file_digest(temporary)) != sha256:
            raise DownloadError(f"wrong checksum: SHA-256 {digest} instead of {sha256}")
