"""`harness score`."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from harness.cli.options import Listing, ListingOption


def score(
    annotations: Annotated[
        Path, typer.Argument(help="A COCO file, a YOLO data.yaml or a Pascal VOC folder.")
    ],
    detections: Annotated[Path, typer.Argument(help="A COCO results file.")],
    style: ListingOption = Listing.table,
    with_interval: Annotated[bool, typer.Option("--interval", help="Add AP's 95% interval.")] = False,
    classes: Annotated[bool, typer.Option("--classes", help="Add the AP of each class.")] = False,
) -> None:
    """Print the 12 COCO figures, over every image of the annotations."""
    from harness.data.coco_results import read_detections
    from harness.data.formats import read_annotations
    from harness.tasks.boxes.matching import match
    from harness.tasks.boxes.scores import scores_from_matches

    truth = read_annotations(annotations)
    matches = match(truth, read_detections(detections, truth))
    scores, listed = scores_from_matches(matches), []
    if with_interval or classes:
        from harness.tasks.boxes.bootstrap import interval
        from harness.tasks.boxes.breakdown import break_down

        accuracy = break_down(truth, matches)
        listed = accuracy.classes if classes else []
        if with_interval:
            ends = interval(scores["ap"] or 0, accuracy.resamples)[1:] if accuracy.resamples else (None, None)
            scores["ap_low"], scores["ap_high"] = ends
    if style is Listing.json:
        print(json.dumps({**scores, **({"classes": list(map(asdict, listed))} if classes else {})}, indent=2))
        return
    for name, value in scores.items():
        print(f"{name:<10} {'-' if value is None else f'{value:.6f}'}")
    if listed:
        from harness.report.breakdowns import classes_table

        print(f"\n{classes_table({'AP': listed}).formatted('table')}")
