"""What lies behind an AP, as a trial stores it."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ClassAccuracy:
    category_id: int
    name: str
    objects: int
    ap: float
    low: float | None
    high: float | None


@dataclass(frozen=True)
class Accuracy:
    resamples: list[float]
    """AP on each resample. There are none if the images are too few."""
    classes: list[ClassAccuracy]
    precision: dict[str, list[float]]
    """At 101 recalls from 0 to 1, averaged over the classes, for some IoU thresholds."""
    task: str = "boxes"
    truth: str | None = None
    """For masks or keypoints, a key of those that were annotated, and of the sigmas."""
