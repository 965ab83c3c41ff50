"""Where an export keeps its boxes and scores, what they mean, and how it is usually fed."""

from dataclasses import dataclass
from typing import get_args

from harness.support.errors import InputError, suggest
from harness.tasks.boxes.table import Activation, BoxFormat
from harness.tasks.preprocess import ULTRALYTICS, Preprocess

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
