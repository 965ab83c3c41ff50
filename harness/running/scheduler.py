"""Handing trials to workers, and committing each as it finishes."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime, timezone
from functools import cached_property
from pathlib import Path
from queue import Empty, SimpleQueue

from harness.planning.plan import PlannedTrial
from harness.results import store
from harness.results.rows import row_from_trial
from harness.results.task_aps import APS
from harness.results.writer import ResultWriter
from harness.running.assignment import Chooser
from harness.running.durations import Durations, TrialKeys, time_left
from harness.running.engine_check import with_check
from harness.running.executor import STARTING
from harness.running.grids import passes, sharing_with
from harness.running.trial import SHARED_STEPS
from harness.running.worker import TrialJob, Worker, WorkerLost, WorkerPool
from harness.running.worker_plans import WorkerPlans
from harness.support.console import progress, say, warn
from harness.support.errors import is_full_disk
from harness.support.files import read_bytes, remove, write_bytes

LOSSES = 3
"""A trial that has taken so many workers down with it fails."""
_POLL_SECONDS = 0.25


class Scheduler:
    def __init__(
        self, pool: WorkerPool, plans: WorkerPlans, writer: ResultWriter, on_arrival: Callable[[], None]
    ) -> None:
        self._pool, self._plans, self._writer, self._on_arrival = pool, plans, writer, on_arrival
        self._chooser, self._losses = Chooser(), Counter[int]()
        self._waiting: dict[int, None] = {}
        self._running: dict[Worker, int] = {}
        self._threads: dict[Worker, threading.Thread] = {}
        self._ended: SimpleQueue[tuple[Worker, BaseException | None]] = SimpleQueue()
        self._stopping = threading.Event()
        self._step = "", 0, 0
        self._durations, self._images = Durations(), plans.planner.images_scored() or 0
        self._served: dict[int, int] = {}
        self._keys: dict[int, TrialKeys] = {}

    def run(self, places: Sequence[int]) -> None:
        self._waiting, first = dict.fromkeys(places), self._plans.first
        self._served = passes(places, self._plans.trials, self._weighted_images)
        self._keys = {x: self._keys_of(x, first[x]) for x in places if first[x].record.status == "ok"}
        if words := self._time_left():
            say(f"Trials: {len(places)} to run, in {words}")
        try:
            while self._waiting or self._running:
                self._dispatch()
                self._add_workers(
                    self._wait() if self._plans.by_worker else self._pool.new_workers(needed=True)
                )
        finally:
            self._stopping.set()
            self._pool.stop()
            for thread in self._threads.values():  # One may be about to commit.
                thread.join(10)

    @cached_property
    def _weighted_images(self) -> int:
        """So many images' boxes would take the memory of the heaviest task's detections."""
        tasks = (item.pipeline.task for item in self._plans.first)
        return self._images * max((task.weight for task in tasks if task), default=1)

    def _keys_of(self, place: int, item: PlannedTrial) -> TrialKeys:
        timing, images = self._plans.planner.experiment.timing, self._images if item.categories else 0
        return TrialKeys(item.trial, item.engine.platform, timing, images, self._served[place])

    def _time_left(self) -> str | None:
        places = [x for x in (*self._waiting, *self._running.values()) if x in self._keys]
        workers = max(1, min(len(places), len(self._plans.by_worker)))
        return time_left((self._durations.of_trial(self._keys[place]) for place in places), workers)

    def _add_workers(self, workers: Sequence[Worker]) -> None:
        for worker in self._plans.add(workers):
            items = self._plans.by_worker[worker]
            ids = {place: items[place].id for place in self._waiting if items[place].record.status == "ok"}
            for place in self._writer.reconsider(ids):
                del self._waiting[place]
            self._on_arrival()

    def _dispatch(self) -> None:
        for worker in [worker for worker in self._plans.by_worker if worker not in self._running]:
            place = self._chooser.choose(worker, self._waiting, self._plans.by_worker, self._running)
            if place is not None:
                del self._waiting[place]
                self._running[worker], self._step = place, ("", 0, 0)
                items, planner = self._plans.by_worker[worker], self._plans.planner
                sharing = sharing_with(place, self._plans.trials, self._waiting, self._weighted_images)
                others = {items[x].id: items[x].pipeline for x in sharing}
                timing, timeout = planner.experiment.timing, planner.experiment.timeout
                job = TrialJob(items[place], planner.dataset, timing, timeout, others)
                self._threads[worker] = threading.Thread(
                    target=self._work, args=(worker, place, job), daemon=True
                )
                self._threads[worker].start()

    def _wait(self) -> Sequence[Worker]:
        """Return when a trial has ended, or with workers that have arrived."""
        total, alone = len(self._plans.trials), len(self._plans.by_worker) == 1
        title = self._title(*self._running.values()) if alone else f"{len(self._running)} trials running"
        with progress(f"{title} ({words} left)" if (words := self._time_left()) else title) as report:
            while not (arrived := self._pool.new_workers(needed=False)):
                report(
                    *(self._step if alone else ("", total - len(self._waiting) - len(self._running), total))
                )
                with suppress(Empty):
                    self._settle(*self._ended.get(timeout=_POLL_SECONDS))
                    break
        return arrived

    def _title(self, place: int) -> str:
        return f"[{place + 1}/{len(self._plans.trials)}] {self._plans.trials[place]}"

    def _settle(self, worker: Worker, error: BaseException | None) -> None:
        place = self._running.pop(worker)
        if isinstance(error, WorkerLost):
            item = self._plans.by_worker.pop(worker)[place]
            self._losses[place] += error.started
            if self._losses[place] < LOSSES:
                warn(f"lost {worker.name}: {error}. Trial {place + 1} will run again")
                self._waiting = {place: None, **self._waiting}
                return
            cause = f"{LOSSES} workers were lost while they ran it; the last, {worker.name}: {error}"
            write_bytes((draft := self._writer.draft()) / store.LOG, f"{cause}\n".encode())
            self._commit(worker, place, item, draft, replace(item.record, status="failed", error=cause))
        elif error:
            if isinstance(error, OSError) and is_full_disk(error):
                error.filename = error.filename or str(self._writer.folder)
            raise error

    def _work(self, worker: Worker, place: int, job: TrialJob) -> None:
        """Runs on a thread of its own, which Ctrl-C does not interrupt."""
        item, draft, failure = job.item, None, None
        try:
            draft, record = self._writer.draft(), item.record
            if item.log:
                write_bytes(draft / store.LOG, read_bytes(item.log))
            if record.status == "ok":
                record = self._perform(worker, place, job, draft)
            if record.status == "ok" or not self._stopping.is_set():
                self._commit(worker, place, item, draft, record)
        except BaseException as error:
            failure = error
        if draft:
            remove(draft)
        self._ended.put((worker, failure))

    def _perform(self, worker: Worker, place: int, job: TrialJob, draft: Path) -> store.TrialRecord:
        began: dict[str, float] = {}

        def report(step: str, done: int, total: int) -> None:
            self._step = step, done, total
            began.setdefault(step, time.monotonic())

        record = worker.perform(job, draft, report)
        if record.status == "ok" and STARTING in began:  # A cluster's worker does not report its steps.
            end = time.monotonic()
            timed = min(began.get(step, end) for step in SHARED_STEPS)
            self._durations.add_trial(self._keys_of(place, job.item), timed - began[STARTING], end - timed)
        return with_check(job.item, record, draft, job.dataset)

    def _commit(
        self, worker: Worker, place: int, item: PlannedTrial, draft: Path, record: store.TrialRecord
    ) -> None:
        now = datetime.now(timezone.utc).isoformat(timespec="seconds")
        trial = self._writer.add(place, item.id, draft, replace(record, worker=worker.name, finished=now))
        if news := (record.note or "").removeprefix(item.record.note or "").strip():
            warn(news)
        where = f", on {worker.name}" if worker.name else ""
        say(f"{self._title(place)}{where}: {_outcome(trial)}", "red" if record.status == "failed" else None)


def _outcome(trial: Path) -> str:
    row = row_from_trial(trial)
    if row["status"] != "ok":
        return f"{row['status']}: {row['error']}" + (
            f" (see {log})" if (log := trial / store.LOG).exists() else ""
        )
    return f"{row['latency_p50_ms']:.3f} ms" + "".join(
        f", {x.title} {row[x.field]:.4f}" for x in APS if row[x.field] is not None
    )
