"""Layouts with outputs for each level, against plain loops."""

import numpy as np
import pytest

from harness import InputError
from harness.experiment.loading import load_experiment
from harness.planning.inputs import import_checked
from harness.tasks.boxes.head import Thresholds
from harness.tasks.boxes.postprocess import detections_from_outputs
from tests.onnx_models import HEIGHT, WIDTH, constant_export, save
from tests.support import run_graph

STRIDES = [8, 16, 32]


def levels(channels, seed):
    rng = np.random.default_rng(seed)
    return [rng.normal(0, 1, (channels, HEIGHT // stride, WIDTH // stride)) for stride in STRIDES]


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def box_by_hand(values, x, y, stride, box_format, bins=1, cell_centre=0.5):
    if box_format == "grid":
        centre, sides = (values[:2] + np.array([x, y])) * stride, np.exp(values[2:]) * stride
        return [*(centre - sides / 2), *(centre + sides / 2)]
    if bins > 1:
        values = [np.average(range(bins), weights=np.exp(side)) for side in values.reshape(4, bins)]
    left, top, right, bottom = np.multiply(values, stride if box_format == "distances" else 1)
    x, y = (x + cell_centre) * stride, (y + cell_centre) * stride
    return [x - left, y - top, x + right, y + bottom]


def imported(tables, folder, **layout):
    entry = {"path": save(constant_export(tables), folder), "layout": {"strides": STRIDES, **layout}}
    return import_checked(load_experiment({"models": entry}).models[0])[1]


@pytest.mark.parametrize("arrangement", ["together", "apart", "channels last", "flat"])
@pytest.mark.parametrize(
    "fields",
    [
        {"box_format": "distances"},
        {"box_format": "distances", "bins": 16},
        {"box_format": "pixel_distances", "cell_centre": 0},
        {"box_format": "grid"},
    ],
)
def test_raw_heads_are_decoded(fields, arrangement, tmp_path):
    width = 4 * fields.get("bins", 1)
    boxes, objectness, scores = levels(width, 0), levels(1, 1), levels(3, 2)
    expected = sorted(
        (-sigmoid(logit) * sigmoid(obj[0, y, x]), label, *box_by_hand(reg[:, y, x], x, y, stride, **fields))
        for stride, reg, obj, cls in zip(STRIDES, boxes, objectness, scores, strict=True)
        for (label, y, x), logit in np.ndenumerate(cls)
    )[:50]
    if arrangement == "apart":
        parts = {"cls": scores, "reg": boxes, "obj": objectness}
        tables = {f"{name}{index}": table for name, part in parts.items() for index, table in enumerate(part)}
        places = {"boxes": ["reg", 0], "objectness": [2, 0], "scores": ["cls", 0]}
    else:
        arranged = {
            "channels last": lambda x: x.transpose(1, 2, 0),
            "flat": lambda x: x.reshape(len(x), -1).T,
        }
        joined = map(np.concatenate, zip(boxes, objectness, scores, strict=True))
        tables = {
            f"p{index}": arranged.get(arrangement, np.copy)(table) for index, table in enumerate(joined)
        }
        places = {"boxes": [0, 0], "objectness": [0, width], "scores": [0, width + 1]}
    model = imported(tables, tmp_path, activation="sigmoid", **places, **fields)
    outputs = run_graph(model.graph, np.zeros((2, 3, HEIGHT, WIDTH), np.float32))
    found = detections_from_outputs([x[1] for x in outputs], model.head, Thresholds(iou=1, max_detections=50))
    np.testing.assert_allclose(
        np.column_stack([-found.scores, found.classes, found.boxes]), expected, atol=1e-3
    )


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"strides": [8, 64]}, "none has the 1 by 2 cells of stride 64"),
        ({"bins": 2}, "'p0' has 4 channels for the boxes, which need 8"),
        ({"strides": []}, "distances need the `strides`"),
    ],
)
def test_a_description_that_does_not_fit_says_why(fields, message, tmp_path):
    tables = {f"p{index}": table for index, table in enumerate(levels(7, 0))}
    with pytest.raises(InputError, match=message):
        imported(tables, tmp_path, boxes=[0, 0], scores=[0, 4], box_format="distances", **fields)
