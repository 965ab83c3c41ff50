"""Made-up data sets and detectors, whose AP on endless images can be had by making many."""

from pathlib import Path

import numpy as np

from harness.data.annotations import Annotations
from harness.measure.intervals import median_estimate
from harness.tasks.boxes.bootstrap import difference, interval
from harness.tasks.boxes.breakdown import break_down
from harness.tasks.boxes.matching import match
from harness.tasks.boxes.scores import coco_scores


def world(rng, images, classes, sloppiness=(1.0,), objects=3):
    """Return annotations, and the rows of a detector for each sloppiness. Some images are harder for all."""
    shares = 1 / np.arange(1, classes + 1)
    image = np.repeat(np.arange(images), rng.poisson(objects, images))
    label = rng.choice(classes, len(image), p=shares / shares.sum()) + 1
    boxes = np.hstack([rng.uniform(0, 500, (len(image), 2)), rng.uniform(30, 120, (len(image), 2))])
    hardness = rng.gamma(4, 0.25, images)[image]
    shift, doubt = rng.normal(0, 0.07, boxes.shape), rng.normal(0, 1, len(image))
    wrong = 2 * objects * images
    false = np.column_stack(
        [
            rng.integers(0, images, wrong),
            rng.uniform(0, 500, (wrong, 2)),
            rng.uniform(30, 120, (wrong, 2)),
            rng.normal(-1.5, 1, wrong),
            rng.choice(classes, wrong, p=shares / shares.sum()) + 1,
        ]
    )
    detectors = []
    for factor in sloppiness:
        error = (shift + rng.normal(0, 0.02, boxes.shape)) * (factor * hardness)[:, None]
        score = 2 - factor * hardness + doubt + rng.normal(0, 0.3, len(image))
        rows = np.vstack(
            [np.column_stack([image, boxes + error * np.tile(boxes[:, 2:], 2), score, label]), false]
        )
        rows[:, 3:5], rows[:, 5] = np.abs(rows[:, 3:5]), 1 / (1 + np.exp(-rows[:, 5]))
        detectors.append(rows)
    records = [
        {"image_id": i, "category_id": c, "bbox": box}
        for i, c, box in zip(image.tolist(), label.tolist(), boxes.tolist(), strict=True)
    ]
    categories = {index + 1: f"class {index}" for index in range(classes)}
    return Annotations(Path(), [{"id": index} for index in range(images)], records, categories), detectors


def median_coverage(rng, samples, correlation, repeats):
    """Times are log-normal about a median of 1, and each is correlated with the one before."""
    noise = rng.normal(0, 1, (samples, repeats))
    for index in range(1, samples):
        noise[index] = correlation * noise[index - 1] + np.sqrt(1 - correlation**2) * noise[index]
    return float(np.mean([x.low <= 1 <= x.high for x in map(median_estimate, np.exp(0.2 * noise.T))]))


def ap_coverage(rng, images, classes, repeats, endless):
    """For one detector's AP, for its difference from a sloppier one's, and for the mean AP at this size."""
    sloppiness, estimates = (1, 1.15), []
    annotations, detectors = world(rng, endless, classes, sloppiness)
    good, poor = (coco_scores(annotations, rows)["ap"] for rows in detectors)
    for _ in range(repeats):
        annotations, detectors = world(rng, images, classes, sloppiness)
        aps = [coco_scores(annotations, rows)["ap"] for rows in detectors]
        resamples = [break_down(annotations, match(annotations, rows)).resamples for rows in detectors]
        estimates.append((interval(aps[0], resamples[0]), difference(*aps, *resamples)))
    (values, low, high), (_, least, most) = np.array(estimates).transpose(1, 2, 0)
    return {
        "ap": float(np.mean((low <= good) & (good <= high))),
        "difference": float(np.mean((least <= good - poor) & (good - poor <= most))),
        "same_size": float(np.mean((low <= values.mean()) & (values.mean() <= high))),
        "bias": float(values.mean() - good),
    }
