"""One YOLO label file: a line for each object, with its class and then a box or a polygon."""

import math
from collections.abc import Sequence
from pathlib import Path

from harness.data.names_files import UNUSED
from harness.support.errors import InputError
from harness.support.files import read_text

Label = tuple[int, float, float, float, float, tuple[float, ...]]
"""Class, left, top, width and height, and then the values of its polygon or its keypoints."""
_SLACK = 0.01
"""By which a fraction may leave 0 to 1, as in Ultralytics."""


def read_labels(path: Path, names: Sequence[str] | None, keypoint_values: int = 0) -> list[Label]:
    """A box is followed by this many values of keypoints."""
    labels = []
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        if words := line.partition("#")[0].split():
            try:
                labels.append(_label(words, names, keypoint_values))
            except ValueError as error:
                raise InputError(f"{path}:{number}: {error}: {line.strip()[:80]!r}") from None
    return labels


def _label(words: list[str], names: Sequence[str] | None, keypoint_values: int) -> Label:
    try:
        index, *values = map(float, words)
    except ValueError:
        raise ValueError("a label should be numbers with decimal points, and spaces between them") from None
    if not (index.is_integer() and 0 <= index < (len(names) if names else math.inf)):
        raise ValueError(
            f"the class should be a whole number from 0{f' to {len(names) - 1}' if names else ''}"
        )
    if names and names[int(index)] == UNUSED:
        raise ValueError("`names` lacks its class")
    if keypoint_values and len(values) != 4 + keypoint_values:
        raise ValueError(f"by `kpt_shape` a label has {5 + keypoint_values} numbers, not {len(words)}")
    values, points = (values[:4], values[4:]) if keypoint_values else (values, [])
    if len(values) < 4 or len(values) % 2:
        hint = ", which may be a detection with its score" if len(values) == 5 else ""
        raise ValueError(
            f"a label is a class and then a box or a polygon, but this has {len(words)} numbers{hint}"
        )
    if not all(-_SLACK <= value <= 1 + _SLACK for value in values):
        raise ValueError("the coordinates should be fractions of the image, from 0 to 1")
    if len(values) > 4:
        across, down = values[::2], values[1::2]
        return (
            int(index),
            min(across),
            min(down),
            max(across) - min(across),
            max(down) - min(down),
            tuple(values),
        )
    x, y, width, height = values
    if min(width, height) < 0:
        raise ValueError("the box has a negative side")
    return int(index), x - width / 2, y - height / 2, width, height, tuple(points)
