"""The Jupyter kernels that execute a report's notebooks."""

import os
from pathlib import Path
from typing import IO, Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager

from harness.report.ownership import VARIABLE


class Kernels:
    """Those of one report. They run this very Python, whatever the user has registered as `python3`."""

    def __init__(self, report: Path) -> None:
        self._environment = {**os.environ, VARIABLE: str(report.resolve())}
        self._started = list[AsyncKernelManager]()

    def manager_class(self, log: IO[str]) -> type[AsyncKernelManager]:
        """Return one whose kernel prints to `log`. What a cell prints still goes into the notebook.

        It must not have the terminal: ipykernel's threads race as it shuts down, and now and then one
        prints a traceback after the work is done.
        """
        started, environment = self._started, self._environment

        class Manager(AsyncKernelManager):
            def __init__(self, **options: Any) -> None:
                super().__init__(**options, kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))
                started.append(self)

            async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
                await super().start_kernel(**options, env=environment, stdout=log, stderr=log)

        return Manager

    def kill(self) -> None:
        for manager in self._started:
            if process := getattr(manager.provisioner, "process", None):
                process.kill()


def last_output(log: IO[str]) -> str:
    """Return the end of a sentence about a kernel's failure."""
    log.seek(0)
    lines = log.read().strip().splitlines()
    return f". The last that it printed was: {lines[-1].strip()}" if lines else ""
