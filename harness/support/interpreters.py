"""The processes that children run in. This imports little, so that some can be started before all else."""

import os
import signal
import subprocess
import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from typing import IO

# Unlike multiprocessing, this does not import the caller's script again, so that needs no __main__ guard.
_START = "import sys; sys.path[:] = sys.argv[1:]; from harness.support.child_main import serve; serve({!r})"
_spares: list[tuple[ExitStack, "subprocess.Popen[bytes]"]] = []


@contextmanager
def spare_interpreters(module: str, count: int) -> Iterator[None]:
    """Have processes import a module, while the caller does the same, and become its next children."""
    with ExitStack() as stack:
        stack.callback(_spares.clear)
        for _ in range(count):
            held = stack.enter_context(ExitStack())
            _spares.append((held, held.enter_context(_started(subprocess.DEVNULL, {}, module))))
        yield


def interpreter(
    owner: ExitStack, output: IO[bytes], environment: Mapping[str, str]
) -> "subprocess.Popen[bytes]":
    """Return a process that waits for its function, and is killed when the `owner` closes."""
    with suppress(IndexError):
        if not environment:
            held, process = _spares.pop()
            owner.enter_context(held.pop_all())
            return process
    return owner.enter_context(_started(output, environment))


@contextmanager
def _started(
    output: IO[bytes] | int, environment: Mapping[str, str], module: str | None = None
) -> Iterator["subprocess.Popen[bytes]"]:
    """The child leads a process group, so that whatever it starts can be killed with it."""
    theirs, ours = os.pipe()
    try:
        process = subprocess.Popen(
            [sys.executable, "-c", _START.format(module), *sys.path],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=output,
            env={**os.environ, **environment},
            start_new_session=True,
            pass_fds=[theirs] if sys.platform == "linux" else [],
        )
        try:
            _tie(theirs, process.pid)
            yield process
        finally:
            if hasattr(os, "killpg"):
                with suppress(ProcessLookupError, PermissionError):
                    os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
    finally:
        os.close(theirs)
        os.close(ours)


def _tie(pipe: int, group: int) -> None:
    """Have the kernel kill a process group when this process, the pipe's only writer, is gone.

    That works after `kill -9`, and on a child that is stuck in native code and runs no Python any more.
    """
    if sys.platform == "linux":
        import fcntl

        with suppress(OSError):
            fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
            fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)
