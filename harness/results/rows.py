"""One row for each trial, with statistics derived from its raw samples."""

import math
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from harness.experiment.axes import AXES, LABELLED, axes_of
from harness.measure.intervals import P99_SAMPLES, median_estimate
from harness.passes.precisions import EMULATED_ON_CPU
from harness.results import store
from harness.results.accuracy import read_accuracy
from harness.results.conditions import read_observed
from harness.results.recovery import current_manifest, unless_damaged
from harness.results.slow_int8 import slow_int8_notes
from harness.results.store import axis_values
from harness.results.task_aps import APS
from harness.support.console import warn
from harness.support.files import user_path
from harness.tasks.boxes.bootstrap import interval
from harness.tasks.boxes.scores import FIGURES
from harness.tasks.table import BOXES, TASKS

SETTINGS = ("model", "backend", "precision", "batch", "profile", "plugins")
IDENTITY = (*SETTINGS, "size", "calibration", "load", *LABELLED)
"""The columns that tell a run's trials apart."""
_ACROSS_PRECISIONS = [x for x in (*IDENTITY, "device") if x not in ("precision", "calibration")]
THRESHOLDS = tuple(axis.field for axis in axes_of("postprocess"))
STAGES = ("copy_in", "preprocess", "network", "postprocess", *TASKS, "copy_out")
_TIMES = ("latency_p50_ms", "latency_p90_ms", "latency_p99_ms", "throughput")
_GPU_STATE = ("joules_per_image", "watts", "clock_mhz", "celsius")
_DTYPES: dict[type, type[pl.DataType]] = {str: pl.String, int: pl.Int64, float: pl.Float64, bool: pl.Boolean}

EMULATED = (pl.col("timer") == "wall_clock") & pl.col("precision").is_in(EMULATED_ON_CPU)
"""The trials whose times say nothing about their precision."""

SCHEMA: dict[str, type[pl.DataType]] = {
    **{name: pl.Int64 if name == "batch" else pl.String for name in (*SETTINGS, "status", "error")},
    **dict.fromkeys(FIGURES, pl.Float64),
    "images": pl.Int64,
    "timer": pl.String,
    **dict.fromkeys(
        (*_TIMES, "network_ms", "postprocess_ms", "end_to_end_ms", "build_s", "int8_mac_share"), pl.Float64
    ),
    **dict.fromkeys(("gpu_decoded", "samples", "profile_min", "profile_opt", "profile_max"), pl.Int64),
    **dict.fromkeys(("device", "dataset", "note", "engine", "trial", "size", "calibration"), pl.String),
    **dict.fromkeys(("fp16_mac_share", "ap_low", "ap_high", "latency_low_ms", "latency_high_ms"), pl.Float64),
    **dict.fromkeys(("objects_per_class", "copy_in_ms", "preprocess_ms", "copy_out_ms"), pl.Float64),
    **dict.fromkeys((*_GPU_STATE, "device_memory_mib", "engine_mib"), pl.Float64),
    "disturbed": pl.Boolean,
    **{axis.field: _DTYPES[axis.dtype] for axis in axes_of("timing")},
    **dict.fromkeys(("load", "data", "run", "worker", "finished"), pl.String),
    "superseded": pl.Boolean,
    "task": pl.String,
    **{axis.field: _DTYPES[axis.dtype] for axis in AXES},
    "family": pl.String,
    "params": pl.Int64,
    "lifted": pl.String,
    "cpu_difference": pl.Float64,
    "mismatch": pl.Boolean,
    **{x.field(name): pl.Float64 for x in TASKS.values() for name in (*x.figures, "ap_low", "ap_high")},
    **{f"{task}_ms": pl.Float64 for task in TASKS},
    **dict.fromkeys(("gflops", "best_f1", "best_f1_threshold"), pl.Float64),
    "nms": pl.Boolean,
}


def row_from_trial(trial: Path) -> dict[str, Any]:
    """A damaged file leaves its fields null, and the note says so. Only the record is indispensable."""
    record, faults = store.read_record(trial), list[str]()
    known = {**vars(record), **record.scores, "trial": trial.name, "load": str(record.load) or None}
    known |= axis_values(record)
    if record.nms is None and "iou" in record.thresholds:
        known["nms"] = record.thresholds["iou"] < 1
    if record.status == "ok":
        if (samples := unless_damaged(store.read_samples, trial, faults)) is None:
            known |= {"status": "damaged", "error": faults.pop()}
        else:
            known |= _statistics(samples, record.batch)
        for task, field, _ in (x for x in APS if x.task in (BOXES, record.task)):
            accuracy = unless_damaged(partial(read_accuracy, task=task), trial, faults)
            if accuracy and accuracy.resamples:
                _, known[f"{field}_low"], known[f"{field}_high"] = interval(known[field], accuracy.resamples)
                known["objects_per_class"] = float(np.median([item.objects for item in accuracy.classes]))
        if observed := unless_damaged(read_observed, trial, faults):
            known |= {name: getattr(observed.gpu, name) for name in _GPU_STATE}
            known |= {
                "device_memory_mib": observed.device_memory_mib,
                "disturbed": bool(observed.disturbance),
            }
    known["note"] = " ".join(filter(None, [record.note, *(f"{fault}." for fault in faults)])) or None
    return {name: known.get(name) for name in SCHEMA}


def _statistics(samples: pl.DataFrame, batch: int) -> dict[str, float | None]:
    ms = {group["stage"][0]: group["ms"].to_numpy() for group in samples.partition_by("stage")}
    medians = {stage: float(np.median(values)) for stage, values in ms.items()}
    # The profiler's clock timed the plugin, and adds a cost of its own, so nothing may be left.
    plugins = medians.get("postprocess", math.inf) + sum(medians.get(task, 0) for task in TASKS)
    if medians.get("engine", 0) > plugins:
        medians["network"] = medians["engine"] - plugins
    p90, p99 = np.percentile(ms["latency"], [90, 99]).tolist()
    estimate = median_estimate(ms["latency"])
    return {
        **{f"{stage}_ms": value for stage, value in medians.items()},
        "latency_p50_ms": medians["latency"],
        "latency_p90_ms": p90,
        "latency_p99_ms": p99 if len(ms["latency"]) >= P99_SAMPLES else None,
        "latency_low_ms": estimate.low if estimate else None,
        "latency_high_ms": estimate.high if estimate else None,
        "throughput": batch * 1000 / medians.get("period", medians["latency"]),
        "samples": len(ms["latency"]),
    }


def varies(field: str) -> pl.Expr:
    """Whether a row's model has several values there. Backends may differ in what they record."""
    return pl.col(field).n_unique().over("model", "backend") > 1


def swept_fields(rows: pl.DataFrame) -> list[str]:
    """Return the axes that are named only where they vary, and that do."""
    return [field for field in LABELLED if field in rows.columns and rows.select(varies(field).any()).item()]


def with_distinct_names(rows: pl.DataFrame, methods: bool = True, swept: bool = True) -> pl.DataFrame:
    """Add to a model's name whatever tells its trials apart, other than the `SETTINGS`."""
    name = pl.col("model")
    for key in ("size", "calibration", "load") if methods else ("size", "load"):
        if key in rows.columns:
            values = pl.col(key) if key == "load" else pl.col(key).drop_nulls()
            several = (values.n_unique().over("model") > 1) & pl.col(key).is_not_null()
            name = (
                pl.when(several)
                .then(pl.format("{}, {}" if key == "load" else "{} {}", name, key))
                .otherwise(name)
            )
    for key in swept_fields(rows) if swept else ():
        labels = pl.Series([f", {LABELLED[key].named(value)}".removesuffix(", -") for value in rows[key]])
        name = name + pl.when(varies(key)).then(labels).otherwise(pl.lit(""))
    if "device" in rows.columns:  # On a mixed cluster, one curve must not join the times of two devices.
        among = [key for key in ("backend", "run") if key in rows.columns]
        mixed = pl.col("device").n_unique().over(among) > 1
        name = pl.when(mixed).then(pl.format("{} on {}", name, "device")).otherwise(name)
    if "run" in rows.columns:
        name = (
            pl.when(pl.col("run").n_unique().over("model") > 1)
            .then(pl.format("{} ({})", name, "run"))
            .otherwise(name)
        )
    return rows.with_columns(model=name)


def run_names(folders: Sequence[Path]) -> dict[str, Path]:
    """Name each folder by as little of the end of its path as tells them all apart."""
    paths = {user_path(folder).resolve(): user_path(folder) for folder in folders}
    for depth in range(1, max(len(path.parts) for path in paths) + 1):
        names = {Path(*whole.parts[-depth:]).as_posix(): given for whole, given in paths.items()}
        if len(names) == len(paths):
            break
    return names


def load_rows(folder: Path, *others: Path, superseded: bool = False) -> pl.DataFrame:
    rows = []
    for name, path in run_names([folder, *others]).items():
        manifest = current_manifest(path)
        trials = [store.trial_folder(path, trial) for trial in manifest.trials]
        present = list(filter(os.path.isdir, trials))
        if len(present) < len(trials):
            warn(f"{path}: {len(trials) - len(present)} of {len(trials)} trials have not run yet")
        labels = {"dataset": manifest.dataset} if manifest.dataset else {}
        found: list[dict[str, Any]] = [row | labels | {"superseded": False} for row in _readable(present)]
        notes = slow_int8_notes(found, _ACROSS_PRECISIONS, store.trial_folder(path, ""))
        for row in (row for row in found if row["trial"] in notes):
            row["note"] = " ".join(filter(None, [row["note"], notes[row["trial"]]]))
        if superseded:
            names = sorted(set(store.trial_names(path)) - set(manifest.trials))
            older = _readable([store.trial_folder(path, trial) for trial in names])
            found += [row | {"superseded": True} for row in sorted(older, key=lambda x: x["finished"] or "")]
        rows += [row | {"run": name if others else None} for row in found]
    return pl.DataFrame(rows, SCHEMA)


def _readable(trials: Sequence[Path]) -> list[dict[str, Any]]:
    return [row for trial in trials if (row := unless_damaged(row_from_trial, trial))]
