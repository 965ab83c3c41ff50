"""`harness detect`."""

import json
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from harness.cli.options import (
    DialectOption,
    IouOption,
    LayoutOption,
    Listing,
    ListingOption,
    ModelArgument,
    NamesOption,
    SizeOption,
    WeightsOption,
    made,
)


def detect(
    model: ModelArgument,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...")],
    weights: WeightsOption = None,
    layout: LayoutOption = None,
    names: NamesOption = None,
    score: Annotated[float, typer.Option(help="Keep scores above this.")] = 0.25,
    iou: IouOption = None,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where drawings go.")] = Path("detections"),
    style: ListingOption = Listing.table,
    dialect: DialectOption = None,
    size: SizeOption = None,
) -> None:
    """Detect objects on the CPU: draw and list them, or print them as JSON."""
    from harness.backends.base import Pipeline
    from harness.backends.onnxruntime import SessionDetector
    from harness.data.classes import class_name, coco_names
    from harness.data.images import image_file, read_image
    from harness.experiment.loading import experiment_from_options
    from harness.models.formats import load_model
    from harness.planning.inputs import import_checked
    from harness.report.drawing import save_drawing
    from harness.report.tables import plain_table
    from harness.support.console import progress, say
    from harness.tasks.boxes.head import Instances
    from harness.tasks.boxes.postprocess import DISPLAY

    files = [image_file(path) for path in images]
    experiment = experiment_from_options(
        model,
        {"weights": weights, "layout": layout, "names": names, "dialect": dialect, "size": size},
        postprocess=made(score=score, iou=iou),
    )
    checked, imported = import_checked(experiment.models[0], images=files)
    if checked.without_qdq:
        imported = load_model(replace(checked.files, keep_qdq=True))
    labels = checked.names or coco_names(checked.head.classes or checked.choices) or ()
    pipeline = Pipeline(
        checked.preprocess,
        *checked.settle(experiment.postprocess, DISPLAY),
        checked.cpu_batch,
    )
    detector = SessionDetector(imported.serialised(), pipeline)

    records, lines = [], []
    with progress("Detecting") as report:
        for done, file in enumerate(files):
            report("", done, len(files))
            image = read_image(file)
            (found,) = detector.detect([image])
            for row, (box, value, label) in enumerate(zip(*(part.tolist() for part in found), strict=True)):
                records.append({"image": str(file.path), "class": label, "score": value, "bbox": box})
                if (task := pipeline.task) and isinstance(found, Instances):
                    records[-1][task.key] = task.as_coco(found.details[row])
                lines.append(
                    [
                        file.path,
                        label,
                        class_name(labels, label),
                        f"{value:.3f}",
                        *(f"{side:.1f}" for side in box),
                    ]
                )
            if style is Listing.table:
                say(f"Wrote {save_drawing(image, found, labels, out, file.path.stem, pipeline.task)}")
    if style is Listing.json:
        print(json.dumps(records, indent=2))
    else:
        print(plain_table(["image", "class", "name", "score", "x", "y", "width", "height"], lines))
