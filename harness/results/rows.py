"""One row for each trial, with statistics derived from its raw samples."""

from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from harness.console import warn
from harness.files import user_path
from harness.measure.accuracy import FIGURES
from harness.results import store

SETTINGS = ("model", "backend", "precision", "batch", "profile", "plugins")
_TIMES = ("latency_p50_ms", "latency_p90_ms", "latency_p99_ms", "throughput")
_STAGES = ("network", "postprocess", "end_to_end")

SCHEMA: dict[str, type[pl.DataType]] = {
    **{name: pl.Int64 if name == "batch" else pl.String for name in (*SETTINGS, "status", "error")},
    **dict.fromkeys(FIGURES, pl.Float64),
    "images": pl.Int64,
    "timer": pl.String,
    **dict.fromkeys(
        (*_TIMES, *(f"{stage}_ms" for stage in _STAGES), "build_s", "int8_mac_share"), pl.Float64
    ),
    **dict.fromkeys(("gpu_decoded", "samples", "profile_min", "profile_opt", "profile_max"), pl.Int64),
    **dict.fromkeys(("device", "dataset", "note", "engine", "trial", "size", "calibration"), pl.String),
    "fp16_mac_share": pl.Float64,
}


def row_from_trial(trial: Path) -> dict[str, Any]:
    record = store.read_record(trial)
    known = {**vars(record), **record.scores, "trial": trial.name}
    if record.status == "ok":
        samples = store.read_samples(trial)
        ms = {stage: group["ms"].to_numpy() for (stage,), group in samples.group_by("stage")}
        percentiles = np.percentile(ms["latency"], [50, 90, 99]).tolist()
        known |= zip(_TIMES, (*percentiles, record.batch * 1000 / percentiles[0]), strict=True)
        known |= {f"{stage}_ms": float(np.median(ms[stage])) for stage in _STAGES if stage in ms}
        known["samples"] = len(ms["latency"])
    return {name: known.get(name) for name in SCHEMA}


def with_distinct_names(rows: pl.DataFrame, methods: bool = True) -> pl.DataFrame:
    """Add the input size and the calibration method to the name of each model that ran with several."""
    name = pl.col("model")
    for key in ("size", "calibration") if methods else ("size",):
        if key in rows.columns:
            several = (pl.col(key).drop_nulls().n_unique().over("model") > 1) & pl.col(key).is_not_null()
            name = pl.when(several).then(pl.format("{} {}", name, key)).otherwise(name)
    return rows.with_columns(model=name)


def load_rows(folder: Path) -> pl.DataFrame:
    folder = user_path(folder)
    trials = [store.trial_folder(folder, trial) for trial in store.read_manifest(folder).trials]
    present = [trial for trial in trials if trial.exists()]
    if len(present) < len(trials):
        warn(f"{folder}: {len(trials) - len(present)} of {len(trials)} trials have not run yet")
    return pl.DataFrame([row_from_trial(trial) for trial in present], SCHEMA)
