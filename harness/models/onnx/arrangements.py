"""Which outputs could hold the boxes, the scores and the labels, going by their shapes and names."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import permutations, product
from typing import Any

from harness.graph.folding import Dims
from harness.models.layout import Layout
from harness.models.onnx.evidence import Evidence
from harness.support.errors import InputError

_BOX_WORDS = ("box", "dets")
_SCORE_WORDS = ("logit", "score", "conf", "prob")
_PLACES = {"boxes", "scores", "objectness", "label"}
_MOST_TABLES = 16


def table_shape(shape: Dims) -> Dims:
    """pytorch-YOLOv4 leaves an axis of 1 in its boxes, for TensorRT's batched NMS."""
    return (shape[0], 4) if shape[1:] == (1, 4) else shape


def single(evidence: Evidence, **fields: Any) -> list[Layout]:
    """One table with the boxes and then the scores. Of equal tables YOLOv9's main head is the last."""
    shapes = {name: shape for name, shape in evidence.outputs.items() if len(shape) == 2}
    if not shapes:
        return []
    name = [name for name, shape in shapes.items() if shape == next(iter(shapes.values()))][-1]
    columns = {"boxes": 0, "scores": 4, **fields}
    places: dict[str, Any] = {key: (name, columns[key]) for key in columns.keys() & _PLACES}
    return [Layout(**fields | places)]


def pairs(evidence: Evidence, background: bool = False, **fields: Any) -> list[Layout]:
    """A table of boxes, and one of each class's scores, perhaps behind a column for the background."""
    found = []
    for boxes, transposed, widths in _beside_boxes(evidence):
        if len(widths) == 1 or 1 not in widths.values():
            for scores in _named(widths, _SCORE_WORDS):
                found.append(Layout((boxes, 0), (scores, int(background)), transposed=transposed, **fields))
    return found


def triples(evidence: Evidence, third: str = "label", **fields: Any) -> list[Layout]:
    """A table of boxes, one of scores, and a column of labels or of the objectness."""
    found = []
    for boxes, transposed, widths in _beside_boxes(evidence):
        fitting = [
            (scores, other)
            for scores, other in permutations(widths, 2)
            if widths[other] == 1 and (third != "label" or widths[scores] == 1)
        ]
        named = _named([scores for scores, _ in fitting], _SCORE_WORDS)
        for scores, other in (pair for pair in fitting if pair[0] in named):
            rest: dict[str, Any] = {third: (other, 0), "transposed": transposed, **fields}
            found.append(Layout((boxes, 0), (scores, 0), **rest))
    return found


def paired_outputs(evidence: Evidence) -> set[int | str]:
    """Return those that seem to belong together, so that none of them is a whole table."""
    return {name for layout in (*pairs(evidence), *triples(evidence)) for name, _ in layout.places.values()}


def varied(layouts: Iterable[Layout], **choices: Sequence[Any]) -> list[Layout]:
    """Return each layout with each valid combination of these fields' values."""
    found = []
    for layout, values in product(layouts, product(*choices.values())):
        with suppress(InputError):
            found.append(replace(layout, **dict(zip(choices, values, strict=True))))
    return found


def every_layout(evidence: Evidence) -> list[Layout]:
    """Return all that the shapes might allow, whether or not any known model has it."""
    tables = [
        *single(evidence),
        *single(evidence, scores=5),
        *single(evidence, scores=5, objectness=4),
        *single(evidence, label=5),
    ]
    last_left_out = [
        replace(x, classes=count - 1)
        for x in pairs(evidence)
        if (count := evidence.outputs[str(x.scores[0])][0 if x.transposed else -1]) > 1
    ]
    apart = [*pairs(evidence), *pairs(evidence, True), *triples(evidence), *triples(evidence, "objectness")]
    activated = varied(
        [*varied(tables, transposed=(False, True)), *apart], activation=("none", "sigmoid", "softmax")
    )
    return varied(
        [*activated, *last_left_out],
        box_format=("corners", "centre"),
        normalised=(False, True),
        nms=(True, False),
    )


def _beside_boxes(evidence: Evidence) -> list[tuple[str, bool, dict[str, int]]]:
    """Return each table of four columns, whether it is transposed, and the widths of those with its rows."""
    tables = {name: table_shape(shape) for name, shape in list(evidence.outputs.items())[:_MOST_TABLES]}
    for transposed in (False, True):
        sizes: Mapping[str, Dims] = {
            name: (*shape, 1) if len(shape) == 1 else shape[:: -1 if transposed else 1]
            for name, shape in tables.items()
            if len(shape) in (1, 2)
        }
        found = [
            (
                boxes,
                transposed,
                {x: size[1] for x, size in sizes.items() if x != boxes and size[0] == sizes[boxes][0]},
            )
            for boxes in _named([name for name, size in sizes.items() if size[1] == 4], _BOX_WORDS)
        ]
        if any(widths for *_, widths in found):
            return found
    return []


def _named(outputs: Iterable[str], words: Sequence[str]) -> list[str]:
    """Return those whose names have the first word that any has, or else all."""
    names = list(outputs)
    return next(filter(None, ([name for name in names if word in name.lower()] for word in words)), names)
