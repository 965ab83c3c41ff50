"""The `harness` command."""

import gc

from harness.support.interrupts import stopping_quietly
from harness.support.machine import collect_garbage_rarely


def main() -> None:
    with stopping_quietly():  # Before anything that is slow to import.
        collect_garbage_rarely()
        from harness.cli.commands import dispatch

        try:
            dispatch()
        finally:
            gc.freeze()  # Python would go over every object once more as it exits.
