"""A `ChildProcess`'s own side. Standard input brings the calls, and output takes the answers."""

import faulthandler
import os
import pickle
import signal
import sys
import threading
import traceback
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from queue import SimpleQueue

from harness.support.errors import HarnessError, InputError, is_full_disk
from harness.support.machine import collect_garbage_rarely


def serve(module: str | None = None) -> None:
    """The `module` is imported before the function is known."""
    collect_garbage_rarely()
    channel = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # Native libraries print to standard output.
    faulthandler.enable()
    if hasattr(signal, "SIGUSR1"):
        faulthandler.register(signal.SIGUSR1)
    with suppress(OSError):  # When memory runs out, Linux should take this process and spare the run.
        Path("/proc/self/oom_score_adj").write_text("1000")
    calls: SimpleQueue[tuple[str, bytes]] = SimpleQueue()

    def send(kind: str, content: object) -> None:
        with suppress(OSError):
            sys.stdout.flush()
        channel.write(pickle.dumps((kind, content)))
        channel.flush()

    def listen() -> None:
        """It also ends this process with its parent, on systems whose kernel does not see to that."""
        try:
            while True:
                calls.put(pickle.load(sys.stdin.buffer))
        finally:
            os._exit(1)

    try:
        if module:
            import_module(module)
        *steps, last = pickle.load(sys.stdin.buffer)
        threading.Thread(target=listen, daemon=True).start()
        for step in steps:
            pickle.loads(step)()
        function = pickle.loads(last)
        while True:
            log, argument = calls.get()
            _print_to(log)
            send("result", function(pickle.loads(argument), lambda *progress: send("progress", progress)))
    except Exception as error:
        with suppress(OSError):
            traceback.print_exc()
        send("error", _plain(error))
    os._exit(0)  # Tearing down CUDA and TensorRT in an arbitrary order can crash.


def _print_to(log: str) -> None:
    with Path(log).open("ab") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)


def _plain(error: Exception) -> Exception:
    """Return an error that the parent can unpickle without importing anything."""
    if isinstance(error, OSError) and is_full_disk(error):
        return OSError(error.errno, error.strerror, error.filename)
    if isinstance(error, HarnessError):
        return (InputError if isinstance(error, InputError) else HarnessError)(str(error))
    return HarnessError(f"{type(error).__name__}: {error}")
