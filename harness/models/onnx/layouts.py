"""Layouts: where an export keeps its boxes and scores, what they mean, and how it is usually fed."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, replace
from typing import get_args

from harness.detect.preprocess import ULTRALYTICS, Preprocess
from harness.detect.table import Activation, BoxFormat
from harness.errors import InputError, suggest

Place = tuple[int | str, int]
"""An output, by position or by a part of its name, and a column of it."""


@dataclass(frozen=True)
class Layout:
    """Outputs of [batch, boxes, columns], or of [batch, columns, boxes] if `transposed`."""

    boxes: Place
    """The first of four columns."""
    scores: Place
    """The first of the class scores, which fill the rest of their output. With `label`, the only score."""
    objectness: Place | None = None
    """A factor of every score."""
    label: Place | None = None
    box_format: BoxFormat = "corners"
    """x1, y1, x2, y2; `centre` x, y, width, height; or `grid`, YOLOX's offsets and log sizes."""
    normalised: bool = False
    """Boxes are fractions of the network input, rather than its pixels."""
    transposed: bool = False
    activation: Activation = "none"
    """What turns the scores into probabilities. After `softmax` the last class is dropped, as no object."""
    nms: bool = True
    multi_label: bool = True
    preprocess: Preprocess = ULTRALYTICS
    """Its size is for exports that have none of their own."""

    def __post_init__(self) -> None:
        for name, valid in (("box_format", get_args(BoxFormat)), ("activation", get_args(Activation))):
            if (value := getattr(self, name)) not in valid:
                raise InputError(f"Layout: {name} cannot be {value!r}; {suggest(str(value), valid)}")
        for name, place in self.places.items():
            if not (
                isinstance(place, tuple) and len(place) == 2 and isinstance(place[1], int) and place[1] >= 0
            ):
                raise InputError(f"Layout: {name} should be (output, column), not {place!r}")
        if self.label and self.activation == "softmax":
            raise InputError("Layout: a row with a label has one score, so it cannot have a softmax")

    @property
    def places(self) -> dict[str, Place]:
        given = {name: getattr(self, name) for name in ("boxes", "scores", "objectness", "label")}
        return {name: place for name, place in given.items() if place is not None}


_STRETCHED = Preprocess(640, 640, interpolation="opencv")
_IMAGENET = replace(
    _STRETCHED, width=800, height=800, offsets=(123.675, 116.28, 103.53), divisors=(58.395, 57.12, 57.375)
)
_RAW_BGR = replace(ULTRALYTICS, centred=False, rounded=False, bgr=True, divisors=(1.0, 1.0, 1.0))

_LABELLED = Layout((0, 0), (0, 4), label=(0, 5))
_YOLOV5 = Layout((0, 0), (0, 5), objectness=(0, 4), box_format="centre")
_QUERIES = Layout((0, 0), (0, 4), box_format="centre", normalised=True, nms=False, preprocess=_STRETCHED)


def _with_logits(layout: Layout) -> list[Layout]:
    """The two outputs are told apart by name, or else by which one is four wide."""
    orders: list[tuple[int | str, int | str]] = [("box", "logit"), (1, 0), (0, 1)]
    return [replace(layout, boxes=(boxes, 0), scores=(logits, 0)) for boxes, logits in orders]


def _yolox(ending: Set[str]) -> list[Layout]:
    decoded = "Exp" in ending  # Exported with decode_in_inference.
    return [replace(_YOLOV5, box_format="centre" if decoded else "grid", preprocess=_RAW_BGR)]


def _rtdetr(ending: Set[str]) -> list[Layout]:
    deployed = Layout(("box", 0), ("score", 0), label=("label", 0), nms=False, preprocess=_STRETCHED)
    # Six columns are a score and a label, unless the graph ends in a sigmoid and chooses nothing.
    chooses = "Sigmoid" not in ending or ending & {"TopK", "ArgMax"}
    labelled = [replace(_QUERIES, label=(0, 5))] if chooses else []
    return [deployed, *_with_logits(replace(_QUERIES, activation="sigmoid")), *labelled, _QUERIES]


BUILT_IN: Mapping[str, Callable[[Set[str]], list[Layout]]] = {
    "deepstream": lambda _: [_LABELLED],
    "yolov5": lambda _: [_YOLOV5],
    "yolov8": lambda _: [Layout((0, 0), (0, 4), box_format="centre", transposed=True)],
    "end2end": lambda _: [replace(_LABELLED, nms=False)],
    "yolox": _yolox,
    "detr": lambda _: _with_logits(
        replace(_QUERIES, activation="softmax", multi_label=False, preprocess=_IMAGENET)
    ),
    "rtdetr": _rtdetr,
}
"""From the operators after a graph's last weights to the forms of a layout. The first that fits is taken."""

_registered: dict[str, Layout] = {}


def register_layout(name: str, layout: Layout) -> None:
    if name.lower() in BUILT_IN:
        raise InputError(f"'{name}' is a built-in layout; choose another name")
    if not isinstance(layout, Layout):
        raise InputError(f"the layout '{name}' should be a harness.Layout, not {type(layout).__name__}")
    _registered[name] = layout


def find_layout(name: str) -> str | Layout:
    """Return a built-in layout's name, or a registered one itself, so that it reaches other processes."""
    if name.lower() not in BUILT_IN and name not in _registered:
        raise InputError(f"'{name}' is not a layout; {suggest(name, [*BUILT_IN, *_registered])}")
    return _registered.get(name, name.lower())
