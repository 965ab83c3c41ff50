"""AP taken apart: by resample, by class, by recall and by image."""

import numpy as np
import polars as pl

from harness.data.annotations import Annotations
from harness.tasks.boxes.accuracy import Accuracy, ClassAccuracy
from harness.tasks.boxes.bootstrap import (
    MIN_IMAGES,
    aps_by_class,
    by_class,
    draws,
    interval,
    mean_over_classes,
)
from harness.tasks.boxes.matching import IOUS, Matches

CONFIDENT = 0.25
"""The score from which a detection is counted for its image, and drawn."""
_CURVES = (0, 5)
"""The places of 0.5 and 0.75 in `IOUS`."""


def break_down(annotations: Annotations, matches: Matches) -> Accuracy:
    whole = np.ones((matches.images, 1), np.int8)
    weights = np.hstack([whole, draws(matches.images)]) if matches.images >= MIN_IMAGES else whole
    if not (found := list(by_class(matches))):
        return Accuracy([], [], {})
    ids, classes, aps = sorted(annotations.categories), [], aps_by_class(found, weights)
    for item, row in zip(found, aps, strict=True):
        ap, resampled, objects = float(row[0]), row[1:], len(item.object_image)
        # A class in a few images has the same AP in most resamples, which would look like certainty.
        spread = len(np.unique(item.object_image)) >= MIN_IMAGES
        low, high = interval(ap, resampled[~np.isnan(resampled)])[1:] if spread else (None, None)
        classes.append(
            ClassAccuracy(ids[item.label], annotations.categories[ids[item.label]], objects, ap, low, high)
        )
    means = np.mean([item.precisions(matches.images) for item in found], axis=0).round(6)
    precision = {f"{IOUS[level]:g}": means[level].tolist() for level in _CURVES}
    return Accuracy(mean_over_classes(aps)[1:].round(9).tolist(), classes, precision)


def count_by_image(matches: Matches, score: float = CONFIDENT) -> pl.DataFrame:
    """Count the objects, and the confident detections that are right and wrong at an IoU of 0.5."""
    counted, hit = (matches.score >= score) & ~matches.ignored[:, 0], matches.hit[:, 0]
    images = {
        "objects": matches.object_image,
        "found": matches.image[counted & hit],
        "false": matches.image[counted & ~hit],
    }
    return pl.DataFrame({name: np.bincount(x, minlength=matches.images) for name, x in images.items()})


def most_different(first: pl.DataFrame, second: pl.DataFrame, count: int) -> list[int]:
    """Return the positions of the images whose counts differ, from where the second trial is worst."""
    found, false = (second[name].to_numpy() - first[name].to_numpy() for name in ("found", "false"))
    (places,) = np.nonzero(gaps := np.abs(found) + np.abs(false))
    return [int(x) for x in places[np.lexsort((-gaps[places], (found - false)[places]))][:count]]
