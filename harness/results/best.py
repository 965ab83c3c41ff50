"""The trials that answer "the fastest within so much AP" and "the most accurate under so many ms"."""

import polars as pl

from harness.results.rows import EMULATED
from harness.results.task_aps import BOX_AP, with_own_ap

WITHIN, UNDER_MS = 0.01, 2.0
ROUNDING = 1e-12


def ranked_rows(rows: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """Return those that can be ranked, and what to say of the rest. The CPU only emulates some precisions."""
    scored = with_own_ap(rows).filter(status="ok").drop_nulls("own_ap").sort("batch", maintain_order=True)
    missing = ["No trial was scored, so none is the best."] if scored.is_empty() else []
    if emulated := len(scored.filter(EMULATED)):
        missing.append(
            f"Not ranked: {emulated} of {len(scored)} trials, whose FP16 or INT8 the CPU emulates."
        )
    return scored.filter(~EMULATED), missing


def best_rows(
    rows: pl.DataFrame, within: float | None, under_ms: float | None
) -> tuple[pl.DataFrame, list[str]]:
    """Return the answers, with the question in the column `best`, and the reasons for those that have none.

    Each device, batch size, data set and task has its own, as their latencies and APs do not compete.
    """
    scored, missing = ranked_rows(rows)
    answers = [scored.clear().with_columns(best=pl.lit(None, pl.String))]
    keys = "timer", "device", "data", "dataset", "batch", "ap_title"
    for group in scored.partition_by(keys, maintain_order=True):
        title = group["ap_title"][0]
        if within is not None:
            close = group.filter(pl.col("own_ap") >= pl.col("own_ap").max() - within - ROUNDING)
            ranked = close.sort("latency_p50_ms", "own_ap", descending=[False, True])
            answers.append(ranked.head(1).with_columns(best=pl.lit(f"fastest within {within:g} {title}")))
        if under_ms is not None:
            by = "" if title == BOX_AP.title else f" by {title}"
            quick = group.filter(pl.col("latency_p50_ms") <= under_ms)
            ranked = quick.sort("own_ap", "latency_p50_ms", descending=[True, False])
            answers.append(
                ranked.head(1).with_columns(best=pl.lit(f"most accurate{by} under {under_ms:g} ms"))
            )
            if quick.is_empty():
                missing.append(
                    f"No scored trial is under {under_ms:g} ms at batch {group['batch'][0]} "
                    f"on {group['device'][0]}; "
                    f"the fastest takes {min(group['latency_p50_ms']):.3f} ms."
                )
    return pl.concat(answers).select(*rows.columns, "best"), missing
