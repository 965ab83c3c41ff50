"""Calling a function in a fresh process, so that a crash in native code ends only that call."""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
import threading
import traceback
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

from harness.console import Reporter
from harness.errors import HarnessError

Argument = TypeVar("Argument")
Result = TypeVar("Result")

# Unlike multiprocessing, this does not import the caller's script again, so that needs no __main__ guard.
_START = "import sys; sys.path[:] = sys.argv[1:]; from harness.child import serve; serve()"


def run_in_child(
    function: Callable[[Argument, Reporter], Result],
    argument: Argument,
    log: Path | None = None,
    report: Reporter | None = None,
) -> Result:
    """Return `function(argument, report)`, or raise `HarnessError`. All that it prints goes to `log`."""
    if log:
        log.parent.mkdir(parents=True, exist_ok=True)
    with log.open("wb") if log else tempfile.TemporaryFile() as output:
        command = [sys.executable, "-c", _START, *sys.path]
        process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=output)
    assert process.stdin and process.stdout
    with suppress(EOFError, BrokenPipeError, pickle.UnpicklingError), process:
        pickle.dump((function, argument), process.stdin)
        process.stdin.flush()
        while True:
            kind, content = pickle.load(process.stdout)
            if kind == "result":
                result: Result = content
                return result
            if kind == "error":
                raise HarnessError(content)
            if report:
                report(*content)
    status = process.wait()
    cause = f"signal {-status} ({signal.strsignal(-status)})" if status < 0 else f"exit status {status}"
    raise HarnessError(f"the process died with {cause}")


def serve() -> None:
    """The child's side. Standard input brings the call, and standard output takes the answers back."""
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Native libraries print to standard output.

    def send(kind: str, content: object) -> None:
        pickle.dump((kind, content), channel)
        channel.flush()

    def leave_with_parent() -> None:
        os.read(0, 1)
        os._exit(1)

    try:
        function, argument = pickle.load(sys.stdin.buffer)
        threading.Thread(target=leave_with_parent, daemon=True).start()
        answer = "result", function(argument, lambda *progress: send("progress", progress))
    except Exception as error:
        traceback.print_exc()
        answer = (
            "error",
            str(error) if isinstance(error, HarnessError) else f"{type(error).__name__}: {error}",
        )
    sys.stdout.flush()
    send(*answer)
    os._exit(0)  # Tearing down CUDA and TensorRT in an arbitrary order can crash.
