"""What a network's raw outputs mean, how boxes are chosen from them, and what comes out."""

from dataclasses import dataclass
from typing import NamedTuple

from harness.arrays import Floats, Ints


@dataclass(frozen=True)
class YoloGrid:
    """One output of shape [batch, anchors x (5 + classes), rows, columns]. Sizes are network pixels."""

    rows: int
    columns: int
    cell_width: float
    cell_height: float
    anchors: tuple[tuple[float, float], ...]
    scale_xy: float = 1.0
    new_coords: bool = False

    @property
    def boxes(self) -> int:
        return self.rows * self.columns * len(self.anchors)


@dataclass(frozen=True)
class Head:
    grids: tuple[YoloGrid, ...]
    """In the order of the graph's outputs."""
    classes: int
    diou_beta: float | None = None
    """NMS compares IoU - (centre distance² / enclosing diagonal²) ^ beta; None means plain IoU."""

    @property
    def shapes(self) -> list[tuple[int, int, int]]:
        """The shape of each output, for one image."""
        return [(len(grid.anchors) * (5 + self.classes), grid.rows, grid.columns) for grid in self.grids]


@dataclass(frozen=True)
class Thresholds:
    score: float = 0.001
    iou: float = 0.6
    max_detections: int = 300


class Detections(NamedTuple):
    """One image's boxes, best first."""

    boxes: Floats
    """x1, y1, x2, y2 in network pixels from a plugin; x, y, width, height in image pixels from a detector."""
    scores: Floats
    classes: Ints
