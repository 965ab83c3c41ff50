"""When to stop timing. What a sample is, and which clock takes it, is up to the backend."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Stage = Literal["latency", "network", "postprocess", "end_to_end"]
Samples = Mapping[Stage, Sequence[float]]
"""Milliseconds, in the order taken."""
Sampler = Callable[[], Samples]
"""Takes one or more samples, and equally many of each stage that it covers."""


@dataclass(frozen=True)
class StoppingRule:
    warmup_seconds: float = 0.5
    samples: int = 1000
    seconds: float = 3.0
    min_samples: int = 20

    def is_met(self, count: int, elapsed: float) -> bool:
        return count >= self.samples or (elapsed >= self.seconds and count >= self.min_samples)


def collect(sampler: Sampler, rule: StoppingRule, clock: Callable[[], float] = time.perf_counter) -> Samples:
    """Warm up, then sample until the rule is met."""
    sampler()  # The first call sets things up, which is not warming up.
    start = clock()
    while clock() - start < rule.warmup_seconds:
        sampler()

    kept: dict[Stage, list[float]] = {}
    start = clock()
    while not kept or not rule.is_met(min(map(len, kept.values())), clock() - start):
        for stage, values in sampler().items():
            kept.setdefault(stage, []).extend(values)
    return kept
