"""The task `keypoints`. A detail is x, y and the visibility of each point."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import PIL.Image
import PIL.ImageDraw
import polars as pl
from numpy.typing import NDArray

from harness.cuda.program import Constant, Launch, Output, Plugin
from harness.data.annotations import Annotations, ImageRecord
from harness.support.arrays import Floats, Indices, Ints
from harness.support.errors import InputError
from harness.tasks.base import Record, Task, TaskSettings, numbers
from harness.tasks.boxes.head import Details, Instances, Thresholds
from harness.tasks.boxes.matching import Matches, Reals, Rules
from harness.tasks.boxes.scores import Scores, recall_by_iou, scores_from_matches
from harness.tasks.boxes.table import TableHead
from harness.tasks.carried import CarryingHead, carried_of, plugin_behind
from harness.tasks.keypoints.points import image_points, network_points
from harness.tasks.keypoints.similarity import AREA_OF_BOX, COCO_SIGMAS, oks

_MOST = 20
"""Detections of one class in one image that count."""
_THREADS = 256
_VISIBLE = 0.5
_COCO_LIMBS = (
    (0, 1), (0, 2), (1, 3), (2, 4), (5, 6), (5, 7), (7, 9), (6, 8), (8, 10),
    (5, 11), (6, 12), (11, 12), (11, 13), (13, 15), (12, 14), (14, 16),
)  # fmt: skip


class _Object(NamedTuple):
    name: str
    points: list[list[float]]
    """The third value is 1 for a labelled point, and else 0. There are none if the object has none."""
    ignored: bool
    sigmas: object
    """What its category or data set gives."""


class Keypoints(Task):
    name, singular, key, column = "keypoints", "keypoint", "keypoints", "keypoints"
    weight, error_power = 6, 1
    figures = tuple(f"{x}{part}" for x in ("ap", "ar") for part in ("", "50", "75", "_medium", "_large"))
    raw_codings = (2.0, 0.0), (1.0, 0.5)
    """A point is (gain x value + cell + offset) x stride. The second is YOLO26's."""
    meanings = {"keypoints": "x and y in input pixels, not clipped, and the visibility from 0 to 1"}  # noqa: RUF012

    def values(self, outputs: Sequence[Floats], head: CarryingHead, rows: Indices) -> Floats:
        return network_points(outputs, head, rows)

    def reference(
        self, outputs: Sequence[Floats], head: CarryingHead, corners: Floats, rows: Indices, mapping: Floats
    ) -> Details:
        return image_points(network_points(outputs, head, rows), mapping[:, None])

    def plugin(
        self, boxes: Plugin, head: CarryingHead, thresholds: Thresholds, settings: TaskSettings
    ) -> Plugin:
        carried, most = carried_of(head), thresholds.max_detections
        unit = head.unit if isinstance(head, TableHead) else (1, 1)
        constants: dict[str, Constant] = {
            **dict(zip(("POINTS", "VALUES"), carried.shape, strict=True)),
            **dict(zip(("GAIN", "OFFSET"), map(float, carried.coding or (0, 0)), strict=True)),
            **dict(zip(("UNIT_X", "UNIT_Y"), map(float, unit), strict=True)),
            "RAW": not isinstance(head, TableHead),
            "SCORE_THRESHOLD": 0.0,
        }
        launch = Launch("keypoints", math.ceil(most * carried.shape[0] / _THREADS), _THREADS)
        output = Output("keypoints", (most, carried.shape[0], 3), "float32")
        return plugin_behind(boxes, head, "Keypoints", constants, (launch,), (output,))

    def read_plugin(self, outputs: Sequence[NDArray[Any]], counts: Ints, mappings: Floats) -> Details:
        (points,) = outputs
        return image_points(
            points[np.arange(points.shape[1]) < counts[:, None]], mappings.repeat(counts, axis=1)
        )

    def read_objects(self, annotations: Annotations, records: Sequence[Record]) -> list[Any] | str:
        objects = []
        for record in records:
            try:
                points = _triples(record.get(self.key) or [], len(record["category"].get(self.key) or ()))
            except ValueError as error:
                raise InputError(f"{annotations.path}: {record['name']}: {error}") from None
            points[:, 2] = points[:, 2] > 0
            ignored = record.get("num_keypoints") == 0 or not points[:, 2].any()
            objects.append(
                _Object(record["name"], points.tolist(), ignored, record["category"].get("sigmas"))
            )
        counts = [len(x.points) for x in objects if x.points]
        usual = max(set(counts), key=counts.count, default=0)
        for item in (x for x in objects if len(x.points) not in (0, usual)):
            raise InputError(
                f"{annotations.path}: {item.name}: it has {len(item.points)} keypoints, not {usual}"
            )
        return "the annotations have no keypoints" if all(x.ignored for x in objects) else objects

    def read_result(self, record: Record, image: ImageRecord) -> tuple[Any, list[float], float]:
        if not len(points := _triples(record.get(self.key))):
            raise ValueError("it has no keypoints")
        low, (width, height) = points[:, :2].min(axis=0), np.ptp(points[:, :2], axis=0).tolist()
        return points, [*low.tolist(), width, height], width * height

    def joined(self, items: Sequence[Any]) -> Details:
        for index in (n for n, x in enumerate(items) if len(x) != len(items[0])):
            raise InputError(f"[{index}] has {len(items[index])} keypoints, but [0] has {len(items[0])}")
        return np.array(items)

    def settled(self, given: TaskSettings, shape: tuple[int, ...], objects: Sequence[Any]) -> TaskSettings:
        first, count = next(x for x in objects if x.points), shape[0]
        if len(first.points) != count:
            raise InputError(f"it has {count} keypoints, but {first.name} has {len(first.points)}")
        sigmas = given.sigmas or first.sigmas or (COCO_SIGMAS if count == len(COCO_SIGMAS) else None)
        if sigmas is None:
            raise InputError(
                f"its {count} keypoints are not COCO's, so keypoint AP needs their `sigmas`: one for each, "
                f"or one for all. Ultralytics takes {1 / count:.4g}"
            )
        try:
            values = numbers(sigmas, "`sigmas`").tolist()
        except ValueError as error:
            raise InputError(str(error)) from None
        if len(values) not in (1, count) or min(values) <= 0:
            raise InputError(f"`sigmas` should be {count} numbers above 0, one for each point: {values}")
        return replace(given, sigmas=tuple(values * (count // len(values))))

    def remark(self, settings: TaskSettings) -> str | None:
        sigmas = ", ".join(f"{x:.4g}" for x in settings.sigmas or ())
        return None if settings.sigmas == COCO_SIGMAS else f"its keypoint AP has the sigmas {sigmas}"

    def rules(
        self, details: Details, truth: Annotations, objects: Sequence[Any], settings: TaskSettings
    ) -> Rules:
        sigmas = settings.sigmas or COCO_SIGMAS
        points = np.array([x.points or np.zeros((len(sigmas), 3)) for x in objects], np.float64)
        boxes = np.array([x["bbox"] for x in truth.boxes], np.float64)
        areas = np.array([x.get("area") for x in truth.boxes], np.float64)
        areas = np.where(np.isnan(areas), AREA_OF_BOX * boxes[:, 2] * boxes[:, 3], areas)
        ignored = np.array([x.ignored for x in objects], np.bool_)
        return Rules(
            lambda mine, theirs: oks(details[mine], points[theirs], boxes[theirs], areas[theirs], sigmas),
            _MOST,
            ignored,
        )

    def scores(self, matches: Matches) -> Scores:
        scores = scores_from_matches(matches)
        recalls = recall_by_iou(matches)[[0, 5]].tolist() if len(matches.object_label) else [None, None]
        scores.update(ar=scores["ar100"], ar50=recalls[0], ar75=recalls[1])
        return {figure: scores[figure] for figure in self.figures}

    def similarity(self, these: Instances, others: Instances, settings: TaskSettings) -> Reals:
        """A point of `these` weighs as much as it is visible."""
        count, boxes, truth = (
            these.details.shape[1],
            these.boxes.astype(np.float64),
            these.details.astype(float),
        )
        sigmas = settings.sigmas or (
            COCO_SIGMAS if count == len(COCO_SIGMAS) else [float(np.mean(COCO_SIGMAS))]
        )
        truth[..., 2] = truth[..., 2].clip(1e-3, 1)
        return oks(others.details, truth, boxes, AREA_OF_BOX * boxes[:, 2] * boxes[:, 3], sigmas).T

    def columns(self, details: Details) -> pl.DataFrame:
        return pl.Series(self.column, details.reshape(len(details), 3 * details.shape[1])).to_frame()

    def as_coco(self, detail: Any) -> Any:
        return detail.ravel().tolist()

    def draw(self, canvas: PIL.Image.Image, detail: Any, colour: str) -> None:
        pen, radius = PIL.ImageDraw.Draw(canvas), max(2, max(canvas.size) // 200)
        shown = {n: (x, y) for n, (x, y, visibility) in enumerate(detail.tolist()) if visibility >= _VISIBLE}
        for limb in _COCO_LIMBS if len(detail) == len(COCO_SIGMAS) else ():
            if shown.keys() >= set(limb):
                pen.line([shown[end] for end in limb], colour, radius)
        for x, y in shown.values():
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), "white", "black")


def _triples(values: object, expected: int = 0) -> Reals:
    """Some tools nest each point in a list of its own."""
    if isinstance(values, list) and values and all(isinstance(x, list) and len(x) == 3 for x in values):
        values = [value for point in values for value in point]
    flat = numbers(values, "its keypoints")
    if len(flat) % 3 or (expected and len(flat) not in (0, 3 * expected)):
        needed = (
            f"its category's {expected} keypoints need {3 * expected}" if expected else "each needs three"
        )
        raise ValueError(f"its keypoints are {len(flat)} numbers, but {needed}: x, y and the visibility")
    return flat.reshape(-1, 3)
