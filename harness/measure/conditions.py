"""What the GPU went through while it was timed, and whether that spoils the times."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from itertools import pairwise
from statistics import fmean, median

from harness.cuda.reading import Reading

_THROTTLED = 0.1
"""The share of readings from which a throttle reason counts."""
_STEADY = 0.05
_BUSY_PERCENT = 10
_ENERGY_SECONDS = 0.5
"""The energy counter moves only about ten times a second."""
_AGAIN = "then run again with --redo-disturbed"


@dataclass(frozen=True)
class Neighbours:
    """Signs of other work on the GPU, beside the count of processes."""

    busy_before: int | None = None
    """The GPU's utilisation in percent, before the trial gave it anything to do."""
    working: int | None = None
    """How many processes, this one included, ran kernels during the timing."""


@dataclass(frozen=True)
class Conditions:
    clock_mhz: float | None = None
    lowest_clock_mhz: int | None = None
    highest_clock_mhz: int | None = None
    memory_clock_mhz: float | None = None
    watts: float | None = None
    joules_per_image: float | None = None
    celsius: int | None = None
    throttles: dict[str, float] = field(default_factory=dict)
    """The share of the readings that had each reason."""
    other_processes: int | None = None
    shared: bool = False
    """Whether another process was, or may have been, at work."""


def is_shared(other_processes: int | None, neighbours: Neighbours) -> bool:
    """Any other process counts, even an idle one, since the driver only samples who is at work."""
    at_work = (neighbours.working or 0) > 1 or (neighbours.busy_before or 0) >= _BUSY_PERCENT
    return at_work or bool(other_processes)


def summarise(readings: Sequence[Reading], neighbours: Neighbours, images_per_second: float) -> Conditions:
    clocks = _known(reading.clock_mhz for reading in readings)
    memory_clocks = _known(reading.memory_clock_mhz for reading in readings)
    others = max(_known(reading.other_processes for reading in readings), default=None)
    reasons = Counter(reason for reading in readings for reason in reading.throttles)
    shared, watts = is_shared(others, neighbours), _mean_watts(readings)
    return Conditions(
        clock_mhz=median(clocks) if clocks else None,
        lowest_clock_mhz=min(clocks, default=None),
        highest_clock_mhz=max(clocks, default=None),
        memory_clock_mhz=median(memory_clocks) if memory_clocks else None,
        watts=watts,
        joules_per_image=watts / images_per_second if watts and not shared else None,
        celsius=max(_known(reading.celsius for reading in readings), default=None),
        throttles={reason: count / len(readings) for reason, count in reasons.items()},
        other_processes=others,
        shared=shared,
    )


def _known(values: Iterable[int | None]) -> list[int]:
    return [value for value in values if value is not None]


def _mean_watts(readings: Sequence[Reading]) -> float | None:
    """Prefer the energy counter, between its first and last steps. The power reading may lag by a second."""
    if any(reading.joules is not None for reading in readings):
        counts = [(x.seconds, x.joules) for x in readings if x.joules is not None]
        steps = [after for before, after in pairwise(counts) if after[1] != before[1]]
        if not steps or steps[-1][0] - steps[0][0] < _ENERGY_SECONDS:
            return None
        return (steps[-1][1] - steps[0][1]) / (steps[-1][0] - steps[0][0])
    watts = [reading.watts for reading in readings if reading.watts is not None]
    return fmean(watts) if watts and readings[-1].seconds - readings[0].seconds >= _ENERGY_SECONDS else None


def disturbance(conditions: Conditions, latencies: Sequence[float], paced: bool) -> str | None:
    """Return what spoilt the times and what to do about it, or None."""
    if conditions.shared:
        return f"another process was on the GPU. Stop it or set CUDA_VISIBLE_DEVICES, {_AGAIN}."
    low, high = conditions.lowest_clock_mhz, conditions.highest_clock_mhz
    if reasons := [reason for reason, share in conditions.throttles.items() if share >= _THROTTLED]:
        return (
            f"the GPU was throttled by its {' and '.join(reasons)}{f', down to {low} MHz' if low else ''}. "
            f"Let it cool, lock its clock lower or set timing.pace_ms, {_AGAIN}."
        )
    if low and high and low < (1 - _STEADY) * high and not paced:  # An idle GPU lowers its clock by design.
        return f"the GPU's clock moved between {low} and {high} MHz. Raise timing.warmup_seconds, or lock it."
    third = len(latencies) // 3
    if third >= 100 and abs(drift := median(latencies[-third:]) / median(latencies[:third]) - 1) > _STEADY:
        return f"the latency drifted by {drift:+.0%}. Warm up for longer or stop other work, {_AGAIN}."
    return None
