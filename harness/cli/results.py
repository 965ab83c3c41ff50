"""`harness show`, `harness compare` and `harness report`."""

import math
import re
from contextlib import suppress
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from harness.cli.options import amount, made

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")]
Others = Annotated[list[Path] | None, typer.Argument(metavar="DIR", help="More, to be taken together.")]


class TableStyle(str, Enum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"


StyleOption = Annotated[TableStyle, typer.Option("--format", help="json and csv hold every field.")]


def show(
    folder: Folder,
    style: StyleOption = TableStyle.table,
    others: Others = None,
    best: Annotated[
        bool,
        typer.Option("--best", help="Only the fastest within 0.01 AP, and the most accurate under 2 ms."),
    ] = False,
    within: Annotated[
        str | None,
        typer.Option(metavar="AP|N%", help="The fastest within this of the best AP, as in 0.01 or 1%."),
    ] = None,
    under: Annotated[
        float | None,
        typer.Option(metavar="MS", callback=amount, help="The most accurate up to this latency."),
    ] = None,
    superseded: Annotated[
        bool, typer.Option("--superseded", help="Also the trials that a later run has replaced or left out.")
    ] = False,
    rate: Annotated[
        str | None, typer.Option(metavar="N|NxFPS", help="The images a second needed, as in 240 or 8x30.")
    ] = None,
    under_p99: Annotated[
        float | None, typer.Option(metavar="MS", callback=amount, help="A limit on the p99 latency.")
    ] = None,
    under_end_to_end: Annotated[
        float | None, typer.Option(metavar="MS", callback=amount, help="A limit on the end-to-end time.")
    ] = None,
    columns: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="Only these row fields, in this order.")
    ] = None,
) -> None:
    """Print one row for each trial."""
    from harness.report.tables import format_rows
    from harness.results.best import UNDER_MS, WITHIN, best_rows
    from harness.results.needs import Needs, rows_that_fit
    from harness.results.rows import load_rows, with_distinct_names
    from harness.support.console import output, say

    limits = made(latency_p50_ms=under, latency_p99_ms=under_p99, end_to_end_ms=under_end_to_end)
    needs = Needs(_rate(rate), limits, *_loss(within))
    rows = load_rows(folder, *others or (), superseded=superseded)
    if best or needs != Needs():
        if style not in (TableStyle.json, TableStyle.csv):  # Named while the other trials are still there.
            rows = with_distinct_names(rows)
        if needs.relative or (rate, under_p99, under_end_to_end) != (None, None, None):
            rows, missing = rows_that_fit(rows, needs)
        else:
            rows, missing = best_rows(
                rows, *((WITHIN, UNDER_MS) if needs == Needs() else (needs.loss, under))
            )
        for line in missing:
            say(line)
    output(format_rows(rows, style.value, None if columns is None else re.findall(r"[^,\s]+", columns)))


def _number(text: str, option: str, example: str) -> float:
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text)
    raise typer.BadParameter(f"it should be a number from 0 up, as in {example}", param_hint=option)


def _rate(text: str | None) -> float | None:
    if text is None:
        return None
    return math.prod(_number(part, "--rate", "240 or 8x30") for part in re.split("[xX*]", text))


def _loss(text: str | None) -> tuple[float | None, bool]:
    """Also return whether it is a share."""
    if text is None:
        return None, False
    value = _number(text.strip().removesuffix("%"), "--within", "0.01 or 1%")
    if (relative := "%" in text) and value > 50:
        cause = f"it is the loss, so to keep {value:g}% of the AP, write {max(100 - value, 0):g}%"
        raise typer.BadParameter(cause, param_hint="--within")
    return value / 100 if relative else value, relative


def compare(
    old: Annotated[Path, typer.Argument(help="The results to compare with.")],
    new: Annotated[Path, typer.Argument(help="The results to judge.")],
    style: StyleOption = TableStyle.table,
    latency_tolerance: Annotated[
        float | None,
        typer.Option(
            metavar="SHARE",
            callback=amount,
            help="A smaller change is no verdict. [default: 0.05; 0.75 on the CPU]",
        ),
    ] = None,
    ap_tolerance: Annotated[
        float | None, typer.Option(metavar="AP", callback=amount, help="Likewise. [default: 0.002]")
    ] = None,
    strict: Annotated[
        bool,
        typer.Option("--strict", help="Also fail on what cannot be judged, and on losses that AP hides."),
    ] = False,
    score: Annotated[
        float,
        typer.Option(max=1, callback=amount, help="The threshold that you ship, for recall and precision."),
    ] = 0.25,
) -> None:
    """Say of each trial whether NEW is better or worse than OLD. Exit 1 if any is worse."""
    from harness.report.verdicts import concerns, format_comparisons
    from harness.results import compare as comparing
    from harness.results.trials import Results
    from harness.support.console import output, say, warn

    ap_tolerance = comparing.AP_TOLERANCE if ap_tolerance is None else ap_tolerance
    sides = Results(old), Results(new)
    comparisons = comparing.compare(*sides, latency_tolerance, ap_tolerance, score)
    output(format_comparisons(comparisons, style.value))
    lines = concerns(comparisons)
    for path, side in zip((old, new), sides, strict=True):
        if absent := side.planned - len(side.rows):
            lines.append(f"{path}: {absent} of {side.planned} trials have no results to judge")
    for line in lines:
        say(f"strict: {line}", "red") if strict else warn(line)
    raise typer.Exit(int(any(item.verdict == "worse" for item in comparisons) or (strict and bool(lines))))


def report(
    folder: Folder,
    others: Others = None,
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="[default: report/ in the first DIR]")
    ] = None,
    notebooks: Annotated[
        list[str] | None,
        typer.Option(
            "--notebook", metavar="NAME|FILE", help="In place of the experiment's. May be repeated."
        ),
    ] = None,
) -> None:
    """Render the notebooks, HTML, figures and tables under DIR/report/."""
    from harness.report.render import render_report
    from harness.support.console import output

    output(str(render_report(folder, *others or (), out=out, notebooks=notebooks)))
