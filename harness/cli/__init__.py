"""The `harness` command."""

from harness.support.interrupts import stopping_quietly


def main() -> None:
    with stopping_quietly():  # Before anything that is slow to import.
        from harness.cli.commands import dispatch

        dispatch()
