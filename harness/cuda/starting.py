"""Starting the driver on a thread of its own. That takes as long as a new process's imports."""

import threading
from contextlib import suppress

from harness.support.errors import HarnessError

_FAULTS = ImportError, RuntimeError, OSError, HarnessError
"""What a machine without a usable GPU raises. Whoever needs the GPU next meets it again, and reports it."""


def start_driver(take_gpu: bool = False) -> None:
    with suppress(*_FAULTS):
        from harness.cuda import device

        def start() -> None:
            with suppress(*_FAULTS):
                device.describe_gpu()
                if take_gpu and device.is_shareable():
                    device.open_gpu()

        threading.Thread(target=start, daemon=True).start()
