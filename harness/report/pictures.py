"""The images that got worse from one trial to another, side by side, with what each found and missed."""

from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import PurePath
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
from hotcoco import mask as coco_boxes
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from harness.report.style import COLOURS, WIDTH, Panel, Target, column, wrapped
from harness.results.accuracy import read_image_counts
from harness.results.detections import Judged
from harness.results.recovery import unless_damaged
from harness.results.trials import Results, Row
from harness.results.truth import PICTURES_A_PAIR, find_picture
from harness.tasks.boxes.breakdown import CONFIDENT, most_different

_STYLES: dict[str, dict[str, Any]] = {
    "Found": {"fill": False, "color": COLOURS[2], "linewidth": 0.5},
    "False": {"fill": False, "color": COLOURS[1], "linewidth": 0.9},
    "Missed": {"fill": False, "color": COLOURS[5], "linewidth": 0.9, "linestyle": (0, (2, 1))},
}
_MOST_NAMED = 8


class MarkedBox(NamedTuple):
    outcome: str
    box: Sequence[float]
    text: str
    object: int | None
    """Its place among the image's objects, unless it is false."""


def marked_boxes(judged: Judged, position: int) -> Iterator[MarkedBox]:
    """Match one image's confident detections as COCO does at an IoU of 0.5. Those on a crowd are left out."""
    truth, rows = judged.truth, judged.rows[judged.rows[:, 0] == position]
    categories = {code: category for category, code in truth.category_codes().items()}
    objects = [x for x in truth.boxes if x["image_id"] == truth.images[position]["id"]]
    crowds, rows = (
        [int(bool(x.get("iscrowd"))) for x in objects],
        rows[np.argsort(-rows[:, 5], kind="stable")],
    )
    free = set(range(len(objects)))
    for _, *box, score, code in rows[(rows[:, 5] >= CONFIDENT) & ~np.isnan(rows[:, 6])].tolist():
        ious: Any = np.ravel(coco_boxes.iou([box], [x["bbox"] for x in objects], crowds)) if objects else []
        near = (n for n in free if objects[n]["category_id"] == categories[code] and ious[n] >= 0.5)
        best = max(near, key=lambda n: (not crowds[n], ious[n], n), default=None)
        if best is None or not crowds[best]:
            free -= {best}
            text = f"{truth.categories[categories[code]]} {score:.2f}"
            yield MarkedBox("False" if best is None else "Found", box, text, best)
    for n in (n for n in sorted(free) if not crowds[n]):
        yield MarkedBox("Missed", objects[n]["bbox"], truth.categories[objects[n]["category_id"]], n)


def differing_images(
    results: Results,
    first: Row,
    second: Row,
    count: int = PICTURES_A_PAIR,
    *,
    ax: Target = None,
    columns: int = 1,
) -> Figure | None:
    """Take two rows as `finished` names them. If there is no figure, `why_no_images` says why."""
    ours, theirs = (unless_damaged(read_image_counts, results.path(row)) for row in (first, second))
    judged = [x for row in (first, second) if (x := results.judged(row))]
    if ours is None or theirs is None or first["data"] != second["data"] or len(judged) < 2:
        return None
    legend = [(name, Patch(**style)) for name, style in _STYLES.items()]
    sides = {"A, on the left": first, "B, on the right": second}
    legend += [(f"{side}: {row['label']}", Patch(color="none")) for side, row in sides.items()]
    positions, truth, panels = most_different(ours, theirs, count), judged[0].truth, []
    for position in positions:
        marked = [list(marked_boxes(x, position)) for x in judged]
        kept = find_picture(list(results.folders.values()), first["data"], truth, position)
        picture, size = kept or (PIL.Image.new("RGB", (1, 1), "#BBBBBB"), _extent([*marked[0], *marked[1]]))
        (total, *a), (_, *b) = ours.row(position), theirs.row(position)
        title = f"{PurePath(truth.images[position]['file_name']).name}{'' if kept else ' (not at hand)'}, "
        counts = f"Found: A {a[0]}, B {b[0]}. False: A {a[1]}, B {b[1]}."
        title += f"{total} objects. " + counts.replace(" ", "\xa0")
        height = 0.1 + columns * min(1.35, WIDTH / 2 * size[1] / size[0])
        drawn = partial(_draw, picture, size, marked)
        panels.append(Panel(title, drawn, legend if position == positions[-1] else (), height, False))
    return column(panels, ax, columns)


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


def _extent(marked: Sequence[MarkedBox]) -> tuple[float, float]:
    corners = [(1.0, 1.0), *((x + width, y + height) for x, y, width, height in (x.box for x in marked))]
    return max(x for x, _ in corners), max(y for _, y in corners)


def _draw(
    picture: PIL.Image.Image, size: tuple[float, float], sides: Sequence[list[MarkedBox]], axes: Axes
) -> None:
    """Only a few boxes get their names: first those that differ between the sides."""
    (width, height), found = size, [{x.object for x in side if x.outcome == "Found"} for side in sides]
    for number, marked in enumerate(sides):
        left, named = 1.02 * width * number, list[tuple[float, float]]()
        axes.imshow(picture, extent=(left, left + width, height, 0), interpolation="none")
        for item in sorted(marked, key=lambda x: (x.object not in found[0] ^ found[1], x.outcome != "False")):
            (x, y, w, h), style = item.box, _STYLES[item.outcome]
            axes.add_patch(Rectangle((left + x, y), w, h, **style))
            x, y = min(x, 0.7 * width), max(y, 0.05 * width)
            free = all(abs(x - a) > 0.35 * width or abs(y - b) > 0.06 * width for a, b in named)
            if free and len(named) < _MOST_NAMED:
                named.append((x, y))
                plate = {
                    "facecolor": "white",
                    "edgecolor": style["color"],
                    "lw": 0.4,
                    "pad": 0.5,
                    "alpha": 0.85,
                }
                text = wrapped(item.text, 1.2)
                axes.text(left + x, y, text, fontsize="x-small", va="bottom", bbox=plate, in_layout=False)
    axes.set(xlim=(0, 2.02 * width), ylim=(height, 0))
    axes.set_axis_off()
