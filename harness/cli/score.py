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
    detections: Annotated[
        Path, typer.Argument(help="A COCO results file, or a trial's folder or its detections.parquet.")
    ],
    style: ListingOption = Listing.table,
    with_interval: Annotated[bool, typer.Option("--interval", help="Add AP's 95% interval.")] = False,
    classes: Annotated[bool, typer.Option("--classes", help="Add the AP of each class.")] = False,
    sigmas: Annotated[
        str | None,
        typer.Option(metavar="S,S,...", help="For keypoints other than COCO's: one each, or one for all."),
    ] = None,
    errors: Annotated[
        bool, typer.Option("--errors", help="Add the best F1, and the AP50 lost to each kind of error.")
    ] = False,
) -> None:
    """Print the 12 COCO figures over every image of the annotations, and those of any masks or keypoints."""
    from harness.data.formats import read_annotations
    from harness.results.detections import coco_results
    from harness.results.task_aps import BY_TASK
    from harness.tasks.base import TaskSettings
    from harness.tasks.boxes.bootstrap import interval
    from harness.tasks.boxes.breakdown import break_down
    from harness.tasks.boxes.errors import error_kinds
    from harness.tasks.boxes.f1 import f1_scores
    from harness.tasks.boxes.matching import match
    from harness.tasks.boxes.scores import scores_from_matches
    from harness.tasks.results_file import ResultsFile

    try:
        settings = TaskSettings(tuple(map(float, sigmas.split(","))) if sigmas else None)
    except ValueError:
        raise typer.BadParameter(
            "it should be numbers with commas between them", param_hint="--sigmas"
        ) from None
    truth = read_annotations(annotations)
    stored = detections.is_dir() or detections.suffix.lower() == ".parquet"
    file = ResultsFile(detections, truth, coco_results(detections, truth) if stored else None)
    matches = match(truth, file.rows)
    boxes = scores_from_matches(matches), break_down(truth, matches) if with_interval or classes else None
    scores, listed = dict[str, float | None](), {}
    for own, accuracy in (boxes, *file.task_scores(settings)):
        scores |= own
        if accuracy and classes:
            listed[BY_TASK[accuracy.task]] = accuracy.classes
        if accuracy and with_interval:
            name = BY_TASK[accuracy.task].field
            ends = interval(own[name] or 0, accuracy.resamples)[1:] if accuracy.resamples else (None, None)
            scores[f"{name}_low"], scores[f"{name}_high"] = ends
    if errors:
        scores |= f1_scores(matches)
        scores |= {f"lost_{name.lower()}": x.ap50_lost for name, x in error_kinds(truth, file.rows).items()}
    if style is Listing.json:
        by_class = {
            f"{x.field.removesuffix('ap')}classes": [*map(asdict, rows)] for x, rows in listed.items()
        }
        print(json.dumps({**scores, **by_class}, indent=2))
        return
    for name, value in scores.items():
        print(f"{name:<{max(10, *map(len, scores))}} {'-' if value is None else f'{value:.6f}'}")
    for kind, rows in listed.items():
        if rows:
            from harness.report.breakdowns import classes_table

            print(f"\n{classes_table({kind.title: rows}).formatted('table')}")
