"""Rows as text: for the terminal, for programs, and for documents."""

import json
from collections.abc import Sequence

import polars as pl

from harness.measure.intervals import P99_SAMPLES
from harness.passes.precisions import QUANTISED
from harness.report.text import Columns, Table, aligned, csv_text, span
from harness.results.rows import SETTINGS, swept_fields, with_distinct_names
from harness.results.task_aps import APS, TaskAp
from harness.support.errors import InputError, suggest


def _task_columns(kind: TaskAp) -> Columns:
    return {
        kind.field: (kind.title, "{:.4f}"),
        f"{kind.field}_interval": (f"{kind.title} 95%", "{:.3f} to {:.3f}"),
    }


_MEASURES = {
    "ap": ("AP", "{:.4f}"),
    "ap_interval": ("AP 95%", "{:.3f} to {:.3f}"),
    "ap50": ("AP50", "{:.4f}"),
    **{name: column for x in APS[1:] for name, column in _task_columns(x).items()},
    "int8_mac_share": ("in INT8", "{:.1%}"),
    "latency_p50_ms": ("p50 ms", "{:.3f}"),
    "latency_margin": ("p50 95%", "{:.2%}"),
    "latency_p99_ms": ("p99 ms", "{:.3f}"),
    "throughput": ("images/s", "{:.0f}"),
    "network_ms": ("network ms", "{:.3f}"),
    "postprocess_ms": ("post ms", "{:.3f}"),
    **{f"{x.task}_ms": (f"{x.task} ms", "{:.3f}") for x in APS[1:]},
    "end_to_end_ms": ("end to end ms", "{:.3f}"),
}
_PATTERNS = {
    **dict.fromkeys(("score_threshold", "iou_threshold", "pace_ms"), "{:g}"),
    **dict.fromkeys(("clock_mhz", "celsius", "watts", "device_memory_mib"), "{:.0f}"),
    **dict.fromkeys(("build_s", "engine_mib", "objects_per_class"), "{:.1f}"),
    **{"params": "{:,}", "gflops": "{:.2f}", "fp16_mac_share": "{:.1%}"},
}
NUMERIC = {"batch", "weights", "FLOPs", *(title for title, _ in _MEASURES.values())}
_WIDE = 0.05
_FEW_OBJECTS = 10
_MARGIN = pl.max_horizontal(
    pl.col("latency_high_ms") / pl.col("latency_p50_ms") - 1,
    1 - pl.col("latency_low_ms") / pl.col("latency_p50_ms"),
)


def setting_columns(rows: pl.DataFrame) -> Columns:
    """`plugins` appears only if it varies."""
    return {name: (name, "{}") for name in SETTINGS if name != "plugins" or rows[name].n_unique() > 1}


def trials_table(rows: pl.DataFrame) -> Table:
    """Return the main columns. Those that would say nothing are left out."""
    values = with_distinct_names(rows, swept=False).with_columns(
        **{f"{x.field}_interval": span(f"{x.field}_low", f"{x.field}_high") for x in APS},
        latency_margin=_MARGIN,
    )
    columns = {**({"best": ("best", "{}")} if "best" in rows.columns else {}), **setting_columns(rows)}
    columns |= {field: (field, "{}") for field in swept_fields(rows)}
    columns |= {} if (rows["status"] == "ok").all() else {"status": ("status", "{}")}
    columns |= {"disturbed": ("disturbed", "{}")} if rows["disturbed"].any() else {}
    columns |= {name: (name, "{}") for name in ("superseded", "finished") if rows["superseded"].any()}
    of_tasks = (name for x in APS[1:] for name in (*_task_columns(x), f"{x.task}_ms"))
    hidden = {name for name in ("ap_interval", "latency_margin", *of_tasks) if values[name].is_null().all()}
    hidden |= set() if rows["precision"].is_in(QUANTISED).any() else {"int8_mac_share"}
    columns |= {name: column for name, column in _MEASURES.items() if name not in hidden}
    return Table(values, columns, remarks(rows))


def summary(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the main columns, formatted for reading."""
    return trials_table(rows).cells


def remarks(rows: pl.DataFrame) -> list[str]:
    """Return what a reader of the summary must also know."""
    lines = []
    for row in rows.iter_rows(named=True):
        if row["status"] == "ok":
            clock = "CUDA events" if row["timer"] == "cuda_events" else "the wall clock, on the CPU"
            lines.append(f"{row['backend']}: {row['device']}, timed by {clock}. Times are for one batch.")
        if row["images"]:
            decoded = f", {row['gpu_decoded']} of them decoded on the GPU" if row["gpu_decoded"] else ""
            lines.append(f"AP is over {row['images']} images of {row['dataset']}{decoded}.")
    margins = rows.select(_MARGIN).to_series().drop_nulls().to_list()
    if margins:
        lines.append(
            "The columns marked 95% are confidence intervals; that of p50 is how far it reaches either way."
        )
    if wide := sum(margin > _WIDE for margin in margins):
        lines.append(f"{wide} of the medians may be off by more than {_WIDE:.0%}. Raise timing.seconds.")
    if (rows["objects_per_class"] < _FEW_OBJECTS).any():
        lines.append(
            f"Half of the classes have under {_FEW_OBJECTS} objects, so a large set would give a lower AP, "
            "perhaps below its interval. Differences between trials still hold."
        )
    if (rows["samples"] < P99_SAMPLES).any():
        lines.append(f"p99 needs {P99_SAMPLES} samples. Where it is missing, raise timing.seconds.")
    lines += rows["note"].drop_nulls().to_list()
    for row in with_distinct_names(rows).filter(pl.col("status") != "ok").iter_rows(named=True):
        settings = ", ".join(str(row[name]) for name in SETTINGS)
        lines.append(f"{row['status'].capitalize()} ({settings}): {row['error']}")
    return list(dict.fromkeys(lines))


def chosen_table(rows: pl.DataFrame, fields: Sequence[str]) -> Table:
    """Each is titled by its name. A model's name still tells its trials apart, unless the fields do."""

    def pattern(name: str) -> str:
        usual = "{:.3f}" if name.endswith("_ms") else "{:.4f}" if rows[name].dtype.is_float() else "{}"
        return _PATTERNS.get(name) or _MEASURES.get(name, (name, usual))[1]

    named = with_distinct_names(rows.drop(set(fields) - {"model", "backend"}))["model"]
    values = rows.with_columns(model=named)
    return Table(values, {name: (name, pattern(name)) for name in fields}, remarks(rows))


def format_rows(rows: pl.DataFrame, style: str, fields: Sequence[str] | None = None) -> str:
    """JSON and CSV have full precision. Without `fields` they hold every one, and the others the summary."""
    for name in (x for x in fields or ([] if fields is None else [""]) if x not in rows.columns):
        raise InputError(f"--columns: '{name}' is not a row field; {suggest(name, rows.columns)}")
    chosen = list(dict.fromkeys(fields or rows.columns))
    if style == "json":
        return json.dumps(rows.select(chosen).to_dicts(), indent=2)
    if style == "csv":
        return csv_text(rows.select(chosen)).removesuffix("\n")
    return (chosen_table(rows, chosen) if fields else trials_table(rows)).formatted(style)


def plain_table(titles: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    return aligned(titles, rows, NUMERIC)
