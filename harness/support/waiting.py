"""Waiting for threads in a way that Ctrl-C ends.

Importing polars makes SIGINT restart system calls, so a wait with no timeout would not notice it.
"""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from typing import TypeVar

from harness.support.machine import usable_cores

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 8
"""More would only queue for the interpreter."""


def as_finished(jobs: Iterable[Future[Result]]) -> Iterator[Future[Result]]:
    pending = set(jobs)
    while pending:
        done, pending = wait(pending, 0.1, FIRST_COMPLETED)
        yield from done


def wait_for_all(jobs: Iterable[Future[Result]]) -> None:
    for _ in as_finished(jobs):
        pass


def in_order(jobs: Iterable[Future[Result]]) -> Iterator[Result]:
    for job in jobs:
        wait_for_all([job])
        yield job.result()


def map_in_threads(
    function: Callable[[Item], Result], items: Iterable[Item], chunk: int = 1
) -> Iterator[Result]:
    """Like `map`, on several cores. A thread takes `chunk` items at a time."""
    listed = list(items)
    if len(listed) <= chunk:
        yield from map(function, listed)
        return

    def work(start: int) -> list[Result]:
        return [function(item) for item in listed[start : start + chunk]]

    threads = ThreadPoolExecutor(min(usable_cores(), _MOST_THREADS))
    try:
        for results in in_order([threads.submit(work, start) for start in range(0, len(listed), chunk)]):
            yield from results
    finally:
        threads.shutdown(cancel_futures=True)
