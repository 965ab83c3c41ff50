"""Ending the command quietly on Ctrl-C, or on SIGTERM as from Slurm."""

import os
import signal
import sys
import threading
import time
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_SIGNALS = (signal.SIGINT, signal.SIGTERM)
_PATIENCE_SECONDS = 10
"""For an import that hangs."""


@contextmanager
def stopping_quietly() -> Iterator[None]:
    """Turn both signals into `KeyboardInterrupt`, and that into exit status 130.

    While a module is being imported, the interrupt waits. Native code that is setting itself up would turn it
    into another error, swallow it or abort.
    """
    received: list[float] = []
    usual_hook = sys.unraisablehook

    def interrupt(number: int, frame: FrameType | None) -> None:
        received.append(time.monotonic())
        files = (item.f_code.co_filename for item, _ in traceback.walk_stack(frame))
        if "<frozen importlib._bootstrap>" in files and received[-1] - received[0] < _PATIENCE_SECONDS:
            _interrupt_later()
        else:
            raise KeyboardInterrupt

    def unraisable(event: "sys.UnraisableHookArgs") -> None:
        """An interrupt that lands in a finaliser would be printed and lost."""
        if event.exc_type is KeyboardInterrupt:
            _interrupt_later()
        else:
            usual_hook(event)

    # A shell starts background jobs with Ctrl-C ignored, and they should stay so.
    for number in _SIGNALS:
        if number == signal.SIGTERM or signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, interrupt)
    sys.unraisablehook = unraisable
    try:
        yield
    except BaseException:
        if not received:
            raise
    finally:
        for number in _SIGNALS:  # All that is left is to exit.
            signal.signal(number, lambda *_: os._exit(130))
        sys.unraisablehook = usual_hook
    if received:
        sys.exit(130)


def _interrupt_later() -> None:
    def send() -> None:
        if sys.platform == "win32":
            signal.raise_signal(signal.SIGTERM)
        else:  # Sent to this thread, it would not wake the main one from a system call.
            os.kill(os.getpid(), signal.SIGTERM)

    timer = threading.Timer(0.02, send)
    timer.daemon = True
    timer.start()
