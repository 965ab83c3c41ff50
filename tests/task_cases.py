"""The plugins for masks and keypoints behind those for boxes, with what the references make of their inputs.

Coefficients and prototypes are multiples of 1/8, so that their sums are exact in any order.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from harness.backends.base import Pipeline
from harness.tasks.base import TaskSettings
from harness.tasks.boxes.head import Thresholds
from harness.tasks.boxes.levels import LevelHead, Plane
from harness.tasks.boxes.postprocess import detections_with_rows
from harness.tasks.boxes.table import Carried, Column, TableHead
from harness.tasks.preprocess import ULTRALYTICS, image_mappings
from tests.plugin_cases import channels_last, not_finite

SIZE = 96.0, 64.0
PREPROCESS = replace(ULTRALYTICS, width=96, height=64)


class TaskCase(NamedTuple):
    pipeline: Pipeline
    outputs: list
    """The network's, in FP32."""
    mappings: np.ndarray

    @property
    def inputs(self):
        packed = getattr(self.pipeline.head, "packed", False)
        return [channels_last(x.astype(np.float16), 8, 9) for x in self.outputs] if packed else self.outputs

    @property
    def further(self):
        given = np.ascontiguousarray(self.mappings[..., :2].swapaxes(0, 1))
        return [given] * len(self.pipeline.plugin.then.further)

    def expected(self, image):
        head, outputs = self.pipeline.head, [x[image] for x in self.outputs]
        found, rows = detections_with_rows(outputs, head, self.pipeline.thresholds)
        return (
            found,
            rows,
            self.pipeline.task.reference(outputs, head, found.boxes, rows, self.mappings[:, image]),
        )

    def check(self, arrays):
        counts, task = arrays[0].ravel(), self.pipeline.task
        details = task.read_plugin(task.used(arrays[5:]), counts, self.mappings)
        for image, ours in enumerate(np.split(details, counts.cumsum()[:-1])):
            _, rows, theirs = self.expected(image)
            np.testing.assert_array_equal(arrays[4][image, : counts[image]], rows)
            assert ours.tolist() == theirs.tolist()
            assert not arrays[5][image, counts[image] :].any()


def waves(rng, shape, roughness):
    rows, columns = np.indices(shape[-2:])
    slopes = rng.normal(0, roughness, (3, *shape[:-2], 1, 1))
    return np.round(8 * np.sin(slopes[0] * rows + slopes[1] * columns + 40 * slopes[2])) / 8


def table_outputs(rng, batch, boxes, classes, values, transposed):
    low = rng.uniform(-20, 80, (batch, boxes, 2))
    corners = np.concatenate([low, low + rng.uniform(-2, 11, low.shape) ** 2], axis=2)
    corners[:, :3] = [(-5, -5, 200, 200), (10, -5, 10.2, 200), (0, 30, 96, 30)]
    scores = rng.uniform(0, 1, (batch, boxes, classes)) ** 4
    table = np.concatenate([corners, scores, rng.integers(-16, 17, (batch, boxes, values)) / 8], axis=2)
    return table.transpose(0, 2, 1) if transposed else table


def case(task, shape, form="table", grid=(16, 24), images=((48, 64), (427, 333)), roughness=0.2, **options):
    change, stretched, kib = (options.pop(key, None) for key in ("change", "stretched", "kib"))
    values, shared = int(np.prod(shape)), task == "masks" and form != "own"

    def made(seed=0):
        rng, batch = np.random.default_rng(seed), len(images)
        if form in ("levels", "packed"):
            outputs, planes, columns = [], [], []
            for stride in (8, 16, 32):
                cells = 64 // stride, 96 // stride
                outputs += [rng.uniform(0, 4, (batch, 4, *cells)), rng.normal(-4, 2, (batch, 2, *cells))]
                outputs.append(rng.integers(-16, 17, (batch, values + 1, *cells)) / 8)
                planes.append(Plane(stride, Column(len(outputs) - 3, 0), Column(len(outputs) - 2, 0)))
                columns.append(Column(len(outputs) - 1, 1))
            outputs = [x.astype(np.float16) for x in outputs]
        elif form == "own":
            outputs = [table_outputs(rng, batch, 30, 2, 0, False), waves(rng, (batch, 30, *shape), roughness)]
            columns = [Column(1, 0)]
        else:
            outputs, columns = (
                [table_outputs(rng, batch, 30, 2, values, form == "transposed")],
                [Column(0, 6)],
            )
        outputs += [waves(rng, (batch, values, *grid), roughness)] * shared
        outputs = [np.ascontiguousarray(x, np.float32) for x in outputs]
        for array in outputs if change else ():
            change(array)
        shapes = tuple(x.shape[1:] for x in outputs)
        carried = Carried(
            task, shape, tuple(columns), len(outputs) - 1 if shared else None, SIZE, (2.0, 0.25)
        )
        if form in ("levels", "packed"):
            head = LevelHead(
                shapes, tuple(planes), 2, "distances", 0.5, packed=form == "packed", carried=carried
            )
        else:
            head = TableHead(30, shapes, 2, Column(0, 0), Column(0, 4), transposed=form == "transposed")
            head = replace(head, ignored=0 if form == "own" else values, carried=carried)
        thresholds = Thresholds(**{"max_detections": 40, **options})
        preprocess = replace(PREPROCESS, letterbox=not stretched)
        pipeline = Pipeline(preprocess, head, thresholds, batch, settings=TaskSettings(mask_kib=kib))
        return TaskCase(pipeline, outputs, image_mappings(preprocess, images))

    return made


def all_on(array):
    if array.ndim == 4:
        array[:] = 1


TASK_CASES = {
    "masks": case("masks", (32,), "transposed"),
    "masks, three prototypes, stretched": case("masks", (3,), stretched=True, score=0.25),
    "masks, small images": case("masks", (8,), images=((1, 1), (5, 9), (30, 2)), roughness=1),
    "masks, a large image": case("masks", (4,), images=((1500, 2100),), max_detections=6),
    "masks, a fine rough grid": case(
        "masks", (2,), grid=(160, 200), images=((400, 600),), roughness=2, max_detections=4, iou=1, kib=2000
    ),
    "masks, wholly on or off": case("masks", (4,), change=all_on),
    "masks, not finite": case("masks", (4,), change=not_finite),
    "masks, no candidates": case("masks", (4,), score=1),
    "masks, levels": case("masks", (32,), "levels"),
    "masks, packed": case("masks", (32,), "packed"),
    "masks, packed, eleven prototypes": case("masks", (11,), "packed", score=0.1),
    "masks, of their own": case("masks", (13, 33), "own", stretched=True, iou=1, max_detections=12),
    "keypoints": case("keypoints", (17, 3), "transposed"),
    "keypoints, no visibility, not finite": case("keypoints", (4, 2), change=not_finite),
    "keypoints, levels": case("keypoints", (1, 2), "levels"),
    "keypoints, packed": case("keypoints", (17, 3), "packed", max_detections=300),
}
