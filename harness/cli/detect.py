"""`harness detect`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from harness.cli.options import (
    LayoutOption,
    Listing,
    ListingOption,
    ModelArgument,
    NamesOption,
    WeightsOption,
)


def detect(
    model: ModelArgument,
    images: Annotated[list[Path], typer.Argument(metavar="IMAGE...")],
    weights: WeightsOption = None,
    layout: LayoutOption = None,
    names: NamesOption = None,
    score: Annotated[float, typer.Option(help="Keep scores above this.")] = 0.25,
    iou: Annotated[float, typer.Option(help="Suppress overlaps above this.")] = 0.45,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where drawings go.")] = Path("detections"),
    style: ListingOption = Listing.table,
) -> None:
    """Detect objects on the CPU: draw and list the boxes, or print them as JSON."""
    from harness.backends.base import Task
    from harness.backends.onnxruntime import CpuDetector
    from harness.console import progress, say
    from harness.data.classes import COCO_NAMES
    from harness.data.images import image_file, read_image
    from harness.detect.head import Thresholds
    from harness.experiment.inputs import import_entry
    from harness.experiment.loading import experiment_from_options
    from harness.report.drawing import save_drawing
    from harness.report.tables import plain_table

    files = [image_file(path) for path in images]
    experiment = experiment_from_options(
        model,
        {"weights": weights, "layout": layout, "names": names},
        postprocess={"score": score, "iou": iou},
    )
    _, imported, known_names = import_entry(experiment.models[0])
    classes = imported.head.classes
    labels = known_names or (COCO_NAMES if classes == len(COCO_NAMES) else tuple(map(str, range(classes))))
    task = Task(imported.preprocess, imported.head, Thresholds(score, iou), batch=1)
    detector = CpuDetector(imported.graph.SerializeToString(), task)

    records, lines = [], []
    with progress("Detecting") as report:
        for done, file in enumerate(files):
            report("", done, len(files))
            image = read_image(file)
            (found,) = detector.detect([image])
            for box, value, label in zip(*(part.tolist() for part in found), strict=True):
                records.append({"image": str(file.path), "class": label, "score": value, "bbox": box})
                lines.append(
                    [file.path, label, labels[label], f"{value:.3f}", *(f"{side:.1f}" for side in box)]
                )
            if style is Listing.table:
                say(f"Wrote {save_drawing(image, found, labels, out, file.path.stem)}")
    if style is Listing.json:
        print(json.dumps(records, indent=2))
    else:
        print(plain_table(["image", "class", "name", "score", "x", "y", "width", "height"], lines))
