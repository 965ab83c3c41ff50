"""The workers of a Ray cluster: one for each GPU, or for a sweep on the CPU, one for each node."""

import logging
import socket
import sys
import threading
import time
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from urllib.parse import urlsplit

import ray

from harness.backends.table import BACKENDS
from harness.experiment.schema import Sweep
from harness.planning.plan import PlannedTrial
from harness.running.cluster.worker import RemoteWorker
from harness.support.console import say, warn
from harness.support.errors import HarnessError, InputError

PATIENCE_SECONDS = 60.0
"""How long a run with no worker waits for a node to join."""
_SCAN_SECONDS, _RESERVE_SECONDS = 2.0, 20.0


@contextmanager
def connected(address: str) -> Iterator[None]:
    """A connection that the caller's program has made is used, and left open."""
    if ray.is_initialized():
        yield
        return
    _require_reachable(address)
    with redirect_stdout(sys.stderr):  # Ray prints the cluster's events.
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")
                ray.init(address=address, log_to_driver=False, logging_level=logging.ERROR)
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"--ray {address}: cannot join the cluster: {error}") from None
        try:
            yield
        finally:
            ray.shutdown()


def _require_reachable(address: str) -> None:
    """Ray would try a wrong address for many minutes."""
    if address in ("auto", "local"):
        return
    try:
        parts = urlsplit(address if "://" in address else f"//{address}")
        if not (parts.hostname and parts.port):
            raise ValueError
        socket.create_connection((parts.hostname, parts.port), timeout=10).close()
    except ValueError:
        raise InputError(
            f"--ray {address}: expected HOST:PORT, as `ray start --head` prints it, or auto"
        ) from None
    except OSError as error:
        raise InputError(
            f"--ray {address}: no Ray cluster answers there: {error.strerror or error}"
        ) from None


class RayPool:
    def __init__(self, sweep: Sweep) -> None:
        self._sweep, self._scanned, self._begun = sweep, -_SCAN_SECONDS, False
        self._slots: dict[tuple[str, int | None], RemoteWorker] = {}
        self._sending: dict[str, threading.Lock] = defaultdict(threading.Lock)
        self._told: set[RemoteWorker] = set()
        has_gpus = bool(ray.cluster_resources().get("GPU"))
        self._on_gpus = any(has_gpus if name == "auto" else BACKENDS[name].on_gpu for name in sweep.backend)

    def new_workers(self, needed: bool) -> list[RemoteWorker]:
        self._scan()
        if needed:
            self._await_one()
        for worker in set(self._in("refused")) - self._told:
            warn(f"leaving out {worker.name}: {worker.fault}")
            self._told.add(worker)
        for worker in (ready := self._in("ready")):
            worker.state = "working"
        return ready

    def _await_one(self) -> None:
        """At first, wait for all that are about to be ready, since a finished trial on any of them counts."""
        start = hoping = time.monotonic()
        told = False
        while True:
            now, reserving, starting = time.monotonic(), self._in("reserving"), self._in("starting")
            stragglers = starting or (reserving and now - start < _RESERVE_SECONDS)
            if self._in("ready") and (self._begun or not stragglers):
                self._begun = True
                return
            if reserving or starting:
                hoping = now
            elif (refused := self._in("refused")) and not self._begun:
                raise InputError(f"no worker can run this sweep. {refused[0].name}: {refused[0].fault}")
            elif now - hoping > PATIENCE_SECONDS:
                if self._begun:
                    raise HarnessError("the cluster has no worker left. The same command resumes the sweep")
                raise InputError(f"the cluster has no node with {'a GPU' if self._on_gpus else 'a CPU'}")
            if not told and not starting and now - start > (_RESERVE_SECONDS if reserving else 0):
                say(f"Waiting for a free {'GPU' if self._on_gpus else 'node'} in the cluster")
                told = True
            time.sleep(0.1)
            self._scan()

    def _in(self, state: str) -> list[RemoteWorker]:
        return [worker for worker in self._slots.values() if worker.state == state]

    def _scan(self) -> None:
        """Start a worker wherever there is none: on a node that has joined, or in place of one that died."""
        if time.monotonic() - self._scanned < _SCAN_SECONDS:
            return
        self._scanned = time.monotonic()
        for node in (node for node in ray.nodes() if node["Alive"]):
            cpus, gpus = (int(node["Resources"].get(name, 0)) for name in ("CPU", "GPU"))
            for gpu in range(gpus) if self._on_gpus else [None] * (cpus > 0):
                key = node["NodeID"], gpu
                if key not in self._slots or self._slots[key].state == "lost":
                    self._slots[key] = worker = RemoteWorker(node, gpu, self._sending[node["NodeID"]])
                    threading.Thread(target=worker.start, args=(self._sweep,), daemon=True).start()

    def prepare(self, items: Sequence[PlannedTrial]) -> None:
        """Each worker builds an engine when it first needs it."""

    def stop(self) -> None:
        while self._slots:
            self._slots.popitem()[1].kill()
