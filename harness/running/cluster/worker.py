"""One worker on a Ray cluster, from the run's side."""

import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from harness.experiment.schema import Sweep
from harness.planning.hardware import Hardware
from harness.results.store import TrialRecord
from harness.running.cluster.actor import NodeActor, code_identity
from harness.running.cluster.upload import Upload
from harness.running.worker import TrialJob, WorkerLost
from harness.support.console import Reporter
from harness.support.errors import HarnessError


class RemoteWorker:
    hardware: Hardware
    software: dict[str, object]

    def __init__(self, node: dict[str, Any], gpu: int | None, sending: threading.Lock) -> None:
        """Reserve a GPU, or else all of a node's cores. A node's workers share the lock."""
        self.machine: str = node["NodeID"]
        self.name: str | None = f"{node['NodeManagerHostname']} ({self.machine[:6]})"
        self._has_gpu = gpu is not None
        self.state = "reserving"
        """Then `starting`, `ready` and `working`; last `lost`, or `refused` if it would happen again."""
        self.fault = ""
        self._sending, self._sent = sending, set[str]()
        self._actor: Any = (
            ray.remote(NodeActor)
            .options(
                num_cpus=int(node["Resources"]["CPU"]) if gpu is None else 0,
                num_gpus=int(gpu is not None),
                scheduling_strategy=NodeAffinitySchedulingStrategy(self.machine, soft=False),
            )
            .remote()
        )

    def start(self, sweep: Sweep) -> None:
        """Wait until the cluster has room for it, and find out what it can run."""
        try:
            theirs = ray.get(self._actor.identify.remote())
            self.state = "starting"
            if theirs != (ours := code_identity()):
                raise HarnessError(
                    f"it has harness {theirs}, but this is {ours}; install the same on all nodes"
                )
            self.hardware, self.software, gpu = ray.get(self._actor.probe_hardware.remote(sweep))
            self.name = f"{self.name} GPU {gpu}" if self._has_gpu else self.name
            self.state = "ready"
        except Exception as error:
            self.kill("refused", error)

    def perform(self, job: TrialJob, folder: Path, report: Reporter) -> TrialRecord:
        upload, started = Upload(job), False
        try:
            with self._sending:
                unsent = [name for name in upload.names if name not in self._sent]
                lacking, done = ray.get(self._actor.lacking.remote(unsent)), 0
                for chunk in upload.chunks(lacking):
                    ray.get(self._actor.receive.remote(chunk))
                    report("sending files", done := done + len(chunk), len(lacking))
            self._sent.update(unsent)
            report(f"on {self.name}", 0, 0)
            started = True
            record, files = ray.get(self._actor.perform.remote(upload.job, upload.table))
        except RayError as error:
            # An exception there, such as a full disk, is the worker's and not the trial's.
            own = isinstance(error, RayTaskError)
            self.kill("refused" if own else "lost", error)
            raise WorkerLost(self.fault, started and not own) from None
        for name, data in files.items():
            (folder / Path(name).name).write_bytes(data)
        result: TrialRecord = replace(record, error=record.error and upload.with_user_paths(record.error))
        return result

    def kill(self, state: str = "lost", error: BaseException | None = None) -> None:
        self.fault, self.state = _cause(error), state
        if ray.is_initialized():
            ray.kill(self._actor)


def _cause(error: BaseException | None) -> str:
    if isinstance(error, RayTaskError):
        return str(error.cause)
    if "No module named" in (text := str(error)):
        return f"harness cannot be imported there ({text[text.rindex('No module named') :].splitlines()[0]})"
    return (
        f"its process or its node is gone ({type(error).__name__})" if isinstance(error, RayError) else text
    )
