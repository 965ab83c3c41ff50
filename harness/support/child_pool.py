"""Sharing calls of one function among several child processes."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from queue import SimpleQueue

from harness.support.child import Argument, ChildOptions, ChildProcess, Result
from harness.support.console import Reporter
from harness.support.waiting import in_order


@contextmanager
def children_mapping(
    function: Callable[[Argument, Reporter], Result], processes: int
) -> Iterator[Callable[[Iterable[Argument]], Iterator[Result]]]:
    """Yield the function's `map`. The processes start at once, and each is sent what the function holds."""
    free, options = SimpleQueue[ChildProcess[Argument, Result]](), ChildOptions()

    def call(argument: Argument) -> Result:
        child = free.get()
        try:
            return child.call(argument, options=options)
        finally:
            free.put(child)

    with ExitStack() as stack:
        for _ in range(processes):
            (child := stack.enter_context(closing(ChildProcess(function)))).start()
            free.put(child)
        threads = ThreadPoolExecutor(processes)
        stack.callback(threads.shutdown, cancel_futures=True)
        stack.callback(options.stop.set)
        yield lambda arguments: in_order([threads.submit(call, argument) for argument in arguments])
