"""The images on which two trials differ most, side by side, with their boxes."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

import PIL.Image
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle
from matplotlib.patheffects import withStroke

from harness.data.annotations import Annotations
from harness.report.style import COLOURS, WIDTH, Panel, column
from harness.results import store
from harness.results.accuracy import read_image_counts
from harness.results.recovery import unless_damaged
from harness.results.trials import Results, Row
from harness.results.truth import PICTURES_A_PAIR, find_picture, read_truth
from harness.tasks.boxes.breakdown import CONFIDENT, most_different

_COLOURS = (COLOURS[5], COLOURS[4])
_TRUE: dict[str, Any] = {
    "fill": False,
    "color": "white",
    "lw": 0.35,
    "path_effects": [withStroke(linewidth=0.8, foreground="black")],
}
Box = tuple[float, ...]


def differing_images(
    results: Results, first: Row, second: Row, count: int = PICTURES_A_PAIR
) -> Figure | None:
    """Take two rows as `finished` names them. If there is no figure, `why_no_images` says why."""
    paths = [results.path(row) for row in (first, second)]
    ours, theirs = (unless_damaged(read_image_counts, path) for path in paths)
    if ours is None or theirs is None or first["data"] != second["data"]:
        return None
    truth = read_truth(paths[0].parent.parent, first["data"])
    found = [rows for path in paths if (rows := unless_damaged(_confident, path)) is not None]
    if truth is None or len(found) < 2:
        return None
    legend = [
        (f"{side}: {row['label']}", Patch(fill=False, color=x))
        for side, row, x in zip("AB", (first, second), _COLOURS, strict=True)
    ]
    legend.append(("Annotated objects", Patch(**_TRUE)))
    positions, panels = most_different(ours, theirs, count), []
    for position in positions:
        image, objects = truth.images[position]["id"], _objects(truth, position)
        boxes = [_boxes(rows, image, truth) for rows in found]
        kept = find_picture(list(results.folders.values()), first["data"], truth, position)
        picture, size = kept or (PIL.Image.new("RGB", (1, 1), "#BBBBBB"), _extent(objects, *boxes))
        (total, *a), (_, *b) = ours.row(position), theirs.row(position)
        title = f"Image {image}{'' if kept else ' (not at hand)'}, {total} objects. "
        title += f"Found: A {a[0]}, B {b[0]}. False: A {a[1]}, B {b[1]}."
        height = 0.1 + min(1.35, WIDTH / 2 * size[1] / size[0])
        draw = partial(_draw, picture, size, objects, boxes)
        panels.append(Panel(title, draw, legend if position == positions[-1] else (), height))
    return column(panels)


def why_no_images(results: Results, pair: Sequence[Row]) -> str:
    """Return the reason for which `differing_images` has no figure for these rows."""
    if len(pair) < 2:
        return "This needs two scored trials on the same data."
    ours, theirs = (unless_damaged(read_image_counts, results.path(row)) for row in pair)
    if ours is None or theirs is None:
        return "The counts by image of A and B are not both stored, so their images cannot be compared."
    if differing := len(most_different(ours, theirs, len(ours))):
        return f"A and B differ in {differing} images. Drawing them needs the stored detections and truth/."
    return "A and B have the same numbers of found and false objects in every image."


def _confident(trial: Path) -> pl.DataFrame | None:
    path = trial / store.DETECTIONS
    return store.read_parquet(path).filter(pl.col("score") >= CONFIDENT) if path.exists() else None


def _objects(truth: Annotations, position: int) -> list[Box]:
    image = truth.images[position]["id"]
    return [tuple(box["bbox"]) for box in truth.boxes if box["image_id"] == image and not box.get("iscrowd")]


def _boxes(rows: pl.DataFrame, image: int | str, truth: Annotations) -> list[Box]:
    here = rows.filter(
        pl.col("image_id").cast(pl.String) == str(image),
        pl.col("category_id").cast(pl.String).is_in(list(map(str, truth.categories))),
    )
    return here.select("x", "y", "width", "height").rows()


def _extent(*groups: list[Box]) -> tuple[float, float]:
    corners = [(1.0, 1.0), *((x + width, y + height) for boxes in groups for x, y, width, height in boxes)]
    return max(x for x, _ in corners), max(y for _, y in corners)


def _draw(
    picture: PIL.Image.Image,
    size: tuple[float, float],
    objects: list[Box],
    found: list[list[Box]],
    axes: Axes,
) -> None:
    width, height = size
    for side, (boxes, colour) in enumerate(zip(found, _COLOURS, strict=True)):
        left = 1.02 * width * side
        axes.imshow(picture, extent=(left, left + width, height, 0), interpolation="none")
        for x, y, w, h in objects:
            axes.add_patch(Rectangle((left + x, y), w, h, **_TRUE))
        for x, y, w, h in boxes:
            axes.add_patch(Rectangle((left + x, y), w, h, fill=False, lw=0.8, color=colour))
    axes.set(xlim=(0, 2.02 * width), ylim=(height, 0))
    axes.set_axis_off()
