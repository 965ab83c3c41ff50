"""TFLite's DetectionPostProcess in NumPy. This defines the result of `plugins/detection_postprocess.cu`.

It follows LiteRT. Where that leaves the result open or fails, this settles it: unused rows are zero, equal
class scores go to the lower class, and boxes and scores that are not finite are dropped.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from harness.support.arrays import Floats
from harness.support.errors import InputError
from harness.tasks.boxes.head import Detections, Thresholds
from harness.tasks.boxes.nms import find_candidates, select


@dataclass(frozen=True)
class DetectionPostProcess:
    """The operator's 11 attributes, under their own names."""

    max_detections: int
    max_classes_per_detection: int
    nms_score_threshold: float
    nms_iou_threshold: float
    num_classes: int
    y_scale: float
    x_scale: float
    h_scale: float
    w_scale: float
    detections_per_class: int = 100
    use_regular_nms: bool = False

    def __post_init__(self) -> None:
        # Each kind of NMS reads one of these two, and real files hold 0 in the other.
        mode = "regular" if self.use_regular_nms else "fast"
        limit = "detections_per_class" if self.use_regular_nms else "max_classes_per_detection"
        if not getattr(self, limit) > 0:
            raise InputError(
                f"DetectionPostProcess: {limit} must be above 0 for {mode} NMS, not {getattr(self, limit)}; "
                f"set it in the model's `postprocess`"
            )
        for name in ("max_detections", "num_classes", "y_scale", "x_scale", "h_scale", "w_scale"):
            if not getattr(self, name) > 0:
                raise InputError(f"DetectionPostProcess: {name} must be above 0, not {getattr(self, name)}")
        if not 0 < self.nms_iou_threshold <= 1:
            raise InputError(
                f"DetectionPostProcess: nms_iou_threshold must be in (0, 1], not {self.nms_iou_threshold}"
            )
        if math.isnan(self.nms_score_threshold):
            raise InputError("DetectionPostProcess: nms_score_threshold is NaN")

    @property
    def thresholds(self) -> Thresholds:
        """Here a score equal to the threshold passes, which is to exceed the float32 just below it."""
        with np.errstate(over="ignore"):
            below = float(np.nextafter(np.float32(self.nms_score_threshold), np.float32(-np.inf)))
        regular = self.use_regular_nms
        return Thresholds(
            below, self.nms_iou_threshold, self.max_detections, regular, class_agnostic=not regular
        )

    @property
    def class_limit(self) -> int | None:
        return min(self.detections_per_class, 2**31 - 1) if self.use_regular_nms else None

    @property
    def rows_per_detection(self) -> int:
        """Regular NMS fills only `max_detections` rows, but LiteRT sizes its outputs by this all the same."""
        return max(self.max_classes_per_detection, 1)

    @property
    def rows(self) -> int:
        return self.max_detections * self.rows_per_detection

    def check_shapes(self, encoding_size: int, columns: int) -> None:
        if encoding_size < 4 or columns - self.num_classes not in (0, 1):
            raise InputError(
                f"DetectionPostProcess: needs at least 4 values a box and {self.num_classes} or "
                f"{self.num_classes + 1} scores, not {encoding_size} and {columns}"
            )


class SsdOutputs(NamedTuple):
    boxes: Floats
    """ymin, xmin, ymax, xmax, not clipped."""
    classes: Floats
    scores: Floats
    num_detections: Floats


@dataclass(frozen=True)
class SsdHead:
    """Two outputs, the box encodings and the scores, which go into the operator."""

    op: DetectionPostProcess
    shapes: tuple[tuple[int, int], tuple[int, int]]
    anchors: bytes
    """Float32 values, four a box."""
    size: tuple[int, int]
    """The network's width and height, of which the operator's boxes are fractions."""

    @property
    def classes(self) -> int:
        return self.op.num_classes

    def operator(self, thresholds: Thresholds) -> DetectionPostProcess:
        return replace(
            self.op,
            nms_score_threshold=thresholds.score,
            nms_iou_threshold=thresholds.iou,
            max_detections=thresholds.max_detections,
            use_regular_nms=thresholds.multi_label,
        )

    @np.errstate(over="ignore")  # The boxes are clipped to the image later.
    def detections(self, outputs: SsdOutputs, thresholds: Thresholds) -> Detections:
        """Return the rows that are written, in network pixels."""
        rows = np.arange(int(outputs.num_detections))
        if (step := self.op.max_classes_per_detection) > 1 and not thresholds.multi_label:
            rows = (rows[:, None] * step + np.arange(min(step, self.classes))).ravel()
            rows = rows[np.argsort(-outputs.scores[rows], kind="stable")]
        corners = outputs.boxes[rows][:, [1, 0, 3, 2]] * np.array(self.size * 2, np.float32)
        return Detections(corners, outputs.scores[rows], outputs.classes[rows].astype(np.int32))


def ssd_detections(outputs: Sequence[Floats], head: SsdHead, thresholds: Thresholds) -> Detections:
    anchors = np.frombuffer(head.anchors, np.float32).reshape(-1, 4)
    found = detection_postprocess(outputs[0], outputs[1], anchors, head.operator(thresholds))
    return head.detections(found, thresholds)


def detection_postprocess(
    encodings: Floats, scores: Floats, anchors: Floats, op: DetectionPostProcess
) -> SsdOutputs:
    """Run the operator on one image."""
    op.check_shapes(encodings.shape[1], scores.shape[1])
    boxes, scores = _decode(encodings, anchors, op), scores[:, -op.num_classes :]
    anchor, label = find_candidates(boxes, scores, op.thresholds)
    if op.use_regular_nms:  # Ties go to the lower class first.
        by_class = np.argsort(label, kind="stable")
        anchor, label = anchor[by_class], label[by_class]
    kept = select(
        Detections(boxes[anchor], scores[anchor, label], label), op.thresholds, class_limit=op.class_limit
    )

    out = SsdOutputs(*(np.zeros(shape, np.float32) for shape in ((op.rows, 4), op.rows, op.rows, ())))
    out.num_detections[...] = len(kept)
    for index, (box, best) in enumerate(zip(anchor[kept], label[kept], strict=True)):
        first, ranked = index, np.array([best])
        if not op.use_regular_nms:
            first, ranked = index * op.max_classes_per_detection, np.argsort(-scores[box], kind="stable")
            ranked = ranked[np.isfinite(scores[box, ranked])][: op.max_classes_per_detection]
        rows = slice(first, first + len(ranked))
        out.boxes[rows], out.classes[rows], out.scores[rows] = boxes[box], ranked, scores[box, ranked]
    return out


@np.errstate(all="ignore")
def _decode(encodings: Floats, anchors: Floats, op: DetectionPostProcess) -> Floats:
    scales = np.array([op.y_scale, op.x_scale, op.h_scale, op.w_scale], np.float32)
    scaled = encodings[:, :4].astype(np.float64) / scales
    centre = (scaled[:, :2] * anchors[:, 2:] + anchors[:, :2]).astype(np.float32)
    half = (0.5 * np.exp(scaled[:, 2:]) * anchors[:, 2:]).astype(np.float32)
    return np.concatenate([centre - half, centre + half], axis=1)
