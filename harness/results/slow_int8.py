"""The note on an INT8 trial that is no faster than the same trial in FP16."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from harness.passes.precisions import QUANTISED
from harness.results.conditions import read_layer_times
from harness.results.recovery import unless_damaged

_RIVAL = "fp16"


def slow_int8_notes(rows: Sequence[Mapping[str, Any]], same: Sequence[str], trials: Path) -> dict[str, str]:
    """Return the notes by trial. Trials are compared if they are the `same` in these fields."""
    timed = [row for row in rows if row["status"] == "ok" and row["timer"] == "cuda_events"]
    rivals = {tuple(row[x] for x in same): row for row in timed if row["precision"] == _RIVAL}
    notes = {}
    for row in (row for row in timed if row["precision"] in QUANTISED):
        rival, ms = rivals.get(tuple(row[x] for x in same)), row["latency_p50_ms"]
        if rival and ms >= rival["latency_p50_ms"]:
            notes[row["trial"]] = (
                f"{row['model']} at batch {row['batch']}: {row['precision'].upper()} does not pay, at "
                f"{ms:.3g} ms against {rival['latency_p50_ms']:.3g} in {_RIVAL.upper()}."
                f"{_where(trials / row['trial'])}"
            )
    return notes


def _where(trial: Path) -> str:
    times = unless_damaged(read_layer_times, trial, []) or []
    reformats, total = [x.ms for x in times if x.kind == "reformat"], sum(x.ms for x in times)
    slowest = max((x for x in times if x.kind == "compute"), key=lambda x: x.ms, default=None)
    if not (slowest and total):
        return ""
    return (
        f" By the profiler, {len(reformats)} reformats take {sum(reformats) / total:.0%} of its time, and "
        f"the slowest layer, {next(iter(slowest.layers), slowest.kernel)}, {slowest.ms / total:.0%}."
    )
