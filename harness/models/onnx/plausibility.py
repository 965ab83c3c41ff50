"""Whether the values in a network's outputs can mean what a reading says."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from harness.models.onnx.fitting import Reading
from harness.support.arrays import Floats
from harness.tasks.boxes.table import Column, TableHead
from harness.tasks.preprocess import Size

_CONFIDENT = 0.25
_SOME = 0.2
"""The share of boxes that may be wrong, since nothing trains those that find no object."""
_ENOUGH_BOXES = 20
_LARGEST_FRACTION = 2
_SLACK = 1e-3


class Objection(NamedTuple):
    text: str
    certain: bool = True
    """Otherwise the reading is only unlikely."""


def objections(reading: Reading, values: Mapping[str, Floats], size: Size) -> list[Objection]:
    """`values` has each output for some images, one after another. The list ends at a certain objection."""
    head, found = reading.head, []

    def read(column: Column, count: int | None = 1) -> Floats:
        raw, images = values[reading.outputs[column.output]], len(values[reading.outputs[0]])
        transposed = head.transposed and len(head.shapes[column.output]) < 3
        shape = (images, -1, head.boxes) if transposed else (images, head.boxes, -1)
        table = raw.reshape(shape).swapaxes(1, 2) if transposed else raw.reshape(shape)
        return table[..., column.first :][..., :count].reshape(images * head.boxes, -1)

    def every() -> Iterator[Objection]:
        if len(boxes := _informative(read(head.geometry, 4))):
            yield from _grid(boxes) if head.box_format == "grid" else _boxes(boxes, reading, size)
        if head.objectness and not _are_probabilities(read(head.objectness)):
            yield Objection("its objectness is not from 0 to 1")
        if head.label:
            yield from _labels(read(head.label))
        yield from _range(read(head.scores, head.score_columns), reading)
        if (carried := head.carried) and reading.layout.keypoints:
            points = read(carried.columns[0], math.prod(carried.shape)).reshape(-1, *carried.shape)
            yield from _keypoints(points, read(head.geometry, 4), head)
        if not head.label:
            start = 4 if head.geometry == (head.scores.output, 0) else 0
            after = [x.first for x in (carried.columns if carried else ()) if x.output == head.scores.output]
            end = max(after, default=0) if max(after, default=0) > head.scores.first else None
            columns = read(Column(head.scores.output, start), end and end - start)
            if columns.shape[1] > 1 and len(columns := columns[np.isfinite(columns).all(axis=1)]):
                judge = _probabilities if reading.layout.activation == "none" else _logits
                yield from judge(columns, head.scores.first - start, reading)

    with np.errstate(all="ignore"):
        for objection in every():
            found.append(objection)
            if objection.certain:
                break
    return found


def _informative(boxes: Floats) -> Floats:
    """Leave out the rows that only pad the table."""
    boxes = boxes[np.isfinite(boxes).all(axis=1)]
    usual = np.isclose(boxes, np.median(boxes, axis=0) if len(boxes) else 0, rtol=0.01).all(axis=1)
    padding = usual if 0.5 * len(boxes) < usual.sum() < len(boxes) else np.zeros_like(usual)
    kept: Floats = boxes[~padding & (np.abs(boxes).max(axis=1) > 0.01)]
    return kept


def _grid(boxes: Floats) -> Iterator[Objection]:
    if np.median(np.abs(boxes[:, :2])) > 50 or np.median(boxes[:, 2:]) > 10:
        yield Objection("its boxes are too large for offsets and log sizes, so they are probably decoded")
    if _are_probabilities(boxes):
        yield Objection("its boxes look like fractions", False)


def _boxes(boxes: Floats, reading: Reading, size: Size) -> Iterator[Objection]:
    first, second, normalised = boxes[:, :2], boxes[:, 2:], reading.layout.normalised
    small = np.mean(np.abs(boxes).max(axis=1) > _LARGEST_FRACTION) < _SOME
    if normalised and not small:
        yield Objection(
            "its boxes lie far outside the image, so they are probably pixels and not `normalised`"
        )
    if small and not normalised:
        yield Objection("its boxes all lie in the image's top left pixels, so they are probably `normalised`")
    ordered, unit = np.mean((second >= first).all(axis=1)), (1, 1) if normalised else size
    if reading.head.box_format == "corners":
        centres = (first + second) / 2 / unit
        if ordered < 1 - _SOME:
            yield Objection(
                f"{1 - ordered:.0%} of its boxes have a negative side, so they are probably not corners"
            )
    else:
        centres = first / unit
        if (negative := np.mean((second < 0).any(axis=1))) > _SOME:
            yield Objection(
                f"{negative:.0%} of its boxes have a negative side, so they are probably not decoded"
            )
        if ordered >= 1 - _SOME:
            plain = ordered > 0.98 and len(boxes) >= _ENOUGH_BOXES and np.ptp(centres, axis=0).min() > 0.5
            yield Objection(
                "every box is larger than its distance from the origin, as if it were corners", bool(plain)
            )
    if len(boxes) >= _ENOUGH_BOXES and np.percentile(centres, 90, axis=0).max() < 0.1:
        yield Objection("its boxes crowd into the image's top left corner, so they are probably not decoded")
    if np.mean((np.abs(centres - 0.5) > 1).any(axis=1)) > 0.5:
        yield Objection(f"most of its boxes lie far outside its input of {size}")


def _keypoints(points: Floats, boxes: Floats, head: TableHead) -> Iterator[Objection]:
    if points.shape[2] == 3 and not _are_probabilities(points[..., 2]):
        yield Objection("its keypoints' third values are not from 0 to 1")
    first, second = boxes[:, :2], boxes[:, 2:]
    centres, sides = (
        ((first + second) / 2, second - first) if head.box_format == "corners" else (first, second)
    )
    real = np.isfinite(boxes).all(axis=1) & (sides > 0).all(axis=1)
    reach = np.abs(points[real, :, :2] - centres[real, None]) / sides[real].max(axis=1)[:, None, None]
    if real.any() and np.median(reach, axis=0).max() > 2:
        yield Objection("its keypoints lie far from their boxes")


def _labels(labels: Floats) -> Iterator[Objection]:
    if (error := np.nan_to_num(np.abs(labels - np.rint(labels))).max()) > 0:
        yield Objection(
            "its classes are not whole numbers, so that column is probably a score", bool(error > 1e-4)
        )
    if (labels == 1).all():
        yield Objection("its only class is 1, which may be a score", False)


def _are_probabilities(values: Floats) -> bool:
    return not ((values < -_SLACK) | (values > 1 + _SLACK)).any()


def _range(scores: Floats, reading: Reading) -> Iterator[Objection]:
    activation = reading.layout.activation
    if reading.head.label:
        scores = scores[scores != -1]  # Padding.
    if activation == "none" and not _are_probabilities(scores):
        span = f"{np.nanmin(scores):.3g} to {np.nanmax(scores):.3g}"
        yield Objection(f"its scores run from {span}, so they need an `activation` or are not scores")
    if activation != "none" and _are_probabilities(scores):
        yield Objection(f"its scores are from 0 to 1 already, so they need no {activation}")
    if activation != "none" and (np.abs(scores) > 100).mean() > 0.01 and np.nanmax(scores) > 100:
        yield Objection("its scores are too large for logits")
    if reading.head.label and (scores > 1).any() and (scores == np.rint(scores)).all():
        yield Objection("its scores are whole numbers, so that column probably holds the classes")


def _probabilities(columns: Floats, skipped: int, reading: Reading) -> Iterator[Objection]:
    """`columns` are all that follow the boxes. The first may be a class, the background or the objectness."""
    head, ends = reading.head, np.median(columns[:, [0, -1]], axis=0)
    exclusive = np.abs(columns.sum(axis=1) - 1).max() < _SLACK and not (columns[:, 0] == 1).all()
    spare = columns.shape[1] > skipped + head.score_columns
    shared = head.geometry.output == head.scores.output
    if shared:  # One class behind an objectness near 0 sums to 1 as well.
        first, last = bool(exclusive and ends[0] > 0.5), False
        yield from _objectness(columns, head) if not first else ()
    else:
        first, last = bool(ends[0] > 0.5 > 4 * ends[1]), bool(ends[1] > 0.5 > 4 * ends[0])
    skips = bool(skipped) and not (shared and head.objectness)
    if first and not skips:
        yield Objection("its first score is high in most boxes, so it is probably the background's")
    elif last and not spare:
        yield Objection(
            "its last score is high in most boxes, so it is probably the background's; set `classes`"
        )
    elif exclusive and not (shared or skips or spare):
        yield Objection("its scores sum to 1, so one is the background's", False)
    if (skips and not first and (last or not exclusive)) or (spare and not last):
        yield Objection("the column that is left out does not look like the background's", False)


def _objectness(columns: Floats, head: TableHead) -> Iterator[Objection]:
    """Behind an objectness, the classes share about 1 among them. Without one, they are all near 0."""
    first, others = columns[:, 0], columns[:, 1:]
    if others.shape[1] == 1 and np.isin(others, (0, 1)).all() and not others.all():
        yield Objection("its last column looks like a class", False)
    if (first == 1).all():  # YOLOv6 adds it only for YOLOv5's code.
        present: Any = True
    elif (high := first > _CONFIDENT).any():
        present = np.mean(others[high].max(axis=1) > _CONFIDENT) > 0.5
    else:
        present = np.median(others.sum(axis=1)) > 0.05
    if present != bool(head.objectness) and not head.transposed:
        yield Objection(f"its fifth column looks like {'an objectness' if present else 'a class'}", False)


def _logits(columns: Floats, skipped: int, reading: Reading) -> Iterator[Objection]:
    """A sigmoid's are far below 0 where there is no object. A softmax's are highest for the background."""
    ends, best = np.median(columns[:, [0, -1]], axis=0), columns.argmax(axis=1)
    leads = [np.mean(best == index) > 0.5 for index in (0, columns.shape[1] - 1)]
    if reading.layout.activation == "softmax":
        end = 0 if reading.softmax_in_graph else 1
        if ends[end] < -1 or not leads[end]:
            text = "the background's logit is low in most boxes, so the activation is probably sigmoid"
            yield Objection(text, bool(ends[end] < -1 and not leads[end]) or bool(ends[end] < -2))
        return
    if any(lead and end > -0.5 for lead, end in zip(leads[skipped:], ends[skipped:], strict=True)):
        yield Objection("one class is found in most boxes, so the activation is probably softmax")
    if np.median(columns) > -1 or skipped:
        yield Objection("its logits do not look like a sigmoid's", False)
