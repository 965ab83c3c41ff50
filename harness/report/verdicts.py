"""What `harness compare` prints."""

import json
from collections import Counter
from collections.abc import Sequence

import polars as pl

from harness.report.tables import setting_columns
from harness.report.text import Table, span
from harness.results.compare import Comparison
from harness.results.rows import IDENTITY, SCHEMA, SETTINGS, with_distinct_names
from harness.results.trials import Row

_NUMBERS = (
    *(
        "old_latency_p50_ms",
        "new_latency_p50_ms",
        "latency_change",
        "latency_change_low",
        "latency_change_high",
    ),
    *("old_ap", "new_ap", "ap_change", "ap_change_low", "ap_change_high"),
)
_VERDICTS = ("verdict", "latency_verdict", "ap_verdict")
_COLUMNS = {
    "old_latency_p50_ms": ("old ms", "{:.3f}"),
    "new_latency_p50_ms": ("new ms", "{:.3f}"),
    "latency_interval": ("change 95%", "{:+.1%} to {:+.1%}"),
    "latency_verdict": ("latency", "{}"),
    "old_ap": ("old AP", "{:.4f}"),
    "new_ap": ("new AP", "{:.4f}"),
    "ap_interval": ("AP change 95%", "{:+.4f} to {:+.4f}"),
    "ap_verdict": ("accuracy", "{}"),
    "verdict": ("verdict", "{}"),
}


def _flat(item: Comparison) -> Row:
    old, new = item.old or {}, item.new or {}
    change = [ratio - 1 for ratio in item.latency_ratio] if item.latency_ratio else [None] * 3
    numbers = (
        *(old.get("latency_p50_ms"), new.get("latency_p50_ms"), *change),
        *(old.get("ap"), new.get("ap"), *(item.ap_difference or [None] * 3)),
    )
    return {
        **{name: (new or old)[name] for name in IDENTITY},
        **{name: getattr(item, name) for name in _VERDICTS},
        **dict(zip(_NUMBERS, numbers, strict=True)),
        "notes": "; ".join(item.notes) or None,
    }


def format_comparisons(comparisons: Sequence[Comparison], style: str) -> str:
    schema = {name: SCHEMA[name] for name in IDENTITY} | dict.fromkeys(_VERDICTS, pl.String)
    rows = pl.DataFrame(
        map(_flat, comparisons), {**schema, **dict.fromkeys(_NUMBERS, pl.Float64), "notes": pl.String}
    )
    if style == "json":
        return json.dumps(rows.to_dicts(), indent=2)
    named = (rows if style == "csv" else with_distinct_names(rows)).with_columns(
        latency_interval=span("latency_change_low", "latency_change_high"),
        ap_interval=span("ap_change_low", "ap_change_high"),
    )
    return Table(named, {**setting_columns(rows), **_COLUMNS}, _remarks(comparisons, named)).formatted(style)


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
