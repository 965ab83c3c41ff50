"""Where an export keeps what goes with each box: its mask or its keypoints."""

import math
from collections.abc import Iterator
from dataclasses import replace

from harness.models.layout import Layout
from harness.models.onnx.evidence import Evidence, find_output
from harness.models.onnx.metadata import stored_keypoints
from harness.support.errors import InputError
from harness.tasks.boxes.table import Carried, Column

_COCO_KEYPOINTS = 17, 3


def completed(layout: Layout, evidence: Evidence) -> Layout:
    """Add what the file is known to carry. A layout that gives its `classes` says all there is to read."""
    if layout.carries or layout.classes:
        return layout
    if own := evidence.own_masks:
        return replace(layout, masks=(own, 0))
    if maps := evidence.prototypes:
        return replace(layout, masks=_last(layout, evidence, evidence.outputs[maps][0]), prototypes=maps)
    shape = stored_keypoints(evidence.metadata)
    return _with_keypoints(layout, evidence, shape) if shape else layout


def keypoint_forms(layout: Layout, evidence: Evidence, classes: int | None) -> Iterator[Layout]:
    """For a file that does not say that it has keypoints: COCO's, or all that follow its classes or one."""
    width = _width(layout, evidence, find_output(layout.scores, evidence.outputs))
    rest = width - (
        max(layout.scores[1], layout.label[1]) + 1 if layout.label else layout.scores[1] + (classes or 1)
    )
    shapes = [(rest // values, values) for values in (3, 2) if rest > 0 and rest % values == 0]
    for shape in dict.fromkeys([*shapes, *[_COCO_KEYPOINTS] * (rest > math.prod(_COCO_KEYPOINTS))]):
        yield _with_keypoints(layout, evidence, shape)


def _with_keypoints(layout: Layout, evidence: Evidence, shape: tuple[int, int]) -> Layout:
    return replace(layout, keypoints=_last(layout, evidence, math.prod(shape)), keypoint_shape=shape)


def _last(layout: Layout, evidence: Evidence, count: int) -> tuple[str, int]:
    """They end the table that has the scores."""
    name = find_output(layout.scores, evidence.outputs)
    if (first := _width(layout, evidence, name) - count) <= layout.scores[1]:
        raise InputError("they have too few columns for its masks or keypoints")
    return name, first


def _width(layout: Layout, evidence: Evidence, name: str) -> int:
    shape = evidence.outputs[name]
    return shape[0] if layout.transposed and len(shape) == 2 else math.prod(shape[1:])


def fit_carried(layout: Layout, evidence: Evidence, outputs: list[str], boxes: int) -> Carried | None:
    """The outputs that it needs are added to `outputs`."""

    def index(key: int | str) -> int:
        name = find_output((key, 0), evidence.outputs)
        outputs.extend({name} - set(outputs))
        return outputs.index(name)

    if not (place := layout.carries):
        return None
    column, extent = (
        Column(index(place[0]), place[1]),
        (float(evidence.size.width), float(evidence.size.height)),
    )
    name = outputs[column.output]
    shape, rest = evidence.outputs[name], _width(layout, evidence, name) - column.first
    if math.prod(shape) != boxes * (rest + column.first):
        raise InputError(f"'{name}' does not have a row for each of the {boxes} boxes")
    if layout.keypoints:
        points = layout.keypoint_shape or (shape[1:] if len(shape) == 3 else (rest // 3, 3))
        if points[0] < 1 or points[1] not in (2, 3):
            raise InputError("its keypoints should have x, y and perhaps a visibility")
        return Carried("keypoints", points, (column,), extent=extent)
    if layout.prototypes is None:
        if len(shape) != 3:
            raise InputError("its masks need `prototypes`, or else an output of [boxes, rows, columns]")
        return Carried("masks", shape[1:], (column,), extent=extent)
    if len(maps := evidence.outputs[outputs[source := index(layout.prototypes)]]) != 3:
        raise InputError("its prototypes should be [channels, rows, columns]")
    return Carried("masks", maps[:1], (column,), source, extent)
