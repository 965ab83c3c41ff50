"""The 12 COCO figures."""

import hotcoco
import numpy as np
from numpy.typing import NDArray

from harness.data.coco import Annotations

FIGURES = (
    *("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large"),
    *("ar1", "ar10", "ar100", "ar_small", "ar_medium", "ar_large"),
)
Scores = dict[str, float | None]


def coco_scores(annotations: Annotations, detections: NDArray[np.float64]) -> Scores:
    """Score rows of image position, x, y, width, height, score and category id.

    Rows of a category that the annotations lack are ignored. A figure is None where no object has its size.
    """
    # Everything is renumbered from 1, because COCO's evaluation takes an id of 0 to mean "no match".
    images = annotations.positions()
    ids = sorted(annotations.categories)
    numbers = {item: index + 1 for index, item in enumerate(ids)}
    boxes = [
        {
            "id": index + 1,
            "image_id": images[box["image_id"]] + 1,
            "category_id": numbers[box["category_id"]],
            "bbox": box["bbox"],
            "area": box["bbox"][2] * box["bbox"][3] if box.get("area") is None else box["area"],
            "iscrowd": int(box.get("iscrowd") or 0),
        }
        for index, box in enumerate(annotations.boxes)
    ]
    truth = hotcoco.COCO(
        {
            "images": [{"id": index + 1, "width": 0, "height": 0} for index in range(len(images))],
            "categories": [{"id": number, "name": str(number)} for number in numbers.values()],
            "annotations": boxes,
        }
    )
    rows = detections[np.isin(detections[:, 6], ids)]
    rows[:, 0] += 1
    rows[:, 6] = np.searchsorted(ids, rows[:, 6]) + 1
    evaluation = hotcoco.COCOeval(truth, truth.load_res(rows), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summary_lines()
    values = map(float, evaluation.stats)
    return {name: value if value >= 0 else None for name, value in zip(FIGURES, values, strict=True)}
