"""Ranges of input sizes, and the size at which an image keeps its own shape."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import NamedTuple

from harness.tasks.preprocess import Size

OWN_SHAPE = "each image at its own shape"


class SizeRange(NamedTuple):
    """The input sizes that an engine accepts, and the one that it is tuned for."""

    min: Size
    opt: Size
    max: Size

    def holds(self, size: Size) -> bool:
        return all(low <= side <= high for low, side, high in zip(self.min, size, self.max, strict=True))

    def __str__(self) -> str:
        return "/".join(map(str, self))


def range_of(sizes: Sequence[Size]) -> SizeRange:
    """Return the least range that holds them all. It is tuned for the one with the median area."""
    middle = sorted(sizes, key=lambda size: (math.prod(size), size))[len(sizes) // 2]
    sides = list(zip(*sizes, strict=True))
    return SizeRange(Size(*map(min, sides)), middle, Size(*map(max, sides)))


@dataclass(frozen=True)
class OwnShape:
    """Each image is made as large as fits the `bound`, which is turned to lie as the image does."""

    bound: Size
    stride: int
    """The sides then go up to a multiple of this."""
    rounded: bool
    """Otherwise they are truncated first."""
    dense: bool
    """Whether a larger input gives the network's outputs more rows."""
    within: SizeRange | None = None

    def size_for(self, image: Size) -> Size:
        limits = [*zip(sorted(self.bound), sorted(image), strict=True)]
        limits += zip(self.within.max, image, strict=True) if self.within else ()
        scale = min(Fraction(*pair) for pair in limits)
        scaled = (max(1, round(side * scale) if self.rounded else int(side * scale)) for side in image)
        sides = [math.ceil(side / self.stride) * self.stride for side in scaled]
        return Size(*(map(min, map(max, sides, self.within.min), self.within.max) if self.within else sides))

    def __str__(self) -> str:
        multiple = f", in multiples of {self.stride}" * (self.stride > 1)
        return f"{OWN_SHAPE} within {self.bound}{multiple}"
