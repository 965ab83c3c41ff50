"""How long builds and trials have taken on this machine, and so how long the next will take."""

import math
import threading
from collections.abc import Iterable
from contextlib import suppress

from pydantic import FiniteFloat, TypeAdapter

from harness.backends.base import Platform
from harness.experiment.schema import Timing
from harness.planning.sweep import Trial
from harness.support.console import in_words
from harness.support.errors import InputError
from harness.support.files import cache_dir, content_key, read_optional, write_bytes

_FILE = "durations.json"
_MOST_KEYS = 2000
_SEEN = TypeAdapter(dict[str, tuple[FiniteFloat, FiniteFloat]])
"""The seconds that are spent once, and those for each image."""


class TrialKeys:
    def __init__(
        self, trial: Trial, platform: Platform, timing: Timing, images: int, served: int = 1
    ) -> None:
        """It scores `images`, and detects in them for `served` trials: for none if another has done so."""
        self.images, self.served = images, max(served, 1)
        magnitude, rule = round(math.log10(images or 1)), (timing.rule, timing.images, trial.load)
        parts = (magnitude, rule), (trial.model, trial.size), (trial.precision, trial.batch)
        self.own, self.alone = (
            _keys(("trial", platform.backend, platform.device, images > 0, min(count, 2)), *parts)
            for count in (served, 1)
        )


class Durations:
    """Each time is kept under keys from the particular to the general. The first that is known counts."""

    def __init__(self) -> None:
        self._lock, self._seen = threading.Lock(), _read()

    def of_build(self, trial: Trial, platform: Platform) -> float | None:
        return self._estimate(_build_keys(trial, platform), 0)

    def add_build(self, trial: Trial, platform: Platform, seconds: float) -> None:
        self._add(_build_keys(trial, platform), seconds, 0)

    def of_trial(self, keys: TrialKeys) -> float | None:
        found = self._estimate(keys.own, keys.images * keys.served)
        return self._estimate(keys.alone, keys.images) if found is None else found

    def add_trial(self, keys: TrialKeys, timing: float, scoring: float) -> None:
        self._add(keys.own, timing, scoring / max(1, keys.images * keys.served))

    def _estimate(self, keys: Iterable[str], images: int) -> float | None:
        found = next(filter(None, map(self._seen.get, keys)), None)
        return None if found is None else found[0] + found[1] * images

    def _add(self, keys: Iterable[str], once: float, each: float) -> None:
        with self._lock:
            seen = _read()
            for key in keys:  # It goes to the end, and the longest unused are dropped.
                old = seen.pop(key, (once, each))
                seen[key] = (old[0] + once) / 2, (old[1] + each) / 2
            self._seen = dict(list(seen.items())[-_MOST_KEYS:])
            with suppress(OSError):  # An estimate is not worth a run.
                write_bytes(cache_dir(_FILE), _SEEN.dump_json(self._seen))


def _build_keys(trial: Trial, platform: Platform) -> list[str]:
    general = "build", platform.backend, platform.device, trial.optimization_level
    return _keys(general, trial.precision, (trial.model, trial.size), (trial.range, trial.build))


def _keys(*parts: object) -> list[str]:
    return [content_key(parts[:count]) for count in range(len(parts), 0, -1)]


def _read() -> dict[str, tuple[float, float]]:
    with suppress(InputError):
        return read_optional(cache_dir(_FILE), _SEEN) or {}
    return {}


def time_left(estimates: Iterable[float | None], workers: int = 1) -> str | None:
    """Return their sum in words, or None if none is known."""
    listed = list(estimates)
    if not (known := [x for x in listed if x is not None]):
        return None
    return f"{'about' if len(known) == len(listed) else 'more than'} {in_words(sum(known) / workers)}"
