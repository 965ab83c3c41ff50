import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.backends.base import in_images
from harness.tasks.boxes.head import Detections, Head, Thresholds
from harness.tasks.boxes.nms import nms, select
from harness.tasks.boxes.postprocess import batch_from_plugin
from harness.tasks.boxes.yolo import deepstream_rows, yolo_detections
from harness.tasks.preprocess import Preprocess, image_boxes, image_mappings, tensor_from_image
from harness.tasks.resizing import resized_planes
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


def test_a_batch_is_read_from_the_plugins_padded_outputs_into_each_images_pixels():
    thresholds, corners = Thresholds(max_detections=2), np.float32([[4, 10, 8, 14], [0, 8, 16, 24]])
    counts, scores = np.int32([[1], [0], [2]]), np.float32([[0.9, 7], [7, 7], [0.8, 0.7]])
    outputs = counts, np.stack([corners] * 3), scores, np.arange(6, dtype=np.int32).reshape(3, 2)
    mappings = image_mappings(Preprocess(32, 32), [(64, 64, 3), (1, 1, 3), (16, 128, 3)])
    found = in_images(batch_from_plugin(outputs, Head((), 6), thresholds), mappings)
    assert not any(np.shares_memory(ours, theirs) for ours in found for theirs in outputs)
    assert [(x.boxes.tolist(), x.classes.tolist()) for x in found.by_image()] == [
        ([[8, 20, 8, 8]], [0]),
        ([], []),
        ([[16, 5, 16, 2], [0, 4, 64, 8]], [4, 5]),
    ]
    assert found.scores == pytest.approx([0.9, 0.8, 0.7])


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
    assert select(candidates, Thresholds(0, 0.4501, limit)).tolist() == expected.tolist()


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
    assert candidates.boxes[select(candidates, Thresholds(0, 0.4501, 1000), 0.6)].tolist() == kept
    assert len(select(candidates, Thresholds(0, 0.4501, 1000))) < len(kept)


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


def test_best_class_and_class_agnostic():
    boxes = np.array([[0, 0, 10, 10], [0, 0, 10, 11], [50, 50, 60, 60]], np.float32)
    scores = np.array([[0.5, 0.75], [0.625, 0.25], [0.125, 0.125]], np.float32)

    def kept(**options):
        found = nms(boxes, scores, Thresholds(**options))
        return list(zip(found.scores.tolist(), found.classes.tolist(), strict=True))

    assert kept() == [(0.75, 1), (0.625, 0), (0.125, 0), (0.125, 1)]
    assert kept(multi_label=False) == [(0.75, 1), (0.625, 0), (0.125, 0)]
    assert kept(class_agnostic=True) == [(0.75, 1), (0.125, 0)]


@pytest.mark.parametrize(("to_centre", "corners"), [(0, [193, 178, 223, 238]), (1, [208, 208, 238, 268])])
def test_gaussian_head(to_centre, corners):
    head = make_head(classes=1, sizes=[(1, 1)], kind="gaussian", to_centre=to_centre)
    raw = np.full((3, 10), -50, np.float32)
    raw[0] = 0, 0, 0, -50, 0, 0, np.log(1.5), 50, 0, 50  # The uncertainties average a half.
    found = yolo_detections([raw.reshape(30, 1, 1)], head, Thresholds())
    assert (found.boxes[0].tolist(), found.scores.tolist()) == (pytest.approx(corners), [0.25])


def test_deepstream_rows_come_by_anchor_and_then_cell():
    head = make_head(classes=2, sizes=[(1, 2)])
    raw = np.zeros((3, 7, 2), np.float32)
    raw[0, 6, 1], raw[1, 4, 0] = 50, -50
    rows = deepstream_rows([raw.reshape(21, 1, 2)], head, 0.01)
    assert rows[:3].tolist() == [[89, 188, 119, 228, 0.25, 0], [297, 188, 327, 228, 0.5, 1], [0] * 6]


@pytest.mark.parametrize("size", [(320, 213), (640, 427), (448, 299), (1000, 777), (33, 1), (160, 107)])
@pytest.mark.parametrize("shape", [(426, 640), (375, 500), (1, 7), (2160, 3840)])
def test_the_exact_resize_equals_opencvs_in_every_bit(shape, size):
    image = np.random.default_rng(0).integers(0, 256, (*shape, 3), np.uint8)
    expected = cv2.resize(image, size, interpolation=cv2.INTER_LINEAR).transpose(2, 0, 1)
    np.testing.assert_array_equal(resized_planes(image, *size, "opencv-exact"), expected)
