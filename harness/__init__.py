"""How fast and how accurate is this object detector on TensorRT?

`run` performs an experiment and `load` reads its results. Heavy imports wait until they are called.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from harness.errors import HarnessError, InputError

if TYPE_CHECKING:
    import polars as pl

__version__ = "0.1.0"
__all__ = ["HarnessError", "InputError", "load", "register_plugins", "run"]


def run(
    experiment: str | PathLike[str] | Mapping[str, object],
    out: str | PathLike[str] | None = None,
    *,
    overrides: Sequence[str] = (),
    report: bool = True,
) -> pl.DataFrame:
    """Run or resume an experiment, given as a YAML file or as its content, and return one row a trial.

    `out` defaults to `results/<name>`, and `overrides` are `a.b=value` strings. Bad input raises
    `InputError` before anything is built; a trial that fails becomes a row with status `failed`.
    """
    from harness.experiment.loading import load_experiment
    from harness.experiment.runner import run_experiment

    folder = run_experiment(load_experiment(experiment, overrides), None if out is None else Path(out))
    if report:
        from harness.report.render import render_report

        render_report(folder)
    return load(folder)


def load(folder: str | PathLike[str]) -> pl.DataFrame:
    """Return one row for each trial in a results folder."""
    from harness.results.rows import load_rows

    return load_rows(Path(folder))


def register_plugins() -> None:
    """Let TensorRT 10 or 11 load engines that `harness export` wrote with the Python plugin host."""
    from harness.backends.tensorrt.hosts import load_host
    from harness.backends.tensorrt.library import Library

    load_host("python", Library("tensorrt"))
