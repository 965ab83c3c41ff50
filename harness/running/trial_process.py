"""The child process of a worker's trials. It is new for each trial, except within a grid of thresholds."""

import threading
from dataclasses import replace
from functools import partial
from importlib import import_module

from harness.backends.probing import preload
from harness.cuda.starting import import_decoder, start_driver
from harness.results.store import LOG
from harness.running.trial import SHARED_STEPS, TrialInputs, TrialOutcome, TrialRunner
from harness.running.worker import TrialJob
from harness.support.child import ChildOptions, ChildProcess
from harness.support.console import Reporter
from harness.support.errors import HarnessError


class TrialProcess:
    def __init__(self, options: ChildOptions) -> None:
        self._options, self._lock = options, threading.RLock()
        self._child = ChildProcess(TrialRunner())
        self._expected: set[str] = set()
        """The trials whose results the process holds."""
        self._alone: set[str] = set()
        """Those whose shared work has failed."""

    def start(self, backend: str) -> None:
        """Have the first trial's process load a GPU backend while the run is still being planned."""
        self._child.start(
            partial(start_driver, take_gpu=True),
            partial(import_module, TrialRunner.__module__),  # While the driver starts.
            partial(preload, backend),
            import_decoder,
            environment=self._options.environment,
        )

    def run(self, job: TrialJob, inputs: TrialInputs, report: Reporter) -> TrialOutcome:
        """Return what `TrialRunner` does, or raise `HarnessError` for a fault that is this trial's own."""
        identity, steps = job.item.id, list[str]()

        def watch(step: str, done: int, total: int) -> None:
            steps[:] = [step]
            report(step, done, total)

        with self._lock:
            later = identity in self._expected and self._child.is_running
            others = {} if later or identity in self._alone else job.others
            if self._expected and not later:
                self.close()
            self._expected = (self._expected | others.keys()) - {identity}
            whole = job.timeout.limit("trial_seconds")
            whole = replace(whole, seconds=whole.seconds * (1 + len(others)))
            options = replace(self._options, whole=whole, stall=job.timeout.limit("stall_seconds"))
            try:
                shared = replace(
                    inputs, dataset=None if later else inputs.dataset, others=tuple(others.values())
                )
                return self._child.call(shared, inputs.folder / LOG, watch, options)
            except HarnessError:
                self.close()
                if not others or SHARED_STEPS.isdisjoint(steps) or options.stop.is_set():
                    raise
                self._alone.update([identity, *others])  # Any one's thresholds may have been the cause.
                return self.run(job, inputs, report)
            finally:
                if not self._expected:
                    self.close()

    def close(self) -> None:
        """It waits for a trial that is running."""
        with self._lock:
            self._expected.clear()
            self._child.close()
