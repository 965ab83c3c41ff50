"""Made-up data sets and detectors, whose AP on endless images can be had by making many."""

from pathlib import Path

import numpy as np

from harness.data.coco import Annotations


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
