"""The errors that users see as a message, without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class HarnessError(Exception):
    """Work that could not be done. The command exits with status 1."""


class InputError(HarnessError):
    """A file or setting is wrong. The command exits with status 2."""


def suggest(value: str, valid: Iterable[str]) -> str:
    """Return the end of an error message: the nearest valid name, then all of them."""
    names = list(valid)
    nearest = get_close_matches(value, names, n=1)
    hint = f"did you mean '{nearest[0]}'? " if nearest else ""
    return f"{hint}Valid: {', '.join(names)}"
