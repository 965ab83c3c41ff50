"""The kernels must equal the NumPy references bit for bit. Run these under compute-sanitizer too."""

import numpy as np
import pytest

from harness.detect.head import Thresholds
from harness.detect.kernels import yolo_plugin
from harness.detect.preprocess import Preprocess, tensor_from_image
from harness.detect.yolo import yolo_detections
from tests.support import make_head, random_outputs

pytest.importorskip("cuda.bindings", reason="needs cuda-bindings")
from harness.gpu.feeder import Feeder
from harness.gpu.launcher import AttachedPlugin
from harness.gpu.streams import Graph

SMALL = ((5, 7), (9, 11))


def equal_scores(entries):
    entries[:, :, 4:] = 1


def few_levels(entries):
    entries[:, :, 4:] = entries[:, :, 4:].round()


def huge_boxes(entries):
    entries[:, :, 2:4] = 5


def not_finite(entries):
    rng = np.random.default_rng(0)
    spoiled = rng.random(entries.shape) < 0.05
    entries[spoiled] = rng.choice([np.nan, np.inf, -np.inf, 100, -100, 80, 0], spoiled.sum())


CASES = {
    "typical": (make_head(), Thresholds(), -5, None),
    "display": (make_head(), Thresholds(0.25, 0.45), -5, None),
    "diou": (make_head(3, beta=0.6, scale_xy=1.05), Thresholds(iou=0.3), -3, None),
    "new_coords": (make_head(20, beta=0.8, scale_xy=2.0, new_coords=True), Thresholds(), -3, None),
    "no candidates": (make_head(), Thresholds(), -30, None),
    "every score passes": (make_head(), Thresholds(score=0), 0, None),
    "equal scores": (make_head(7), Thresholds(), 0, equal_scores),
    "few levels": (make_head(7), Thresholds(iou=0.1), 0, few_levels),
    "nearly all suppressed": (make_head(9), Thresholds(), 0, huge_boxes),
    "not finite": (make_head(5, beta=0.6), Thresholds(), -2, not_finite),
    "not finite, new_coords": (make_head(5, new_coords=True), Thresholds(), -2, not_finite),
    "one class": (make_head(1), Thresholds(iou=0.2), 0, None),
    "1000 classes": (make_head(1000, SMALL), Thresholds(), -4, None),
    "one detection": (make_head(2, SMALL), Thresholds(max_detections=1), 0, None),
    "5000 detections": (make_head(4), Thresholds(iou=0.5, max_detections=5000), 0, None),
}


@pytest.mark.parametrize("name", CASES)
def test_yolo_plugin(name, stream, upload):
    head, thresholds, mean, change = CASES[name]
    plugin = AttachedPlugin(yolo_plugin(head, thresholds), batch := 3)
    for seed in range(2):  # The second pass meets what the first left in the workspace.
        outputs = random_outputs(head, batch, seed, mean)
        for raw in outputs if change else ():
            change(raw.reshape(batch, 3, 5 + head.classes, -1))
        buffers = [upload(raw) for raw in outputs]
        plugin.outputs.buffer.host[:] = 0xFF
        plugin.outputs.buffer.upload(stream)
        graph = Graph(
            stream, lambda buffers=buffers: plugin.enqueue([item.pointer for item in buffers], stream)
        )
        graph.launch()
        counts, *columns = plugin.outputs.read(stream)
        for image, (count,) in enumerate(counts):
            expected = yolo_detections([raw[image] for raw in outputs], head, thresholds)
            for column, wanted in zip(columns, expected, strict=True):
                np.testing.assert_array_equal(column[image, :count], wanted)
                assert not column[image, count:].any()


@pytest.mark.parametrize(
    "preprocess", [Preprocess(416, 416), Preprocess(75, 50, letterbox=True), Preprocess(32, 48, channels=1)]
)
def test_preprocessing(preprocess, stream, upload):
    rng = np.random.default_rng(0)
    images = [
        rng.integers(0, 256, (*size, 3), np.uint8) for size in ((1, 1), (427, 640), (500, 33), (416, 416))
    ]
    feeder, tensor = (
        Feeder(preprocess, 4, stream),
        upload(np.full((4, *preprocess.shape), np.nan, np.float32)),
    )
    for given in (images[:2], images):
        feeder.feed(given, tensor.pointer)
        tensor.download(stream)
        stream.synchronize()
        expected = [tensor_from_image(image, preprocess) for image in given + given[-1:] * (4 - len(given))]
        np.testing.assert_array_equal(tensor.host.view(np.float32).reshape(4, *preprocess.shape), expected)
