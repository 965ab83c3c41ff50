"""An engine's detections on the first few images, on their way from a trial's process to the check."""

import pickle
from collections.abc import Sequence
from pathlib import Path

from harness.backends.base import Detector
from harness.support.arrays import Image
from harness.tasks.boxes.head import Detections

_IMAGES = 4
_FILE = "checked.pickle"


def detect_first(detector: Detector, images: Sequence[Image], batch: int) -> list[Detections]:
    first = images[:_IMAGES]
    return [x for start in range(0, len(first), batch) for x in detector.detect(first[start : start + batch])]


def leave_detections(folder: Path, found: Sequence[Detections]) -> None:
    if found:
        (folder / _FILE).write_bytes(pickle.dumps(found))


def take_detections(folder: Path) -> list[Detections]:
    """The file goes, since it is no part of the results."""
    if not (path := folder / _FILE).exists():
        return []
    found: list[Detections] = pickle.loads(path.read_bytes())
    path.unlink()
    return found
