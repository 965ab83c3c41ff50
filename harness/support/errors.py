"""The errors that users see as a message, without a traceback."""

import errno
from collections.abc import Iterable
from difflib import get_close_matches


class HarnessError(Exception):
    """Work that could not be done. The command exits with status 1."""


class InputError(HarnessError):
    """A file or setting is wrong. The command exits with status 2."""


def is_full_disk(error: OSError) -> bool:
    """That is no trial's fault, and every later one would meet it too."""
    return error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def nearest(value: str, valid: Iterable[str]) -> str | None:
    names = {name.lower(): name for name in valid}
    return next((names[name] for name in get_close_matches(value[:200].lower(), names, n=1)), None)


def suggest(value: str, valid: Iterable[str]) -> str:
    """Return the end of an error message: the nearest valid name, then all of them."""
    names = list(valid)
    hint = f"did you mean '{close}'? " if (close := nearest(value, names)) else ""
    return f"{hint}Valid: {', '.join(names)}"
