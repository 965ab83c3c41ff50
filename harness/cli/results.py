"""`harness show`, `harness report` and `harness score`."""

import json
from enum import Enum
from pathlib import Path
from typing import Annotated

import typer

from harness.cli.options import Listing, ListingOption

Folder = Annotated[Path, typer.Argument(metavar="DIR", help="A results folder.")]


class TableStyle(str, Enum):
    table = "table"
    json = "json"
    csv = "csv"
    markdown = "markdown"
    latex = "latex"


def show(
    folder: Folder,
    style: Annotated[
        TableStyle, typer.Option("--format", help="json and csv hold every field.")
    ] = TableStyle.table,
) -> None:
    """Print one row for each trial."""
    from harness.report.tables import format_rows
    from harness.results.rows import load_rows

    print(format_rows(load_rows(folder), style.value))


def report(folder: Folder) -> None:
    """Render the notebook, HTML and figures under DIR/report/."""
    from harness.report.render import render_report

    print(render_report(folder))


def score(
    annotations: Annotated[Path, typer.Argument(help="A COCO annotation file.")],
    detections: Annotated[Path, typer.Argument(help="A COCO results file.")],
    style: ListingOption = Listing.table,
) -> None:
    """Print the 12 COCO figures, over every image of the annotations."""
    from harness.data.coco import read_annotations, read_detections
    from harness.measure.accuracy import coco_scores

    truth = read_annotations(annotations)
    scores = coco_scores(truth, read_detections(detections, truth))
    if style is Listing.json:
        print(json.dumps(scores, indent=2))
    else:
        for name, value in scores.items():
            print(f"{name:<10} {'-' if value is None else f'{value:.6f}'}")
