import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.detect.head import Detections, Thresholds
from harness.detect.nms import select
from harness.detect.preprocess import Preprocess, image_boxes, tensor_from_image
from harness.detect.yolo import yolo_detections
from tests.support import make_head, random_outputs


def aligned_resize(image, width, height):
    def weights(source, target):
        return np.stack(
            [np.interp(np.linspace(0, source - 1, target), range(source), row) for row in np.eye(source)]
        )

    return np.einsum(
        "yxc,yh,xw->chw", image / 255, weights(image.shape[0], height), weights(image.shape[1], width)
    )


@pytest.mark.parametrize("size", [(37, 53), (5, 4), (1, 1), (24, 32)])
def test_stretch_aligns_corners(size):
    image = np.random.default_rng(0).integers(0, 256, (*size, 3), np.uint8)
    np.testing.assert_allclose(
        tensor_from_image(image, Preprocess(32, 24)), aligned_resize(image, 32, 24), atol=1e-5
    )


def test_grey_input():
    image = np.random.default_rng(0).integers(0, 256, (24, 32, 3), np.uint8)
    grey = cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2GRAY)
    np.testing.assert_allclose(tensor_from_image(image, Preprocess(32, 24, channels=1))[0], grey, atol=1e-5)


def test_letterbox_and_back():
    image = np.random.default_rng(0).integers(0, 256, (30, 64, 3), np.uint8)
    preprocess, expected = Preprocess(32, 32, letterbox=True), np.full((3, 32, 32), 0.5)
    expected[:, 8:23] = aligned_resize(image, 32, 15)
    np.testing.assert_allclose(tensor_from_image(image, preprocess), expected, atol=1e-5)
    corners = np.array([[4, 10.5, 8, 13.5], [-5, 0, 40, 32]], np.float32)
    assert image_boxes(corners, preprocess, 64, 30).tolist() == [[8, 4, 8, 6], [0, 0, 64, 30]]


def random_candidates(seed, count, classes, levels):
    rng = np.random.default_rng(seed)
    corner = rng.integers(0, 60, (count, 2))
    boxes = np.hstack([corner, corner + rng.integers(5, 40, (count, 2))]).astype(np.float32)
    scores = (rng.integers(1, levels + 1, count) / levels).astype(np.float32)
    return Detections(boxes, scores, rng.integers(0, classes, count, np.int32))


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    st.integers(0, 999),
    st.integers(1, 900),
    st.integers(1, 5),
    st.sampled_from([1, 8, 10**6]),
    st.integers(1, 400),
)
def test_nms_agrees_with_opencv(seed, count, classes, levels, limit):
    boxes, scores, labels = candidates = random_candidates(seed, count, classes, levels)
    sized = np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])
    expected = np.array(cv2.dnn.NMSBoxesBatched(sized.tolist(), scores.tolist(), labels.tolist(), 0, 0.4501))[
        :limit
    ]
    for ours, theirs in zip(select(candidates, Thresholds(0, 0.4501, limit), None), candidates, strict=True):
        np.testing.assert_array_equal(ours, theirs[expected])


def test_diou_agrees_with_a_plain_loop():
    def diou(a, b):
        common = max(0, min(a[2], b[2]) - max(a[0], b[0])) * max(0, min(a[3], b[3]) - max(a[1], b[1]))
        union = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1]) - common
        distance = sum(((a[i] + a[i + 2]) / 2 - (b[i] + b[i + 2]) / 2) ** 2 for i in (0, 1))
        diagonal = sum((max(a[i + 2], b[i + 2]) - min(a[i], b[i])) ** 2 for i in (0, 1))
        return common / union - (distance / diagonal) ** 0.6

    candidates, kept = random_candidates(3, 600, 1, 10**6), []
    for box in candidates.boxes[np.argsort(-candidates.scores, kind="stable")].tolist():
        if all(diou(other, box) <= 0.4501 for other in kept):
            kept.append(box)
    assert select(candidates, Thresholds(0, 0.4501, 1000), 0.6).boxes.tolist() == kept
    assert len(select(candidates, Thresholds(0, 0.4501, 1000), None).boxes) < len(kept)


def test_no_candidates():
    head = make_head()
    found = yolo_detections([raw[0] for raw in random_outputs(head, 1, mean=-30)], head, Thresholds())
    assert found.boxes.shape == (0, 4)


def test_boxes_and_scores_that_are_not_finite_are_dropped():
    head = make_head(classes=2, sizes=[(1, 1)])
    raw = np.zeros((3, 7), np.float32)
    raw[0, 2], raw[1, 4], raw[2, 5], raw[2, 6] = 1000, np.nan, np.nan, np.inf
    found = yolo_detections([raw.reshape(21, 1, 1)], head, Thresholds())
    assert (found.boxes.tolist(), found.scores.tolist(), found.classes.tolist()) == (
        [[148, 113, 268, 303]],
        [0.5],
        [1],
    )
