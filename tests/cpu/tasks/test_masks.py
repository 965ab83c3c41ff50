"""The reference for masks, against pixels that OpenCV resamples and pycocotools encodes."""

import cv2
import numpy as np
import pytest
from pycocotools import mask as coco_mask

from harness import HarnessError
from harness.tasks.carried import carried_values
from harness.tasks.table import TASKS
from tests.task_cases import SIZE, TASK_CASES


def plain(logits, corners, mapping):
    (margin, scale, size), cells = mapping[:, :2].astype(float), logits.shape[::-1]
    pixels = [np.arange(side) for side in size]
    places = [((pixels[n] + 0.5) / scale[n] + margin[n]) * cells[n] / SIZE[n] - 0.5 for n in range(2)]
    rows = np.array([np.interp(places[0], np.arange(cells[0]), row) for row in logits])
    values = np.array([np.interp(places[1], np.arange(cells[1]), column) for column in rows.T]).T
    x1, y1, x2, y2 = (corners - mapping[0]) * mapping[1]
    inside = ((pixels[1] >= y1) & (pixels[1] < y2))[:, None] & (pixels[0] >= x1) & (pixels[0] < x2)
    return (values > 0) & inside, np.abs(values) < 1e-3


@pytest.mark.parametrize("name", [x for x in TASK_CASES if x.startswith("masks") and "finite" not in x])
def test_masks_are_where_the_resized_logits_are_positive(name):
    case = TASK_CASES[name]()
    head = case.pipeline.head
    for image in range(case.pipeline.batch):
        (found, rows, details), outputs = case.expected(image), [x[image] for x in case.outputs]
        assert len(details) or "no candidates" in name
        for corners, own, (counts, *size) in zip(
            found.boxes, carried_values(outputs, head, rows), details, strict=True
        ):
            cropped = head.carried.maps is not None
            logits = np.tensordot(own, outputs[-1], 1) if cropped else own
            expected, ties = plain(
                logits, corners if cropped else (-1e9, -1e9, 1e9, 1e9), case.mappings[:, image]
            )
            ours = coco_mask.decode({"size": size, "counts": counts})
            assert ((ours == expected) | ties).all()
            assert coco_mask.encode(ours)["counts"] == counts


def test_the_plain_resize_is_opencvs():
    logits = np.random.default_rng(0).normal(0, 1, (16, 24)).astype(np.float32)
    mapping = np.array([(0, 0) * 2, (2.5, 2.5) * 2, (240, 160) * 2])
    assert (plain(logits, (0, 0, 96, 64), mapping)[0] != (cv2.resize(logits, (240, 160)) > 0)).sum() <= 1


def test_masks_that_do_not_fit_are_an_error_that_names_the_key():
    spans, words = np.array([[[0, 900], [900, 1200]]], np.int32), np.zeros((1, 256), np.int32)
    task = TASKS["masks"]
    with pytest.raises(HarnessError, match=r"take 3 KiB, but there is room for 1; raise .*`mask_kib`"):
        task.read_plugin(task.used([spans, words]), np.array([2]), np.ones((3, 1, 4), np.float32))
