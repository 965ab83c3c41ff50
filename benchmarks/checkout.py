"""Running whole commands in one version of harness or another."""

import json
import os
import subprocess
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from time import perf_counter
from typing import Any

import psutil

from harness.support.files import write_json

PLAN = """
import sys, pathlib, unittest.mock
from harness.backends import cache
from harness.experiment import loading, plan

(trial,) = plan.make_plan(loading.load_experiment(pathlib.Path(sys.argv[1]))).trials
"""
"""Has 0.3.0 plan one trial, which checks FP16's range once for each data set."""
ADOPT = f"""{PLAN}
backend = type(cache.get_backend(trial.engine.platform.backend))
with unittest.mock.patch.object(backend, "build", return_value=pathlib.Path(sys.argv[2]).read_bytes()):
    cache.build_engine((trial.files, trial.engine), print)
"""
"""Has 0.3.0 cache a given engine in place of building one."""


@dataclass
class Outcome:
    seconds: float
    memory_gb: float
    """The most that the command's processes held together."""
    rows: list[dict[str, Any]]
    folder: Path


class Checkout:
    """A version of harness, with a cache of its own."""

    def __init__(self, source: Path, folder: Path, cache: Path, common: dict[str, Any]) -> None:
        self._folder, self.common, self._numbers = folder, common, count()
        own = {"PYTHONPATH": str(source.resolve()), "HARNESS_CACHE": str(cache.resolve())}
        # An installation has its bytecode. Without it, every timed process would compile what it imports.
        self._environment = {**os.environ, **own, "PYTHONDONTWRITEBYTECODE": ""}

    def _experiment(self, changes: dict[str, Any]) -> str:
        name = str(next(self._numbers))
        write_json(self._folder / f"{name}.yaml", {**self.common, **changes})
        return name

    def _script(self, source: str, changes: dict[str, Any], *arguments: Path) -> None:
        command = [sys.executable, "-c", source, f"{self._experiment(changes)}.yaml", *arguments]
        subprocess.run(command, cwd=self._folder, env=self._environment, check=True)

    def plan(self, **changes: Any) -> None:
        self._script(PLAN, changes)

    def adopt(self, engine: Path) -> None:
        """Two builds differ in speed and AP, so both versions run one engine of the exported graph."""
        self._script(ADOPT, {}, engine.resolve())

    def run(self, **changes: Any) -> Outcome:
        """Run an experiment into a new results folder."""
        name = self._experiment(changes)
        command = ["run", f"{name}.yaml", "--out", name, "--no-report", "--format", "json"]
        with tempfile.TemporaryFile() as output:
            start, peak = perf_counter(), 0
            process = psutil.Popen(
                [sys.executable, "-m", "harness", *command],
                cwd=self._folder,
                env=self._environment,
                stdout=output,
            )
            while process.poll() is None:
                with suppress(psutil.NoSuchProcess, psutil.TimeoutExpired):
                    peak = max(peak, sum(x.memory_info().rss for x in (process, *process.children(True))))
                    process.wait(0.1)
            seconds = perf_counter() - start
            if process.returncode:
                raise subprocess.CalledProcessError(process.returncode, command)
            print(f"{self._folder.name} {name}: {seconds:.1f} s", flush=True)
            output.seek(0)
            return Outcome(seconds, peak / 1e9, json.load(output), self._folder / name)


def checkout_path(text: str) -> Path:
    """For argparse. Given any other folder, Python would run the installed harness instead."""
    if not (Path(text) / "harness/__main__.py").exists():
        raise ValueError(text)
    return Path(text).resolve()
