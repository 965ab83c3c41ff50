"""Where an export keeps its boxes and scores, what they mean, and how it is usually fed."""

from dataclasses import dataclass
from typing import Literal, get_args

from harness.support.errors import InputError, suggest
from harness.tasks.boxes.table import Activation
from harness.tasks.preprocess import ULTRALYTICS, Preprocess

Place = tuple[int | str, int]
"""An output, by position or by a part of its name, and a column of it."""
LayoutBoxFormat = Literal["corners", "centre", "grid", "distances", "pixel_distances"]
DISTANCES = ("distances", "pixel_distances")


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
    box_format: LayoutBoxFormat = "corners"
    """x1, y1, x2, y2; `centre` x, y, width, height; `grid`, YOLOX's offsets and log sizes; or the
    `distances` from a cell to the left, top, right and bottom, in strides or as `pixel_distances`."""
    normalised: bool = False
    """Boxes are fractions of the network input, rather than its pixels."""
    transposed: bool = False
    activation: Activation = "none"
    """What turns the scores into probabilities. A `softmax` also takes in the background, which is the last
    column, or the first if the scores start at column 1."""
    nms: bool = True
    multi_label: bool = True
    preprocess: Preprocess = ULTRALYTICS
    """Its size is for exports that have none of their own."""
    classes: int | None = None
    """How many scores there are, if other columns follow them."""
    strides: tuple[int, ...] = ()
    """For raw heads, with outputs for each level. A place is then among the outputs of one level."""
    bins: int = 1
    """The logits of each distance, if it is a distribution over 0, 1, 2 and so on."""
    cell_centre: float = 0.5
    """Where in its cell the point lies from which distances are measured."""
    masks: Place | None = None
    """The first of a box's coefficients for the `prototypes`, or else an output of each box's logits."""
    prototypes: int | str | None = None
    """An output of [batch, channels, rows, columns] that covers the network's input."""
    keypoints: Place | None = None
    """The first point's x. They are in the boxes' unit."""
    keypoint_shape: tuple[int, int] | None = None
    """The points, and 2 or 3 values for each. By default they fill the rest of their output, with 3."""

    def __post_init__(self) -> None:
        for name, valid in (("box_format", get_args(LayoutBoxFormat)), ("activation", get_args(Activation))):
            if (value := getattr(self, name)) not in valid:
                raise InputError(f"Layout: {name} cannot be {value!r}; {suggest(str(value), valid)}")
        for name, place in {**self.places, "masks or keypoints": self.carries or (0, 0)}.items():
            if not (
                isinstance(place, tuple) and len(place) == 2 and isinstance(place[1], int) and place[1] >= 0
            ):
                raise InputError(f"Layout: {name} should be (output, column), not {place!r}")
        if self.label and self.activation == "softmax":
            raise InputError("Layout: a row with a label has one score, so it cannot have a softmax")
        if min(self.bins, *self.strides, 1 if self.classes is None else self.classes) < 1:
            raise InputError("Layout: classes, strides and bins should be 1 or more")
        if self.box_format in DISTANCES and not self.strides:
            raise InputError(f"Layout: {self.box_format} need the `strides` of the levels")
        if self.bins > 1 and self.box_format not in DISTANCES:
            raise InputError("Layout: only distances have bins")
        if (self.masks and self.keypoints) or (self.strides and self.carries):
            raise InputError("Layout: it can have only one of `masks`, `keypoints` and `strides`")
        if (self.prototypes is not None and not self.masks) or (self.keypoint_shape and not self.keypoints):
            raise InputError("Layout: `prototypes` need `masks`, and `keypoint_shape` needs `keypoints`")

    @property
    def carries(self) -> Place | None:
        return self.masks or self.keypoints

    @property
    def places(self) -> dict[str, Place]:
        given = {name: getattr(self, name) for name in ("boxes", "scores", "objectness", "label")}
        return {name: place for name, place in given.items() if place is not None}
