"""What the inputs of an export or a ready-made engine mean. Dimensions are given without the batch."""

from collections.abc import Sequence

from harness.support.errors import InputError
from harness.tasks.preprocess import MAPPING, Size

MASK = "pixel_mask"


def has_channels_last(dims: Sequence[int | None]) -> bool:
    return dims[0] not in (1, 3) and dims[2] in (1, 3)


def side_input(name: str, dims: Sequence[int | None], size: Size) -> tuple[tuple[int, ...], tuple[int, ...]]:
    """Return its shape, and the values to repeat through that, for an image that fills the network."""
    if name == "orig_target_sizes":
        return (2,), tuple(size)
    if name == MASK and len(dims) == 2:
        return tuple(max(own or 0, 0) or side for own, side in zip(dims, size[::-1], strict=True)), (1,)
    if name == MAPPING.name:
        raise InputError("it makes its own masks, as `harness export` builds it; give the model's own file")
    raise InputError(f"its input '{name}' is not an image, a pixel_mask or orig_target_sizes")
