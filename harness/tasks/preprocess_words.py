"""From the words of an experiment's `preprocess` to the fields of `Preprocess`."""

from collections.abc import Mapping, Sequence
from typing import Any, get_args

import numpy as np

from harness.support.errors import InputError, suggest
from harness.tasks.resizing import Interpolation

ByChannel = float | Sequence[float]
_CHOICES: dict[str, dict[str, dict[str, Any]]] = {
    "color": {
        "rgb": {"channels": 3, "bgr": False},
        "bgr": {"channels": 3, "bgr": True},
        "grey": {"channels": 1, "bgr": False},
    },
    "resize": {"stretch": {"letterbox": False}, "letterbox": {"letterbox": True}},
    "place": {"centre": {"centred": True}, "top-left": {"centred": False}},
    "interpolation": {name: {"interpolation": name} for name in get_args(Interpolation)},
}
SPELLINGS = {"gray": "grey", "center": "centre"}


def fields_from_words(words: Mapping[str, Any]) -> dict[str, Any]:
    """A word that is None is left out, and one that is a field already is passed on."""
    given = {key: value for key, value in words.items() if value is not None}
    fields = _scaling(*(given.pop(key, None) for key in ("scale", "offsets", "mean", "std")))
    for key in _CHOICES.keys() & given.keys():
        word = str(given.pop(key)).lower()
        if (word := SPELLINGS.get(word, word)) not in _CHOICES[key]:
            raise InputError(f"`{key}` cannot be '{word}'; {suggest(word, _CHOICES[key])}")
        fields |= _CHOICES[key][word]
    return given | fields


def _scaling(
    scale: ByChannel | None, offsets: ByChannel | None, mean: ByChannel | None, std: ByChannel | None
) -> dict[str, Any]:
    divisors = None if scale is None else 1 / _by_channel("scale", scale, positive=True)
    values = {"offsets": None if offsets is None else _by_channel("offsets", offsets), "divisors": divisors}
    if mean is not None or std is not None:
        if offsets is not None:
            raise InputError("`offsets` cannot go with `mean` and `std`, which say the same")
        means = _by_channel("mean", 0 if mean is None else mean)
        deviations = _by_channel("std", 1 if std is None else std, positive=True)
        unit = _unit(means, deviations) if divisors is None else divisors
        values = {"offsets": (means * unit).round(9), "divisors": (deviations * unit).round(9)}
    return {key: tuple(value.tolist()) for key, value in values.items() if value is not None}


def _unit(means: Any, deviations: Any) -> int:
    """torchvision states them for pixels of 0 to 1, and MMDetection for pixels of 0 to 255."""
    large = [bool(values.max() > 1) for values in (means, deviations)]
    small = [bool(0 < values.max() < 1) for values in (means, deviations)]
    if any(large) and any(small):
        raise InputError("`mean` and `std` should both be for pixels of 0 to 1, or both for 0 to 255")
    return 1 if any(large) else 255


def _by_channel(key: str, value: ByChannel, positive: bool = False) -> Any:
    values = np.ravel(value).astype(np.float64)
    if len(values) not in (1, 3):
        raise InputError(
            f"`{key}` should be one number, or one for each of three channels, not {len(values)}"
        )
    if positive and not values.min() > 0:
        raise InputError(f"`{key}` should be above 0")
    return np.broadcast_to(values, 3)
