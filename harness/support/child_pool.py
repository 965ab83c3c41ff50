"""Sharing calls of one function among several child processes."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import partial
from queue import SimpleQueue

from harness.support.child import Argument, ChildProcess, Result
from harness.support.console import Reporter


def map_in_children(
    function: Callable[[Argument], Result], arguments: Iterable[Argument], processes: int
) -> Iterator[Result]:
    """Like `map`. The function, with whatever it holds, is sent to each process once."""
    free = SimpleQueue[ChildProcess[Argument, Result]]()

    def call(argument: Argument) -> Result:
        child = free.get()
        try:
            return child.call(argument)
        finally:
            free.put(child)

    with ExitStack() as stack:
        for _ in range(processes):
            free.put(stack.enter_context(closing(ChildProcess(partial(_without_reports, function)))))
        yield from stack.enter_context(ThreadPoolExecutor(processes)).map(call, arguments)


def _without_reports(function: Callable[[Argument], Result], argument: Argument, report: Reporter) -> Result:
    return function(argument)
