"""The GPU's state at one moment. It is plain data, and needs no CUDA."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Reading:
    """None is what this GPU or driver does not tell."""

    seconds: float
    clock_mhz: int | None = None
    memory_clock_mhz: int | None = None
    watts: float | None = None
    joules: float | None = None
    """A counter."""
    celsius: int | None = None
    throttles: tuple[str, ...] = ()
    other_processes: int | None = None
