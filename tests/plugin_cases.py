"""Plugins with inputs, and what the NumPy references make of them. Each case takes a batch and a seed."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple
from unittest import mock

import numpy as np

from harness.cuda.program import Plugin
from harness.tasks.boxes import kernels
from harness.tasks.boxes.head import Thresholds
from harness.tasks.boxes.levels import LevelHead, Plane, level_detections
from harness.tasks.boxes.nms import nms
from harness.tasks.boxes.ssd import detection_postprocess
from harness.tasks.boxes.table import Column, Level, TableHead, table_detections
from harness.tasks.boxes.yolo import deepstream_rows, yolo_detections
from harness.tasks.stem import Stem, stem_output, stem_plugin
from tests.support import make_head, random_outputs, ssd_inputs, ssd_operator

SMALL = ((5, 7), (9, 11))


class Case(NamedTuple):
    plugin: Plugin
    inputs: list
    reference: Callable
    """From an image's index to its outputs."""
    compare: Callable = np.testing.assert_array_equal

    def check(self, outputs):
        for image in range(len(self.inputs[0])):
            for output, expected in zip(outputs, self.reference(image), strict=True):
                self.compare(output[image], expected)


def padded(found, rows):
    missing = rows - len(found.scores)
    return [
        [len(found.scores)],
        *(np.concatenate([part, np.zeros((missing, *part.shape[1:]))]) for part in found),
    ]


def not_finite(array):
    rng = np.random.default_rng(0)
    spoiled = rng.random(array.shape) < 0.05
    array[spoiled] = rng.choice([np.nan, np.inf, -np.inf, 100, -100, 80, 0, -0.0], spoiled.sum())


def equal_scores(entries):
    entries[:, :, 4:] = 1


def few_levels(entries):
    entries[:, :, 4:] = entries[:, :, 4:].round()


def huge_boxes(entries):
    entries[:, :, 2:4] = 5


def yolo(head, mean=-3, change=None, dtype="float32", deepstream=False, **options):
    def case(batch=1, seed=0):
        thresholds, inputs = Thresholds(**options), random_outputs(head, batch, seed, mean)
        for raw in inputs if change else ():
            change(raw.reshape(batch, 3, -1, *raw.shape[2:]))
        inputs = [raw.astype(dtype) for raw in inputs]

        def reference(image):
            heads = [raw[image].astype(np.float32) for raw in inputs]
            if deepstream:
                return [deepstream_rows(heads, head, thresholds.score)]
            return padded(yolo_detections(heads, head, thresholds), thresholds.max_detections)

        given = [channels_last(array, 8, 9) for array in inputs] if head.packed else inputs
        if deepstream:
            return Case(kernels.deepstream_plugin(head, thresholds.score, dtype), given, reference)
        return Case(kernels.yolo_plugin(head, thresholds, dtype), given, reference)

    return case


def table(boxes, classes, mean=-9, beta=None, change=None, dtype="float32", **options):
    def case(batch=1, seed=0):
        thresholds, rng = Thresholds(**options), np.random.default_rng(seed)
        corner = rng.uniform(0, 100, (batch, boxes, 2))
        corners = np.concatenate([corner, corner + rng.uniform(-2, 90, corner.shape)], axis=2)
        inputs = [corners, 1 / (1 + np.exp(-rng.normal(mean, 2.6, (batch, boxes, classes))))]
        for array in inputs if change else ():
            change(array)
        inputs = [array.astype(dtype) for array in inputs]

        def reference(image):
            found = nms(*(array[image].astype(np.float32) for array in inputs), thresholds, beta)
            return padded(found, thresholds.max_detections)

        return Case(kernels.nms_plugin(boxes, classes, thresholds, beta, dtype), inputs, reference)

    return case


def ssd(shape=(), change=None, dtype="float32", **attributes):
    def case(batch=1, seed=0):
        op = ssd_operator(**attributes)
        *inputs, anchors = ssd_inputs(op, batch, seed=seed, **dict(shape))
        for array in inputs if change else ():
            change(array)
        encodings, scores = inputs = [array.astype(dtype) for array in inputs]

        def reference(image):
            return detection_postprocess(*(array[image].astype(np.float32) for array in inputs), anchors, op)

        plugin = kernels.detection_postprocess_plugin(op, *scores.shape[1:], encodings.shape[2], dtype)
        return Case(plugin, [*inputs, anchors], reference)

    return case


def rows(boxes, widths, change=None, dtype="float32", thresholds=(), **layout):
    """Outputs with a row for each box. Unless `layout` says otherwise, four columns of a box come first."""
    shapes = tuple((width, boxes) if layout.get("transposed") else (boxes, width) for width in widths)
    head = TableHead(boxes, shapes, None, **{"geometry": Column(0, 0), "scores": Column(0, 4), **layout})

    def case(batch=1, seed=0):
        rng, chosen = np.random.default_rng(seed), Thresholds(**dict(thresholds))
        tables = [rng.normal(-5, 2.6, (batch, boxes, width)) for width in widths]
        if head.activation == "none":
            tables = [1 / (1 + np.exp(-table)) for table in tables]
        geometry = rng.uniform(0, 3 if head.levels else 100, (batch, boxes, 4))
        geometry[..., 2:] += geometry[..., :2] * (head.box_format == "corners")
        tables[head.geometry.output][..., head.geometry.first :][..., :4] = geometry
        if head.label:
            tables[head.label.output][..., head.label.first] = rng.integers(-1, 6, (batch, boxes))
        for table in tables if change else ():
            change(table)
        inputs = [np.ascontiguousarray(x.transpose(0, 2, 1) if head.transposed else x, dtype) for x in tables]

        def reference(image):
            found = table_detections([raw[image].astype(np.float32) for raw in inputs], head, chosen)
            return padded(found, chosen.max_detections)

        return Case(kernels.table_plugin(head, chosen, dtype), inputs, reference)

    return case


def channels_last(array, unit, fill=0):
    """From [..., channels, rows, columns] to TensorRT's packed order."""
    last = np.moveaxis(array, -3, -1)
    padding = [(0, 0)] * (last.ndim - 1) + [(0, -last.shape[-1] % unit)]
    return np.ascontiguousarray(np.pad(last, padding, constant_values=fill))


def levels(coding, classes, mean=-9, change=None, joined=False, thresholds=(), **layout):
    """Three levels. Each has an output for each part, or just one if it has anchors or is `joined`."""
    parts, planes, shapes = [4 * layout.get("bins", 1), coding != "distances", classes], [], []
    for stride, grid in ((8, (23, 20)), (16, (12, 10)), (32, (1, 5))):
        output = len(shapes)
        if joined or coding == "anchors":
            for anchor in [(9.5, 13), (30, 61), (116, 90)] if coding == "anchors" else [(0, 0)]:
                start = sum(x.scores.output == output for x in planes) * sum(parts)
                box, gate, scores = (Column(output, start + sum(parts[:n])) for n in range(3))
                planes.append(Plane(stride, box, scores, gate if parts[1] else None, anchor))
            shapes.append((start + sum(parts), *grid))
        else:
            shapes += [(int(width), *grid) for width in (parts[0], parts[2], parts[1]) if width]
            box, scores, gate = (Column(output + n, 0) for n in range(3))
            planes.append(Plane(stride, box, scores, gate if parts[1] else None))
    head = LevelHead(tuple(shapes), tuple(planes), classes, coding, **layout)

    def case(batch=1, seed=0):
        rng, chosen = np.random.default_rng(seed), Thresholds(**dict(thresholds))
        raw = [rng.normal(1, 1, (batch, *shape)) for shape in shapes]
        for plane in planes:
            raw[plane.scores.output][:, plane.scores.first :][:, :classes] *= 2.6
            raw[plane.scores.output][:, plane.scores.first :][:, :classes] += mean - 2.6
            if plane.objectness:
                raw[plane.objectness.output][:, plane.objectness.first] *= -4
        for array in raw if change else ():
            change(array)
        raw = [array.astype(np.float16 if head.packed else np.float32) for array in raw]

        def reference(image):
            found = level_detections([array[image].astype(np.float32) for array in raw], head, chosen)
            return padded(found, chosen.max_detections)

        inputs = [channels_last(array, 8, 9) for array in raw] if head.packed else raw
        return Case(kernels.level_plugin(head, chosen), inputs, reference)

    return case


def random_stem(shape, filters, window, stride, padding, **options):
    rng, pool = np.random.default_rng(0), options.get("pool", 1)
    grid = (((side + 2 * padding - window) // stride + 1) // pool for side in shape[1:])
    weights = rng.normal(0, 2 / window, filters * shape[0] * window**2).astype(np.float16)
    biases = rng.normal(0, 1, filters).astype(np.float16)
    values = (tuple(x.tolist()) for x in (weights, biases))
    return Stem((), "stem", shape, (filters, *grid), window, stride, (padding, padding), *values, **options)


def stem(*arguments, **options):
    layer = random_stem(*arguments, **options)

    def case(batch=1, seed=0):
        images = np.random.default_rng(seed).uniform(-1, 1, (batch, *layer.input_shape)).astype(np.float32)

        def reference(image):
            values = stem_output(images[image], layer)
            if not layer.int8_scale:
                return [channels_last(values, 8)]
            return [np.stack([channels_last(values[n : n + 32], 32) for n in range(0, len(values), 32)])]

        # Half a step of the output's type, and a little for the order of the sums.
        tolerances = {"atol": 0.501, "rtol": 0} if layer.int8_scale else {"atol": 2e-5, "rtol": 5e-4}
        return Case(
            stem_plugin(layer), [images], reference, partial(np.testing.assert_allclose, **tolerances)
        )

    return case


def rounded(table):
    table[...] = table.round(1)


V5 = {"objectness": Column(0, 4), "scores": Column(0, 5), "box_format": "centre"}
GRID = {**V5, "box_format": "grid", "levels": (Level(8, 12, 20), Level(16, 6, 10), Level(32, 3, 5))}
QUERIES = {"geometry": Column(1, 0), "scores": Column(0, 0), "box_format": "centre", "unit": (6.4, 4.8)}
BEST = {"multi_label": False}
REGULAR = {"use_regular_nms": True, "max_detections": 100}
CASES = {
    "yolo": yolo(make_head(), -5),
    "yolo, display": yolo(make_head(), -5, score=0.25, iou=0.45),
    "yolo, diou": yolo(make_head(3, beta=0.6, scale_xy=1.05), iou=0.3),
    "yolo, new_coords, fp16": yolo(make_head(20, beta=0.8, scale_xy=2.0, kind="new_coords"), dtype="float16"),
    "yolo, region": yolo(make_head(6, SMALL, kind="region"), -6),
    "yolo, region with softmax": yolo(make_head(20, SMALL, kind="region_softmax"), change=not_finite),
    "yolo, gaussian": yolo(make_head(10, kind="gaussian", to_centre=-1)),
    "yolo, five heads, best class": yolo(
        make_head(90, (*SMALL, (1, 1), (2, 40), (8, 8))), change=few_levels, multi_label=False
    ),
    "yolo, class-agnostic": yolo(make_head(5), class_agnostic=True, iou=0.3),
    "yolo, no candidates": yolo(make_head(), -30),
    "yolo, every score passes": yolo(make_head(), 0, score=0),
    "yolo, equal scores": yolo(make_head(7), 0, equal_scores),
    "yolo, few levels": yolo(make_head(7), 0, few_levels, iou=0.1),
    "yolo, nearly all suppressed": yolo(make_head(9), 0, huge_boxes),
    "yolo, not finite": yolo(make_head(5, beta=0.6), -2, not_finite),
    "yolo, not finite, new_coords": yolo(make_head(5, kind="new_coords"), -2, not_finite),
    "yolo, one class": yolo(make_head(1), 0, iou=0.2),
    "yolo, 1000 classes": yolo(make_head(1000, SMALL), -4),
    "yolo, one detection": yolo(make_head(2, SMALL), 0, max_detections=1),
    "yolo, 2000 detections": yolo(make_head(4), 0, iou=0.2, max_detections=2000),
    "yolo, packed": yolo(replace(make_head(), packed=True), -5, dtype="float16"),
    "yolo, gaussian, packed": yolo(replace(make_head(2, kind="gaussian"), packed=True), dtype="float16"),
    "deepstream, packed": yolo(replace(make_head(3), packed=True), dtype="float16", deepstream=True),
    "deepstream": yolo(make_head(), -4, not_finite, deepstream=True),
    "nms": table(3000, 80),
    "nms, fp16, diou": table(2000, 8, -3, beta=0.6, dtype="float16", iou=0.2),
    "nms, odd sizes, class-agnostic": table(1001, 7, -2, class_agnostic=True, max_detections=512),
    "nms, best class, not finite": table(1500, 33, change=not_finite, multi_label=False),
    "nms, not finite": table(1500, 4, 0, change=not_finite, iou=0.05),
    "nms, no candidates": table(500, 80, -40),
    "nms, equal scores": table(4000, 2, 40, iou=0.1),
    "nms, one class, close scores": table(3000, 1, 12, iou=0.3, max_detections=2000),
    "nms, one box": table(1, 1, 5),
    "nms, 1000 classes": table(100, 1000, 0, score=0),
    "table, yolov5": rows(6300, [85], **V5),
    "table, yolov5, best class, not finite": rows(1001, [9], not_finite, thresholds=BEST, **V5),
    "table, yolov8": rows(2100, [84], transposed=True, box_format="centre"),
    "table, yolov8, fp16, best of 200": rows(
        333, [204], rounded, "float16", {**BEST, "class_agnostic": True}, transposed=True
    ),
    "table, yolox": rows(315, [25], **GRID),
    "table, yolox, not finite": rows(315, [6], not_finite, thresholds={"score": 0}, **GRID),
    "table, labels": rows(3000, [6], label=Column(0, 5), thresholds={"iou": 0.3}),
    "table, labels apart, not finite": rows(
        300, [1, 4, 1], not_finite, geometry=Column(1, 0), scores=Column(2, 0), label=Column(0, 0)
    ),
    "table, detr": rows(100, [92, 4], activation="softmax", thresholds={**BEST, "iou": 1}, **QUERIES),
    "table, softmax, not finite": rows(70, [4, 4], not_finite, activation="softmax", **QUERIES),
    "table, rtdetr": rows(300, [80, 4], activation="sigmoid", thresholds={"iou": 1}, **QUERIES),
    "table, background first": rows(300, [4, 21], scores=Column(1, 1)),
    "table, background last": rows(300, [4, 21], scores=Column(1, 0), ignored=1),
    "table, no candidates": rows(1, [5], thresholds={"score": 1}),
    "levels, yolov5": levels("anchors", 80, -3, cell_centre=-0.5, packed=True),
    "levels, yolov5, best class, not finite": levels("anchors", 3, -1, not_finite, thresholds=BEST),
    "levels, yolov8": levels("distances", 80, bins=16, cell_centre=0.5, packed=True),
    "levels, yolov8 in fp32, not finite": levels("distances", 5, -4, not_finite, bins=16),
    "levels, joined, 203 classes": levels("distances", 203, -12, joined=True, bins=17, packed=True),
    "levels, one class, score 0": levels(
        "distances", 1, change=not_finite, thresholds={"score": 0}, packed=True
    ),
    "levels, yolox, not finite": levels("grid", 20, -2, not_finite, packed=True),
    "levels, yolox, display": levels("grid", 20, 0, joined=True, thresholds={"score": 0.25}),
    "levels, end to end": levels(
        "distances", 80, top=300, multi_label=True, thresholds={"iou": 1}, packed=True
    ),
    "levels, NMS of the best 1500": levels("distances", 9, -3, rounded, top=1500, thresholds={"iou": 0.01}),
    "levels, no candidates": levels("distances", 8, -40, packed=True),
    "stem, yolov5": stem((3, 70, 132), 16, 6, 2, 2, activation="swish"),
    "stem, yolov8, int8": stem((3, 64, 96), 48, 3, 2, 1, activation="swish", int8_scale=0.03),
    "stem, pooled": stem((3, 70, 38), 16, 3, 1, 1, activation="leaky", slope=0.1, pool=2),
    "stem, pooled, int8": stem((3, 32, 64), 16, 3, 1, 1, activation="relu", pool=2, int8_scale=0.05),
    "stem, grey, odd sizes": stem((1, 33, 17), 20, 3, 1, 0, activation="mish"),
    "stem, widest": stem((4, 41, 67), 64, 7, 2, 3, activation="hard_swish"),
    "stem, narrowest": stem((3, 4, 4), 3, 1, 2, 0, pool=2),
    "ssd, fast": ssd(),
    "ssd, fast, three classes, fp16": ssd(
        {"size": 6}, dtype="float16", max_classes_per_detection=3, max_detections=70
    ),
    "ssd, fast, more classes than exist": ssd(
        {"background": 0}, not_finite, num_classes=2, max_classes_per_detection=3, nms_score_threshold=-np.inf
    ),
    "ssd, fast, no candidates": ssd(nms_score_threshold=2, max_classes_per_detection=2),
    "ssd, regular": ssd(**REGULAR),
    "ssd, regular, two of a class": ssd(
        {"levels": 4}, **REGULAR, num_classes=20, detections_per_class=2, nms_score_threshold=0
    ),
    "ssd, regular, one class": ssd(
        change=not_finite, **REGULAR, num_classes=1, detections_per_class=40, max_classes_per_detection=2
    ),
    "ssd, regular, 1000 classes": ssd({"boxes": 50}, **REGULAR, num_classes=1000, nms_score_threshold=0.5),
}


def thinned(case):
    """The same with the kernels for crowded images, which so few boxes would not get."""

    def thinned_case(batch=1, seed=0):
        with mock.patch.object(kernels, "_FEW_BOXES", 0):
            made = case(batch, seed)
        assert made.plugin.program.constants["SHORTLISTED"]
        return made

    return thinned_case


CASES |= {
    f"{name}, thinned": thinned(CASES[name])
    for name in (
        "yolo, diou",
        "yolo, class-agnostic",
        "yolo, no candidates",
        "yolo, equal scores",
        "yolo, nearly all suppressed",
        "yolo, not finite",
        "yolo, one class",
        "yolo, 1000 classes",
        "yolo, 2000 detections",
        "nms, best class, not finite",
        "nms, one class, close scores",
        "levels, yolov5",
        "levels, yolov8",
        "ssd, fast",
        "ssd, regular, two of a class",
    )
}
SAMPLE = {
    name: CASES[name]
    for name in (
        "yolo",
        "yolo, new_coords, fp16",
        "yolo, diou, thinned",
        "deepstream",
        "nms",
        "table, yolox",
        "ssd, fast, three classes, fp16",
        "ssd, regular",
    )
}
"""A few that between them have every plugin, type and kind of output."""
