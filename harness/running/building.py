"""Building a sweep's engines before its trials, with builders that stay alive from one engine to the next."""

import time
from collections.abc import Sequence
from concurrent.futures import FIRST_EXCEPTION, Executor, wait
from contextlib import closing, suppress
from queue import Empty, SimpleQueue

from harness.backends.engine_cache import CachedEngine
from harness.experiment.schema import Timeout
from harness.planning.plan import PlannedTrial
from harness.running.durations import Durations, time_left
from harness.running.executor import TrialExecutor, builder_process
from harness.support.console import progress

_POLL_SECONDS = 0.1


def build_engines(
    items: Sequence[PlannedTrial], executors: Sequence[TrialExecutor], threads: Executor, timeout: Timeout
) -> None:
    """Each executor gets a builder. All have ended on return, so that none holds a GPU during a trial."""
    waiting, durations, left = SimpleQueue[PlannedTrial](), Durations(), {item.id: item for item in items}
    for item in items:
        waiting.put(item)

    def work(executor: TrialExecutor) -> None:
        with closing(builder_process()) as builder, suppress(Empty):
            while not executor.options.stop.is_set():
                item, start = waiting.get_nowait(), time.monotonic()
                if isinstance(executor.engine(item, timeout, builder), CachedEngine):
                    durations.add_build(item.trial, item.engine.platform, time.monotonic() - start)
                del left[item.id]

    running, shown = {threads.submit(work, executor) for executor in executors}, None
    with progress("Building") as report:
        while running:
            if (rest := list(left.values())) and len(rest) != shown:
                shown, done, trial = len(rest), len(items) - len(rest), rest[0].trial
                words = time_left(
                    (durations.of_build(x.trial, x.engine.platform) for x in rest), len(executors)
                )
                step = f"engine {done + 1} of {len(items)}: {trial.model}, {trial.precision}"
                report(f"{step}, {words} left" if words else step, done, len(items))
            ended, running = wait(running, _POLL_SECONDS, FIRST_EXCEPTION)
            for job in ended:
                job.result()
