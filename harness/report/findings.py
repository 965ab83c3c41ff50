"""What a report leads with."""

from collections.abc import Iterator

import polars as pl

from harness.backends.table import BASELINE, WITH_BUILDER
from harness.report.breakdowns import backend_changes, precision_changes, profile_changes
from harness.report.text import between
from harness.report.trial_styles import finished
from harness.results.best import WITHIN, best_rows
from harness.results.rows import EMULATED
from harness.results.task_aps import with_own_ap
from harness.results.trials import Results, Row

_MOST_BATCHES = 4


def findings(results: Results) -> list[str]:
    ran = finished(results.rows).with_columns(emulated=EMULATED)
    lines = list(_leaders(ran)) if len(ran) else ["No trial finished."]
    for changes in with_own_ap(precision_changes(results)).partition_by(
        "precision", "reference", "backend", "ap_title", maintain_order=True
    ):
        lines += _precision(changes)
    for changes in backend_changes(results).partition_by("backend"):
        ratio = between(changes["speedup"], "{:.2f}")
        lines.append(f"{changes['backend'][0]} is {ratio} times as fast as {BASELINE} at the same precision.")
    for changes in profile_changes(results).partition_by("profile", "backend", maintain_order=True):
        if changes["backend"][0] in WITH_BUILDER:
            cost = between(1 / changes["speedup"] - 1, "{:+.0%}")
            lines.append(
                f"On {changes['backend'][0]}, profile {changes['profile'][0]} changes the latency by {cost}."
            )
    troubles = {
        "Failed": results.rows["status"] == "failed",
        "Skipped": results.rows["status"] == "skipped",
        "Damaged": results.rows["status"] == "damaged",
        "Disturbed while timed": results.rows["disturbed"],
        "Unlike their model in FP32 on the CPU": results.rows["mismatch"],
    }
    lines += [
        f"{what}: {x.sum()} of {len(x)} trials. The notes under the table say why."
        for what, x in troubles.items()
        if x.any()
    ]
    if absent := results.planned - len(results.rows):
        lines.append(
            f"Not shown: {absent} of {results.planned} trials, which have not run or cannot be read."
        )
    return lines


def _time(row: Row) -> str:
    where = "the CPU" if row["timer"] == "wall_clock" else row["device"]
    return f"{row['latency_p50_ms']:.3f} ms on {where}{', which emulates it' if row['emulated'] else ''}"


def _leaders(ran: pl.DataFrame) -> Iterator[str]:
    for scored in ran.drop_nulls("ap").partition_by("data", "dataset", "ap_title", maintain_order=True):
        top = scored.sort("own_ap", "latency_p50_ms", descending=[True, False]).row(0, named=True)
        interval = (
            ""
            if top["own_ap_low"] is None
            else f" (95% interval {top['own_ap_low']:.3f} to {top['own_ap_high']:.3f})"
        )
        yield (
            f"The highest {top['ap_title']} on {top['images']} images of {top['dataset']} is "
            f"{top['own_ap']:.3f}{interval}: {top['label']}, in {_time(top)}."
        )
        for row in (
            best_rows(scored, WITHIN, None)[0].head(_MOST_BATCHES).to_dicts() if len(scored) > 1 else ()
        ):
            answer = f"{row['label']}: {row['ap_title']} {row['own_ap']:.3f} in {_time(row)}"
            yield f"At batch {row['batch']}, the {row['best']} is {answer}."
    for timed in ran.filter(~EMULATED).partition_by("timer", "device", maintain_order=True):
        top = timed.sort("throughput").row(-1, named=True)
        rate = f"{top['throughput']:,.0f} images a second"
        yield f"The highest throughput is {rate}: {top['label']}, in {_time(top)}."


def _precision(changes: pl.DataFrame) -> list[str]:
    """The CPU's times say nothing about a precision that it only emulates."""
    first, lost, parts = changes.row(0, named=True), changes["ap_lost"].drop_nulls(), []
    if first["timer"] == "cuda_events":
        parts.append(f"is {between(changes['speedup'], '{:.2f}')} times as fast")
    if len(lost):
        parts.append(f"changes {first['ap_title']} by {between(0 - lost, '{:+.4f}')}")
    subject = f"On {first['backend']}, {first['precision'].upper()} against {first['reference'].upper()}"
    line = f"{subject} {' and '.join(parts)}."
    if tested := changes["ap_lost_low"].count():
        clear = (changes["ap_lost_low"] > 0).sum()
        shown = f"a loss in {clear} of {tested}" if clear else "no clear loss"
        line += f" The paired 95% interval shows {shown}."
    return [line] if parts else []
