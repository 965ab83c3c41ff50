"""The tables that set one thing against another, and those of conditions and classes."""

from collections.abc import Iterable, Mapping, Sequence

import polars as pl

from harness.backends.table import BACKENDS, BASELINE
from harness.report.tables import setting_columns
from harness.report.text import Table, span
from harness.results.rows import SCHEMA, with_distinct_names
from harness.results.task_aps import BOX_AP, own_ap
from harness.results.trials import Results, Row, against, latency_ratio, precision_pairs
from harness.tasks.boxes.accuracy import ClassAccuracy
from harness.tasks.boxes.bootstrap import MIN_IMAGES

_CHANGES = ("speedup", "speedup_low", "speedup_high", "ap_lost", "ap_lost_low", "ap_lost_high")
_AP_COLUMNS = {"ap_lost": ("AP lost", "{:.4f}"), "ap_interval": ("AP lost 95%", "{:.4f} to {:.4f}")}
_SPEED_COLUMNS = {"speedup": ("speed-up", "{:.2f}"), "speed_interval": ("speed-up 95%", "{:.2f} to {:.2f}")}
_CONDITIONS = {
    "samples": ("samples", "{}"),
    "clock_mhz": ("clock MHz", "{:.0f}"),
    "celsius": ("deg C", "{:.0f}"),
    "watts": ("W", "{:.0f}"),
    "joules_per_image": ("J/image", "{:.4f}"),
    "device_memory_mib": ("memory MiB", "{:.0f}"),
    "engine_mib": ("engine MiB", "{:.1f}"),
    "build_s": ("build s", "{:.1f}"),
}


def _changes(results: Results, pairs: Iterable[tuple[Row, Row]], key: str) -> pl.DataFrame:
    """Return the first row of each pair, with what it gains and loses over the second, its `reference`."""
    names = {(x["run"], x["trial"]): x["model"] for x in with_distinct_names(results.rows).to_dicts()}
    rows = []
    for row, reference in pairs:
        speed = latency_ratio(reference, row) or (
            reference["latency_p50_ms"] / row["latency_p50_ms"],
            None,
            None,
        )
        field = own_ap(row, reference).field
        plain = None if None in (row[field], reference[field]) else reference[field] - row[field]
        lost = results.ap_difference(reference, row) or (plain, None, None)
        rows.append(
            {
                **row,
                "model": names[row["run"], row["trial"]],
                "reference": reference[key],
                **dict(zip(_CHANGES, (*speed, *lost), strict=True)),
            }
        )
    return pl.DataFrame(rows, {**SCHEMA, "reference": pl.String, **dict.fromkeys(_CHANGES, pl.Float64)})


def precision_changes(results: Results) -> pl.DataFrame:
    return _changes(results, precision_pairs(results.rows), "precision")


def profile_changes(results: Results) -> pl.DataFrame:
    changes = _changes(results, against(results.rows, "profile", ("static",)), "profile")
    remarks = {
        name: f"{backend.title} has no profiles, so its differences are noise."
        for name, backend in BACKENDS.built_in.items()
        if not backend.has_builder
    }
    return changes.with_columns(note=pl.col("backend").replace_strict(remarks, default=None))


def backend_changes(results: Results) -> pl.DataFrame:
    """Each GPU trial against ONNX Runtime's on the GPU."""
    rows = results.rows.filter(timer="cuda_events")
    return _changes(results, against(rows, "backend", (BASELINE,), "plugins"), "backend")


def changes_table(changes: pl.DataFrame) -> Table | None:
    if changes.is_empty():
        return None
    settings = setting_columns(changes)
    values = changes.select(
        *settings,
        "reference",
        *_CHANGES,
        speed_interval=span("speedup_low", "speedup_high"),
        ap_interval=span("ap_lost_low", "ap_lost_high"),
    )
    columns = {**settings, "reference": ("against", "{}"), **_SPEED_COLUMNS, **_AP_COLUMNS}
    own = ((x["model"], own_ap(x)) for x in changes.to_dicts())
    remarks = [f"{model}: the AP lost is {kind.title}." for model, kind in own if kind is not BOX_AP]
    return Table(values, columns, list(dict.fromkeys([*changes["note"].drop_nulls(), *remarks])))


def conditions_table(rows: pl.DataFrame) -> Table | None:
    timed = with_distinct_names(rows).filter(status="ok")
    known = {name: column for name, column in _CONDITIONS.items() if timed[name].count()}
    columns = {**setting_columns(timed), **known}
    return Table(timed.select(*columns), columns) if known else None


def classes_table(trials: Mapping[str, Sequence[ClassAccuracy]]) -> Table:
    """Take the classes of trials on the same data, by the title of their column."""
    first = next(iter(trials.values()))
    values = pl.DataFrame({"class": [x.name for x in first], "objects": [x.objects for x in first]})
    columns = {name: (name, "{}") for name in values.columns}
    for title, classes in trials.items():
        names = title, f"{title} low", f"{title} high"
        numbers = pl.DataFrame(
            [(x.ap, x.low, x.high) for x in classes], dict.fromkeys(names, pl.Float64), orient="row"
        )
        values = values.hstack(numbers).with_columns(span(*names[1:]).alias(f"{title} interval"))
        columns |= {title: (title, "{:.3f}"), f"{title} interval": (f"{title} 95%", "{:.2f} to {:.2f}")}
    return Table(values, columns, [f"A class that is in fewer than {MIN_IMAGES} images has no interval."])
