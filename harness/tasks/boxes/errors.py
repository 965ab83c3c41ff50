"""What a detector gets wrong, at an IoU of 0.5: the kinds of error of TIDE, and the classes it confuses."""

from typing import Any, NamedTuple

import numpy as np
from hotcoco import COCO, COCOeval
from numpy.typing import NDArray

from harness.data.annotations import Annotations
from harness.tasks.boxes.matching import Reals

KINDS = {
    "Cls": "Wrong class",
    "Loc": "Loose box",
    "Both": "Wrong class and box",
    "Dupe": "Duplicate",
    "Bkg": "Background",
    "Miss": "Missed object",
}
"""By their names in Bolya et al., TIDE, ECCV 2020."""


class ErrorKind(NamedTuple):
    errors: int
    ap50_lost: float
    """What mending these errors alone would gain."""


def error_kinds(truth: Annotations, detections: Reals) -> dict[str, ErrorKind]:
    """Take rows as `match` does."""
    evaluation = _evaluation(truth, detections)
    evaluation.params.iou_thrs = [0.5]
    evaluation.evaluate()
    found = evaluation.tide_errors(pos_thr=0.5, bg_thr=0.1)
    return {kind: ErrorKind(found["counts"][kind], found["delta_ap"][kind]) for kind in KINDS}


def confusion(truth: Annotations, detections: Reals, score: float) -> NDArray[np.int64]:
    """Count by annotated and then by detected class, in id order. The last of each is the background."""
    confident = detections[detections[:, 5] >= score]
    counts = _evaluation(truth, confident).confusion_matrix(iou_thr=0.5, max_det=max(len(confident), 1))
    return np.array(counts["matrix"], np.int64)


def _evaluation(truth: Annotations, detections: Reals) -> Any:
    """Images and classes are numbered by their places, since hotcoco takes only small integers as ids."""
    positions, codes = truth.positions(), truth.category_codes()
    labels, values = {category: label for label, category in enumerate(codes)}, np.array([*codes.values()])
    objects = [
        {
            "id": number,
            "image_id": positions[x["image_id"]],
            "category_id": labels[x["category_id"]],
            "bbox": x["bbox"],
            "area": x["bbox"][2] * x["bbox"][3],
            "iscrowd": int(bool(x.get("iscrowd"))),
        }
        for number, x in enumerate(truth.boxes, start=1)
    ]
    annotated = COCO(
        {
            "images": [{"id": x, "width": 0, "height": 0, "file_name": ""} for x in positions.values()],
            "annotations": objects,
            "categories": [{"id": label, "name": str(label)} for label in labels.values()],
        }
    )
    rows = detections[np.isin(detections[:, 6], values), :7]
    rows[:, 6] = np.searchsorted(values, rows[:, 6])
    return COCOeval(annotated, annotated.load_res(rows), "bbox")
