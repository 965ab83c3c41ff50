"""What `harness compare` prints."""

import json
from collections import Counter
from collections.abc import Sequence

import polars as pl

from harness.report.tables import setting_columns
from harness.report.text import Columns, Table, span
from harness.results.compare import Comparison
from harness.results.rows import IDENTITY, SCHEMA, SETTINGS, with_distinct_names
from harness.results.task_aps import APS, BOX_AP, TaskAp, own_ap
from harness.results.trials import Row

_NUMBERS = (
    *(
        "old_latency_p50_ms",
        "new_latency_p50_ms",
        "latency_change",
        "latency_change_low",
        "latency_change_high",
    ),
    *(
        name.format(x.field)
        for x in APS
        for name in ("old_{}", "new_{}", "{}_change", "{}_change_low", "{}_change_high")
    ),
)
_VERDICTS = ("verdict", "latency_verdict", "ap_verdict")
_COLUMNS = {
    "old_latency_p50_ms": ("old ms", "{:.3f}"),
    "new_latency_p50_ms": ("new ms", "{:.3f}"),
    "latency_interval": ("change 95%", "{:+.1%} to {:+.1%}"),
    "latency_verdict": ("latency", "{}"),
}
_LAST_COLUMNS = {"ap_verdict": ("accuracy", "{}"), "verdict": ("verdict", "{}")}


def _ap_columns(kind: TaskAp) -> Columns:
    sides = {f"{side}_{kind.field}": (f"{side} {kind.title}", "{:.4f}") for side in ("old", "new")}
    return {**sides, f"{kind.field}_interval": (f"{kind.title} change 95%", "{:+.4f} to {:+.4f}")}


def _flat(item: Comparison) -> Row:
    old, new = item.old or {}, item.new or {}
    change = [ratio - 1 for ratio in item.latency_ratio] if item.latency_ratio else [None] * 3
    numbers = [old.get("latency_p50_ms"), new.get("latency_p50_ms"), *change]
    gains = {own_ap(old, new): item.task_difference, BOX_AP: item.ap_difference}
    for kind in APS:
        numbers += [old.get(kind.field), new.get(kind.field), *(gains.get(kind) or [None] * 3)]
    return {
        **{name: (new or old)[name] for name in IDENTITY},
        **{name: getattr(item, name) for name in _VERDICTS},
        **dict(zip(_NUMBERS, numbers, strict=True)),
        "notes": "; ".join(item.notes) or None,
        "concerns": "; ".join(item.concerns) or None,
    }


def _rows(comparisons: Sequence[Comparison]) -> pl.DataFrame:
    schema = {name: SCHEMA[name] for name in IDENTITY} | dict.fromkeys(_VERDICTS, pl.String)
    schema |= dict.fromkeys(_NUMBERS, pl.Float64) | dict.fromkeys(("notes", "concerns"), pl.String)
    return pl.DataFrame(map(_flat, comparisons), schema)


def concerns(comparisons: Sequence[Comparison]) -> list[str]:
    """Return each with the name of its trial."""
    named = zip(comparisons, with_distinct_names(_rows(comparisons)).select(SETTINGS).rows(), strict=True)
    return [f"{', '.join(map(str, name))}: {x}" for item, name in named for x in item.concerns]


def format_comparisons(comparisons: Sequence[Comparison], style: str) -> str:
    rows = _rows(comparisons)
    if style == "json":
        return json.dumps(rows.to_dicts(), indent=2)
    named = (rows if style == "csv" else with_distinct_names(rows)).with_columns(
        latency_interval=span("latency_change_low", "latency_change_high"),
        **{f"{x.field}_interval": span(f"{x.field}_change_low", f"{x.field}_change_high") for x in APS},
    )
    shown = (
        x for x in APS if x is BOX_AP or rows[f"old_{x.field}"].count() or rows[f"new_{x.field}"].count()
    )
    aps = {name: column for kind in shown for name, column in _ap_columns(kind).items()}
    return Table(
        named, {**setting_columns(rows), **_COLUMNS, **aps, **_LAST_COLUMNS}, _remarks(comparisons, named)
    ).formatted(style)


def _remarks(comparisons: Sequence[Comparison], rows: pl.DataFrame) -> list[str]:
    counts = Counter(note for item in comparisons for note in item.notes)
    matched = sum(bool(item.old and item.new) for item in comparisons)
    lines = []
    for item, settings in zip(comparisons, rows.select(SETTINGS).rows(), strict=True):
        for note in item.notes:
            everywhere = item.old and item.new and counts[note] == matched
            lines.append(f"{'Note' if everywhere else ', '.join(map(str, settings))}: {note}.")
    tally = Counter(item.verdict for item in comparisons)
    return [
        *dict.fromkeys(lines),
        "Verdicts: " + ", ".join(f"{count} {name}" for name, count in tally.items()) + ".",
    ]
