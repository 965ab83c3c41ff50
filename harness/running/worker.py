"""What the scheduler asks of a worker, and of the pool that it comes from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from harness.backends.base import Pipeline
from harness.data.dataset import Dataset
from harness.experiment.schema import Timeout, Timing
from harness.planning.hardware import Hardware
from harness.planning.plan import PlannedTrial
from harness.results.store import TrialRecord
from harness.support.console import Reporter


@dataclass(frozen=True)
class TrialJob:
    item: PlannedTrial
    dataset: Dataset
    timing: Timing
    timeout: Timeout
    others: Mapping[str, Pipeline] = field(default_factory=dict)
    """By id, the waiting trials that differ from it only in `postprocess`."""


class WorkerLost(Exception):
    def __init__(self, cause: str, started: bool) -> None:
        """A worker that was gone before the trial `started` cannot have been killed by it."""
        super().__init__(cause)
        self.started = started


class Worker(Protocol):
    name: str | None
    """None for the only worker of a plain run."""
    machine: str
    hardware: Hardware
    software: dict[str, object]
    """Its own versions, if they can differ from the run's."""

    def perform(self, job: TrialJob, folder: Path, report: Reporter) -> TrialRecord:
        """Leave a trial's files in `folder`. Its faults are in the record; any exception is not its own."""


class WorkerPool(Protocol):
    def new_workers(self, needed: bool) -> Sequence[Worker]:
        """Return the workers that have become ready. If they are `needed`, wait for one, or raise."""

    def prepare(self, items: Sequence[PlannedTrial]) -> None:
        """Hear which trials are to run, as planned for the first worker."""

    def stop(self) -> None:
        """End all work, so that every `perform` returns or raises."""
