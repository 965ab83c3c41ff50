"""Calling a function in another process, so that a crash or a hang in native code ends only that call."""

import os
import pickle
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, suppress
from dataclasses import dataclass, field
from pathlib import Path
from queue import Empty, SimpleQueue
from typing import IO, Any, Generic, TypeVar

from harness.support.console import Reporter
from harness.support.errors import HarnessError
from harness.support.interpreters import interpreter

Argument = TypeVar("Argument")
Result = TypeVar("Result")

_POLL_SECONDS = 0.1


@dataclass(frozen=True)
class TimeLimit:
    seconds: float = 0
    """0 is no limit."""
    setting: str = ""
    """The key that sets it, if there is one."""

    def check(self, elapsed: float, fault: str) -> None:
        if 0 < self.seconds < elapsed:
            source = f" ({self.setting})" if self.setting else ""
            raise HarnessError(f"timed out: {fault} the time limit of {self.seconds:g} s{source}")


@dataclass(frozen=True)
class ChildOptions:
    """What a child is held to."""

    whole: TimeLimit = field(default_factory=TimeLimit)
    stall: TimeLimit = field(default_factory=TimeLimit)
    """On the time between its reports."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Variables to change."""
    stop: threading.Event = field(default_factory=threading.Event)
    """Another thread sets it to end the call."""


class ChildProcess(Generic[Argument, Result]):
    """A process that calls one function again and again, and so keeps what the function remembers.

    It starts with the first call at the latest. A call that fails ends it, and the next starts another.
    """

    def __init__(self, function: Callable[[Argument, Reporter], Result]) -> None:
        self._function, self._held = function, ExitStack()
        self._process: subprocess.Popen[bytes] | None = None

    @property
    def is_running(self) -> bool:
        return self._process is not None and self._process.poll() is None

    def start(self, *steps: Callable[[], object], environment: Mapping[str, str] | None = None) -> None:
        """Start it ahead of the first call, to take these steps meanwhile. The environment is then this one.

        What a step needs is imported only when its turn comes.
        """
        with Path(os.devnull).open("wb") as output:
            self._start(output, environment or {}, *steps)

    def call(
        self,
        argument: Argument,
        log: Path | None = None,
        report: Reporter | None = None,
        options: ChildOptions | None = None,
    ) -> Result:
        """Return `function(argument, report)`, or raise `HarnessError`. All that it prints goes to `log`.

        A full disk raises `OSError`, as it would here.
        """
        options, log = options or ChildOptions(), log.absolute() if log else Path(os.devnull)
        request = pickle.dumps((str(log), pickle.dumps(argument)))
        log.parent.mkdir(parents=True, exist_ok=True)
        log.write_bytes(b"")
        with log.open("ab", buffering=0) as output, ExitStack() as on_failure:
            on_failure.callback(self.close)
            if not (process := self._process) or process.poll() is not None:
                process = self._start(output, options.environment)
            self._requests.put(request)
            try:
                kind, content = _await(process, self._answers, options, report)
                if kind == "closed":
                    self.close()
                    raise HarnessError(f"the process died with {_cause(process.returncode)}")
            except HarnessError as error:
                self.close()
                with suppress(OSError):
                    output.write(f"{error}\n".encode())
                raise
            if kind == "error":
                raise content
            on_failure.pop_all()
        result: Result = content
        return result

    def _start(
        self, output: IO[bytes], environment: Mapping[str, str], *steps: Callable[[], object]
    ) -> "subprocess.Popen[bytes]":
        self.close()
        greeting = pickle.dumps([pickle.dumps(item) for item in (*steps, self._function)])
        process = self._process = interpreter(self._held, output, environment)
        self._requests, self._answers = SimpleQueue[bytes](), SimpleQueue[tuple[str, Any]]()
        self._held.callback(self._requests.put, b"")
        conversation = process, greeting, self._requests, self._answers
        threading.Thread(target=_converse, args=conversation, daemon=True).start()
        return process

    def close(self) -> None:
        """Kill the process, and any that it started."""
        self._process = None
        self._held.close()


def run_in_child(
    function: Callable[[Argument, Reporter], Result],
    argument: Argument,
    log: Path | None = None,
    report: Reporter | None = None,
    options: ChildOptions | None = None,
) -> Result:
    """Make one `ChildProcess.call`, in a process of its own."""
    with closing(ChildProcess(function)) as child:
        return child.call(argument, log, report, options)


def _converse(
    process: "subprocess.Popen[bytes]",
    greeting: bytes,
    requests: SimpleQueue[bytes],
    answers: SimpleQueue[tuple[str, Any]],
) -> None:
    """Pass on the greeting, then the requests, up to an empty one, and the answers to each."""
    assert process.stdin and process.stdout
    try:
        with suppress(EOFError, OSError, pickle.UnpicklingError), process.stdin, process.stdout:
            process.stdin.write(greeting)
            process.stdin.flush()
            for request in iter(requests.get, b""):
                process.stdin.write(request)
                process.stdin.flush()
                while (answer := pickle.load(process.stdout))[0] == "progress":
                    answers.put(answer)
                answers.put(answer)
    finally:
        answers.put(("closed", None))


def _await(
    process: "subprocess.Popen[bytes]",
    answers: SimpleQueue[tuple[str, Any]],
    options: ChildOptions,
    report: Reporter | None,
) -> tuple[str, Any]:
    elapsed = silent = 0.0
    while not options.stop.is_set():
        start, kind = time.monotonic(), ""
        with suppress(Empty):
            kind, content = answers.get(timeout=_POLL_SECONDS)
        if kind == "closed":  # Its own exit status is about to come.
            with suppress(subprocess.TimeoutExpired):
                process.wait(5)
        if kind not in ("", "progress"):
            return kind, content
        if kind and report:
            report(*content)
        waited = min(time.monotonic() - start, 1.0)  # Time for which the job was suspended does not count.
        elapsed, silent = elapsed + waited, 0.0 if kind else silent + waited
        try:
            options.whole.check(elapsed, "it ran past")
            options.stall.check(silent, "it made no progress within")
        except HarnessError:
            if hasattr(signal, "SIGUSR1"):  # It logs where it is stuck.
                process.send_signal(signal.SIGUSR1)
                time.sleep(2 * _POLL_SECONDS)
            raise
    raise HarnessError("the run was stopped")


def _cause(status: int) -> str:
    if status >= 0:
        return f"exit status {status}"
    hint = "; it may have run out of memory" if status == -9 else ""
    return f"signal {-status} ({signal.strsignal(-status)}){hint}"
