"""Names for the kinds of array that pass between modules."""

from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float32]
Indices = NDArray[np.intp]
Ints = NDArray[np.int32]
Image = NDArray[np.uint8]
"""Height x width x 3, RGB."""


class Shaped(Protocol):
    """An image on the host or on the device."""

    @property
    def shape(self) -> tuple[int, ...]: ...
