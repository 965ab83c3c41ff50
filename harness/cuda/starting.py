"""What a new process can load for the GPU before it has work."""

import threading
from contextlib import suppress
from importlib import import_module

from harness.support.errors import HarnessError

_FAULTS = ImportError, RuntimeError, OSError, HarnessError
"""What a machine without a usable GPU raises. Whoever needs the GPU next meets it again, and reports it."""


def start_driver(take_gpu: bool = False) -> None:
    """It starts on a thread of its own, since that takes as long as the process's imports."""
    with suppress(*_FAULTS):
        from harness.cuda import device

        def start() -> None:
            with suppress(*_FAULTS):
                device.describe_gpu()
                if take_gpu and device.is_shareable():
                    device.open_gpu()

        threading.Thread(target=start, daemon=True).start()


def import_decoder() -> None:
    """The import alone runs no kernel, so it may come before the timing."""
    with suppress(*_FAULTS):
        import_module("nvidia.nvimgcodec")
