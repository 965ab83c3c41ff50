"""Any number of runs share the cache, but pruning needs it alone. A lock ends with its process."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager

from filelock import FileLock, Timeout

from harness.support.errors import HarnessError
from harness.support.files import cache_dir, remove

_USER_LOCKS = f"{'[0-9a-f]' * 32}.lock"


def _registry_lock() -> FileLock:
    return FileLock(cache_dir("users") / "door.lock")


@contextmanager
def shared_lock() -> Iterator[None]:
    """Keep the cache from being pruned while the block runs."""
    user_lock = cache_dir("users") / f"{uuid.uuid4().hex}.lock"
    with _registry_lock():
        held = FileLock(user_lock).acquire()
    try:
        with held:
            yield
    finally:
        remove(user_lock)


@contextmanager
def exclusive_lock() -> Iterator[None]:
    """Raise if a run is using the cache, and keep new ones waiting while the block runs."""
    with _registry_lock():
        for user_lock in cache_dir("users").glob(_USER_LOCKS):
            try:
                FileLock(user_lock, timeout=0).acquire().lock.release()
            except Timeout:
                raise HarnessError(f"{cache_dir()}: a run is using this cache; prune it afterwards") from None
            remove(user_lock)
        yield
