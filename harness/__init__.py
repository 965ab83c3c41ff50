"""How fast and how accurate is this object detector on TensorRT?

`run` performs an experiment and `load` reads its results. Heavy imports wait until they are called.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

from harness.aliases import resolve
from harness.support.errors import HarnessError, InputError
from harness.support.version import __version__ as __version__

if TYPE_CHECKING:
    import polars as pl

    from harness.backends.base import Backend
    from harness.data.formats import DataFormat
    from harness.models.layout import Layout
    from harness.models.onnx.layouts import register_layout
    from harness.tasks.preprocess import Preprocess

__all__ = [
    "Backend",
    "DataFormat",
    "HarnessError",
    "InputError",
    "Layout",
    "Preprocess",
    "load",
    "register_layout",
    "register_plugins",
    "run",
]


def __getattr__(name: str) -> object:
    return resolve(__name__, name)


def run(
    experiment: str | PathLike[str] | Mapping[str, object],
    out: str | PathLike[str] | None = None,
    *,
    overrides: Sequence[str] = (),
    report: bool = True,
    redo_disturbed: bool = False,
    gpus: bool | Sequence[int] = False,
    ray: str | None = None,
) -> pl.DataFrame:
    """Run or resume an experiment, given as a YAML file or as its content, and return one row a trial.

    `out` defaults to `results/<name>`, and `overrides` are `a.b=value` strings. Bad input raises
    `InputError` before anything is built; a trial that fails becomes a row with status `failed`.
    `gpus` is True for a trial on each local GPU, or their numbers; `ray` is a cluster's address.
    """
    from harness.experiment.loading import load_experiment
    from harness.running.runner import run_experiment

    settings = load_experiment(experiment, overrides)
    folder = run_experiment(settings, None if out is None else Path(out), redo_disturbed, gpus, ray)
    if report:
        from harness.report.freshness import refresh_report

        refresh_report(folder)
    return load(folder)


def load(folder: str | PathLike[str], *others: str | PathLike[str], superseded: bool = False) -> pl.DataFrame:
    """Return one row for each trial in a results folder. With several, the column `run` says which.

    `superseded` adds the trials that a later run has replaced or left out.
    """
    from harness.results.rows import load_rows

    return load_rows(Path(folder), *map(Path, others), superseded=superseded)


def register_plugins() -> None:
    """Let TensorRT 10 or 11 load engines that `harness export` wrote with the Python plugin host."""
    from harness.backends.tensorrt.hosts import load_host
    from harness.backends.tensorrt.library import Library

    load_host("python", Library("tensorrt"))
