"""One or several results folders: their rows, and the way from a row to what was stored with it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, cached_property, lru_cache, partial
from os import PathLike
from pathlib import Path
from typing import Any

import polars as pl

from harness.data.annotations import Annotations
from harness.measure.intervals import ratio_estimate
from harness.passes.precisions import FLOATING
from harness.results import store
from harness.results.accuracy import read_accuracy
from harness.results.detections import Judged, read_judged
from harness.results.quoted import quoted_rows
from harness.results.recovery import current_manifest, unless_damaged
from harness.results.rows import IDENTITY, load_rows, run_names
from harness.results.task_aps import BY_TASK, own_ap
from harness.results.truth import read_truth
from harness.support.estimate import Estimate
from harness.tasks.boxes.accuracy import Accuracy
from harness.tasks.boxes.bootstrap import difference

Row = dict[str, Any]
Folders = str | PathLike[str] | Sequence[str | PathLike[str]]


class Results:
    def __init__(self, folders: Folders) -> None:
        self._given = [Path(x) for x in ([folders] if isinstance(folders, str | PathLike) else folders)]
        self.folders = run_names(self._given)
        self._truth, self._judged = cache(read_truth), lru_cache(2)(self._read_judged)

    @cached_property
    def rows(self) -> pl.DataFrame:
        return load_rows(*self._given)

    @cached_property
    def quoted(self) -> pl.DataFrame:
        return quoted_rows(self.folders.values())

    @cached_property
    def _manifests(self) -> list[store.Manifest]:
        return list(map(current_manifest, self.folders.values()))

    @property
    def name(self) -> str:
        return " and ".join(dict.fromkeys(manifest.name for manifest in self._manifests))

    @property
    def planned(self) -> int:
        """How many trials the runs listed, with or without a row."""
        return sum(len(manifest.trials) for manifest in self._manifests)

    def path(self, row: Row) -> Path:
        folder = self.folders.get(row["run"]) or next(iter(self.folders.values()))
        return store.trial_folder(folder, row["trial"])

    def record(self, row: Row) -> store.TrialRecord:
        return replace(store.read_record(self.path(row)), dataset=row["dataset"])

    def accuracy(self, row: Row, task: str | None = None) -> Accuracy | None:
        """By default it is that of the row's own task, if that was scored."""
        return unless_damaged(partial(read_accuracy, task=task or own_ap(row).task), self.path(row))

    def truth(self, row: Row) -> Annotations | None:
        return self._truth(self.path(row).parent.parent, row["data"]) if row["data"] else None

    def judged(self, row: Row) -> Judged | None:
        """Return None unless its folder holds both the detections and the annotations."""
        return self._judged(self.path(row), row["data"]) if self.truth(row) else None

    def _read_judged(self, trial: Path, data: str) -> Judged | None:
        truth = self._truth(trial.parent.parent, data)
        return read_judged(trial, truth) if truth else None

    def ap_difference(self, new: Row, old: Row) -> Estimate | None:
        task = own_ap(new, old).task
        return ap_difference(new, self.accuracy(new, task), old, self.accuracy(old, task))


def ap_difference(new: Row, ours: Accuracy | None, old: Row, theirs: Accuracy | None) -> Estimate | None:
    """Return new minus old with its paired interval, if both were resampled on the same data."""
    if not (ours and theirs and ours.resamples) or new["data"] != old["data"]:
        return None
    if (ours.task, ours.truth) != (theirs.task, theirs.truth):
        return None
    field = BY_TASK[ours.task].field
    return difference(new[field], old[field], ours.resamples, theirs.resamples)


def latency_ratio(new: Row, old: Row) -> Estimate | None:
    """Return new over old, if both have samples enough for an interval."""
    both = [
        Estimate(row["latency_p50_ms"], row["latency_low_ms"], row["latency_high_ms"]) for row in (new, old)
    ]
    return ratio_estimate(*both) if all(estimate.low for estimate in both) else None


def against(rows: pl.DataFrame, key: str, references: Sequence[str], *free: str) -> Iterator[tuple[Row, Row]]:
    """Pair each finished trial with the one that differs from it only in `key`, and has the first of the
    `references` there that any such trial has. The `free` columns may differ too."""
    same = [name for name in (*IDENTITY, "run") if name not in (key, *free)]
    same += [] if key == "backend" else ["device"]
    for group in rows.filter(status="ok").partition_by(same, maintain_order=True):
        members = group.to_dicts()
        if reference := next((row for value in references for row in members if row[key] == value), None):
            yield from ((row, reference) for row in members if row[key] != reference[key])


def precision_pairs(rows: pl.DataFrame) -> Iterator[tuple[Row, Row]]:
    """Pair each trial with the same one at the highest precision that ran."""
    return against(rows, "precision", FLOATING, "calibration")
