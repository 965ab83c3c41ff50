"""Messages and progress bars. All go to standard error, which leaves standard output for data."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Protocol

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

# Users' names are text, never markup; paths stay on one line so that they can be copied.
_console = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class Reporter(Protocol):
    def __call__(self, step: str, done: int, total: int, /) -> None:
        """Say how far the work has come. A total of 0 means unknown."""


def say(message: str, style: str | None = None) -> None:
    _console.print(message, style=style)


def warn(message: str) -> None:
    say(f"warning: {message}", style="yellow")


@contextmanager
def progress(title: str) -> Iterator[Reporter]:
    """Show a bar on a terminal while the block runs. Logs and pipes get nothing."""
    columns = (
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
    )
    hidden = not (_console.is_terminal or _console.is_jupyter)
    with Progress(*columns, console=_console, transient=True, disable=hidden, refresh_per_second=4) as bar:
        task = bar.add_task(title, total=None)

        def report(step: str, done: int, total: int) -> None:
            bar.update(task, description=f"{title} {step}", completed=done, total=total or None)

        yield report
