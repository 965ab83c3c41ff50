"""What an ONNX graph shows of the meaning of its outputs."""

import math
from collections.abc import Mapping, Set
from dataclasses import dataclass

from harness.graph.folding import Dims
from harness.tasks.boxes.table import Level
from harness.tasks.preprocess import Size

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))


@dataclass(frozen=True)
class Evidence:
    outputs: Mapping[str, Dims]
    """Their shapes for one image."""
    size: Size
    ending: Set[str]
    """The operators after the last weights."""
    metadata: Mapping[str, str]

    @property
    def decodes(self) -> bool:
        return bool(self.ending & {"Add", "Mul", "Exp"})

    def levels(self, boxes: int) -> tuple[Level, ...]:
        """Return the usual grids that have this many cells, if there are any."""
        for strides in _STRIDES:
            levels = tuple(Level(s, *(math.ceil(side / s) for side in reversed(self.size))) for s in strides)
            if sum(level.rows * level.columns for level in levels) == boxes:
                return levels
        return ()

    def has_grids(self, boxes: int, anchors: tuple[int, ...] = (1, 3)) -> bool:
        return any(boxes % count == 0 and self.levels(boxes // count) for count in anchors)

    def __str__(self) -> str:
        shapes = (", ".join(map(str, ("batch", *shape))) for shape in self.outputs.values())
        return ", ".join(f"'{name}' [{shape}]" for name, shape in zip(self.outputs, shapes, strict=True))
