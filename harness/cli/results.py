"""`harness show`, `harness compare` and `harness report`."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from harness.cli.options import amount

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
        float | None,
        typer.Option(metavar="AP", callback=amount, help="The fastest within this of the best AP."),
    ] = None,
    under: Annotated[
        float | None,
        typer.Option(metavar="MS", callback=amount, help="The most accurate up to this latency."),
    ] = None,
    superseded: Annotated[
        bool, typer.Option("--superseded", help="Also the trials that a later run has replaced or left out.")
    ] = False,
) -> None:
    """Print one row for each trial."""
    from harness.report.tables import format_rows
    from harness.results.best import UNDER_MS, WITHIN, best_rows
    from harness.results.rows import load_rows, with_distinct_names
    from harness.support.console import output, say

    rows, asked = load_rows(folder, *others or (), superseded=superseded), (within, under) != (None, None)
    if best or asked:
        if style not in (TableStyle.json, TableStyle.csv):  # Named while the other trials are still there.
            rows = with_distinct_names(rows)
        rows, missing = best_rows(rows, *((within, under) if asked else (WITHIN, UNDER_MS)))
        for line in missing:
            say(line)
    output(format_rows(rows, style.value))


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
) -> None:
    """Say of each trial whether NEW is better or worse than OLD. Exit 1 if any is worse."""
    from harness.report.verdicts import format_comparisons
    from harness.results import compare as comparing
    from harness.results.trials import Results
    from harness.support.console import output

    ap_tolerance = comparing.AP_TOLERANCE if ap_tolerance is None else ap_tolerance
    comparisons = comparing.compare(Results(old), Results(new), latency_tolerance, ap_tolerance)
    output(format_comparisons(comparisons, style.value))
    raise typer.Exit(int(any(item.verdict == "worse" for item in comparisons)))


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
