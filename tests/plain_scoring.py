"""An Ultralytics export's AP by ONNX Runtime, OpenCV and pycocotools, with no code of harness."""

from pathlib import Path

import cv2
import numpy as np
import onnxruntime
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

SIDE = 640


def from_table(outputs):
    """Return x, y, width and height, scores and classes, from YOLOv8's [1, 4 + K, N]."""
    table = outputs[0][0].T
    row, label = np.nonzero(table[:, 4:] > 0.001)
    boxes = np.hstack([table[row, :2] - table[row, 2:4] / 2, table[row, 2:4]])
    scores = table[row, 4 + label]
    kept = np.array(cv2.dnn.NMSBoxesBatched(boxes, scores, label, 0, 0.6), int)
    kept = kept[np.argsort(-scores[kept], kind="stable")][:300]
    return boxes[kept], scores[kept], label[kept]


def plain_ap(path, dataset, read=from_table):
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.x64quantprecision", "1")  # Else CPUs without VNNI saturate.
    session, truth, found = onnxruntime.InferenceSession(path, options), COCO(dataset["annotations"]), []
    categories = sorted(truth.cats)
    for image in truth.imgs.values():
        pixels = cv2.imread(str(Path(dataset["images"], image["file_name"])))[..., ::-1]
        gain = SIDE / max(pixels.shape[:2])
        height, width = (round(side * gain) for side in pixels.shape[:2])
        top, left = (SIDE - height) // 2, (SIDE - width) // 2
        canvas = np.full((SIDE, SIDE, 3), 114, np.float32)
        canvas[top : top + height, left : left + width] = cv2.resize(pixels, (width, height))
        outputs = session.run(None, {session.get_inputs()[0].name: canvas.transpose(2, 0, 1)[None] / 255})
        for box, score, label in zip(*read(outputs), strict=True):
            corners = (np.array([box[:2], box[:2] + box[2:]]) - (left, top)) / gain
            low, high = corners.clip(0, pixels.shape[1::-1])
            place = {"image_id": image["id"], "bbox": [*low, *(high - low)]}
            found.append({**place, "score": float(score), "category_id": categories[label]})
    scoring = COCOeval(truth, truth.loadRes(found), "bbox")
    scoring.evaluate()
    scoring.accumulate()
    scoring.summarize()
    return scoring.stats[0]
