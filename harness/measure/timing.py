"""How the device is loaded, and when to stop timing. What a sample is, and its clock, are the backend's."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace

from harness.measure.intervals import P99_SAMPLES, median_estimate

Stage = str
"""`latency`, `copy_in`, `preprocess`, `network`, `postprocess`, a task's name, `copy_out` or `end_to_end`.

`period` is the time from one batch to the next over all streams. `engine` has the plugins inside.
"""
Samples = Mapping[Stage, Sequence[float]]
"""Milliseconds, in the order taken."""
Sampler = Callable[[], Samples]
"""Takes one or more samples of each stage that it covers. The first stage decides when to stop."""


@dataclass(frozen=True)
class Load:
    cuda_graph: bool = True
    flush_l2: bool = False
    pace_ms: float = 0.0
    """From the start of one batch to the next. 0 is sustained load."""
    streams: int = 1

    def __str__(self) -> str:
        """Name what differs from the default."""
        parts = {
            "no CUDA graph": not self.cuda_graph,
            "cold L2": self.flush_l2,
            f"every {self.pace_ms:g} ms": self.pace_ms > 0,
            f"{self.streams} streams": self.streams > 1,
        }
        return ", ".join(text for text, applies in parts.items() if applies)


class Pacer:
    """Starts batches at a steady rate, as a camera would. Time that was lost is not made up for."""

    def __init__(
        self,
        milliseconds: float,
        clock: Callable[[], float] = time.perf_counter,
        sleep: Callable[[float], object] = time.sleep,
    ) -> None:
        self._period, self._clock, self._sleep, self._due = milliseconds / 1000, clock, sleep, 0.0

    def wait(self) -> None:
        now = self._clock()
        if now < self._due:
            self._sleep(self._due - now)
        self._due = max(now, self._due) + self._period


@dataclass(frozen=True)
class StoppingRule:
    warmup_seconds: float = 0.5
    samples: int | None = None
    """If given, this many are taken, however tight the interval."""
    seconds: float = 3.0
    min_samples: int = 20
    tolerance: float = 0.01
    """How far the ends of the median's interval may lie from it, as a share of it."""
    min_seconds: float = 1.0
    """Anything shorter would miss a clock that drops, and is too short for the energy counter."""
    settled_samples: int = P99_SAMPLES

    def is_met(self, count: int, elapsed: float) -> bool:
        """Whether the count or the time cap has been reached."""
        enough = self.samples is not None and count >= self.samples
        return enough or (elapsed >= self.seconds and count >= self.min_samples)

    def may_settle(self, count: int, elapsed: float) -> bool:
        least = max(self.min_samples, self.settled_samples)
        return self.samples is None and count >= least and elapsed >= self.min_seconds

    def is_tight(self, samples: Sequence[float], inputs: int = 1) -> bool:
        """The samples go round this many inputs.

        If those differ in time, the median may lie in a gap between two of them, which no number of samples
        narrows. It is then enough that each input's own median is known.
        """
        median = median_estimate(samples)
        if median is not None and median.margin <= self.tolerance * median.value:
            return True
        return inputs > 1 and all(self.is_tight(samples[first::inputs]) for first in range(inputs))

    def when_warm(self) -> "StoppingRule":
        """Right after the same load, a clock has had its time to drop. The energy counter needs 0.7 s."""
        least = 0.7 if self.min_seconds == StoppingRule.min_seconds else self.min_seconds
        return replace(self, warmup_seconds=self.warmup_seconds / 10, min_seconds=least)

    def for_stages(self) -> "StoppingRule":
        """The passes after the first find the device warm, and give medians only."""
        return replace(
            self,
            seconds=self.seconds / 40,
            min_seconds=min(self.min_seconds, 0.05),
            settled_samples=0,
        )


def warm_up(sampler: Sampler, seconds: float, clock: Callable[[], float] = time.perf_counter) -> None:
    sampler()  # The first call sets things up, which is not warming up.
    start = clock()
    while clock() - start < seconds:
        sampler()


def collect(
    sampler: Sampler,
    rule: StoppingRule,
    clock: Callable[[], float] = time.perf_counter,
    monitor: AbstractContextManager[object] | None = None,
    inputs: int = 1,
) -> Samples:
    """Sample inside `monitor` until the rule is met. The sampler goes round this many `inputs`."""
    kept: dict[Stage, list[float]] = {}
    next_check = 0
    with monitor or nullcontext():
        start = clock()
        while True:
            for stage, values in sampler().items():
                kept.setdefault(stage, []).extend(values)
            first, elapsed = next(iter(kept.values())), clock() - start
            if rule.is_met(len(first), elapsed):
                return kept
            if len(first) >= next_check and rule.may_settle(len(first), elapsed):
                if rule.is_tight(first, inputs):
                    return kept
                next_check = 2 * len(first)  # Looking all the time would stop on a lucky interval.
