"""The workers of this machine: one, or one for each chosen GPU."""

import os
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from harness.backends.engine_cache import find_engine
from harness.backends.probing import Prober, count_gpus
from harness.experiment.schema import Experiment
from harness.planning.hardware import Hardware, probe_hardware
from harness.planning.plan import PlannedTrial
from harness.results.store import TrialRecord
from harness.running.building import build_engines
from harness.running.executor import TrialExecutor
from harness.running.worker import TrialJob
from harness.support.child import TimeLimit, run_in_child
from harness.support.console import Reporter, progress, say, warn
from harness.support.errors import HarnessError, InputError
from harness.support.waiting import wait_for_all

Gpus = bool | Sequence[int]
"""True is all that are visible, and False only the first."""
_PROBE_LIMIT = TimeLimit(3600)


@dataclass(eq=False)
class LocalWorker:
    name: str | None
    executor: TrialExecutor
    hardware: Hardware
    machine: str = "this machine"
    software: dict[str, object] = field(default_factory=dict)

    def perform(self, job: TrialJob, folder: Path, report: Reporter) -> TrialRecord:
        record = self.executor.perform(job, folder, report)
        job.dataset.require_unchanged()
        return record


class LocalPool:
    def __init__(self, experiment: Experiment, gpus: Gpus = False) -> None:
        self._experiment, self._workers = experiment, list[LocalWorker]()
        self.executors: dict[str | None, TrialExecutor] = {None: TrialExecutor()}
        self._prober = Prober(experiment.sweep.backend if gpus is False else ())
        if gpus is not False:
            self.executors = {
                f"GPU {number}": TrialExecutor(_seeing_only(number)) for number in _chosen(gpus)
            }
        elif self._prober.children and len(experiment.sweep.backend) == 1:
            self.executors[None].trials.start(*self._prober.children)

    def new_workers(self, needed: bool) -> list[LocalWorker]:
        if self._workers:
            return []
        sweep, faults = self._experiment.sweep, []
        if executor := self.executors.get(None):
            self._workers.append(LocalWorker(None, executor, probe_hardware(sweep, probe=self._prober.probe)))
            return self._workers
        with self._threads(len(self.executors)) as threads, progress("Looking at the GPUs"):
            limits = [replace(executor.options, whole=_PROBE_LIMIT) for executor in self.executors.values()]
            wait_for_all(
                answers := [threads.submit(run_in_child, probe_hardware, sweep, options=x) for x in limits]
            )
        for (name, executor), answer in zip(self.executors.items(), answers, strict=True):
            try:
                self._workers.append(LocalWorker(name, executor, answer.result()))
            except HarnessError as error:
                faults.append(f"{name}: {error}")
        if not self._workers:
            raise InputError(faults[0])
        for fault in faults:
            warn(f"leaving out {fault}")
        return self._workers

    def prepare(self, items: Sequence[PlannedTrial]) -> None:
        """All engines are built first, so that no trial shares its GPU with a builder."""
        users = {item.record.engine: item for item in items if item.record.engine}
        if not users or len({worker.hardware.kind for worker in self._workers}) > 1:
            return
        missing = [item for item in users.values() if not find_engine(item.engine)]
        say(f"Engines: {len(users) - len(missing)} cached, {len(missing)} to build")
        for executor in self.executors.values() if missing else ():
            executor.trials.close()  # A builder may need the memory of one that was started ahead.
        for jobs in sorted({item.trial.build_jobs for item in missing}):
            some = [item for item in missing if item.trial.build_jobs == jobs]
            executors = ([worker.executor for worker in self._workers] * min(jobs, len(some)))[: len(some)]
            with self._threads(len(executors)) as threads:
                build_engines(some, executors, threads, self._experiment.timeout)

    @contextmanager
    def _threads(self, count: int) -> Iterator[ThreadPoolExecutor]:
        with ThreadPoolExecutor(count) as threads:
            try:
                yield threads
            except BaseException:
                threads.shutdown(wait=False, cancel_futures=True)
                self.stop()
                raise

    def stop(self) -> None:
        self._prober.close()
        for executor in self.executors.values():
            executor.stop()


def _chosen(gpus: Gpus) -> list[int]:
    try:
        visible = list(range(count_gpus()))
    except HarnessError as error:
        raise InputError(f"--gpus: {error}") from None
    chosen = list(dict.fromkeys(gpus)) if isinstance(gpus, Sequence) else visible
    if not chosen or (set(chosen) - set(visible)):
        raise InputError(f"--gpus: it names {chosen}, but the numbers of the visible GPUs are {visible}")
    return chosen


def _seeing_only(number: int) -> dict[str, str]:
    """Numbers count within CUDA_VISIBLE_DEVICES, which Slurm sets. Without it, they are nvidia-smi's."""
    if listed := os.environ.get("CUDA_VISIBLE_DEVICES"):
        return {"CUDA_VISIBLE_DEVICES": listed.split(",")[number].strip()}
    order = os.environ.get("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    return {"CUDA_VISIBLE_DEVICES": str(number), "CUDA_DEVICE_ORDER": order}
