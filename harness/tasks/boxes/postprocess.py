"""The one way from any head to detections: its settings, its reference and its plugin."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from harness.cuda.program import Plugin
from harness.support.arrays import Floats, Indices
from harness.support.errors import InputError
from harness.tasks.boxes import kernels
from harness.tasks.boxes.head import BatchDetections, Detections, Head, Thresholds, batch_from_detections
from harness.tasks.boxes.levels import LevelHead, level_candidates, level_detections
from harness.tasks.boxes.nms import select
from harness.tasks.boxes.ssd import SsdHead, SsdOutputs, ssd_detections
from harness.tasks.boxes.table import Carried, TableHead, table_candidates, table_detections
from harness.tasks.boxes.yolo import yolo_detections

AnyHead = Head | TableHead | LevelHead | SsdHead


@dataclass(frozen=True)
class Choices:
    """Post-processing settings from one source. None leaves a setting to another source."""

    score: float | None = None
    iou: float | None = None
    max_detections: int | None = None
    multi_label: bool | None = None
    class_agnostic: bool | None = None
    use_regular_nms: bool | None = None
    detections_per_class: int | None = None
    max_classes_per_detection: int | None = None
    """The last three are for DetectionPostProcess only."""

    def over(self, other: "Choices") -> "Choices":
        return replace(other, **self.among(Choices))

    def among(self, kind: Any) -> dict[str, Any]:
        """Return the settings that are made, and that are fields of this dataclass."""
        values = {item.name: getattr(self, item.name, None) for item in fields(kind)}
        return {name: value for name, value in values.items() if value is not None}


DISPLAY = Choices(score=0.25, iou=0.45)
"""For boxes that are looked at or deployed, rather than scored."""


def settle(head: AnyHead, stored: Choices, general: Choices, own: Choices) -> tuple[AnyHead, Thresholds]:
    """Combine a model's stored settings with an experiment's, and with those given for this model alone."""
    if isinstance(head, TableHead) and not head.nms:
        general = replace(general, iou=1.0)  # No overlap exceeds that.
    thresholds = Thresholds(**own.over(general).over(stored).among(Thresholds))
    if not isinstance(head, SsdHead):
        if others := set(own.among(Choices)) - set(own.among(Thresholds)):
            raise InputError(f"`{min(others)}` is only for models that end in DetectionPostProcess")
        return head, thresholds

    regular = head.op.use_regular_nms
    for choices in (general, own):
        per_class = None if choices.class_agnostic is None else not choices.class_agnostic
        wishes = (
            {choices.multi_label, per_class} if choices.use_regular_nms is None else {choices.use_regular_nms}
        )
        if wishes >= {True, False}:
            raise InputError(
                "DetectionPostProcess is either multi-label and per class, or single-label and "
                "class-agnostic; choose with `use_regular_nms`"
            )
        regular = next(iter(wishes - {None}), regular) is True
    thresholds = replace(thresholds, multi_label=regular, class_agnostic=not regular)
    chosen = replace(own.over(general), use_regular_nms=regular)
    head = replace(head, op=replace(head.op, **chosen.among(head.op)))
    return replace(head, op=head.operator(thresholds)), thresholds


def detections_from_outputs(outputs: Sequence[Floats], head: AnyHead, thresholds: Thresholds) -> Detections:
    """Return one image's boxes in network pixels, as the plugin would."""
    if isinstance(head, SsdHead):
        return ssd_detections(outputs, head, thresholds)
    if isinstance(head, TableHead):
        return table_detections(outputs, head, thresholds)
    if isinstance(head, LevelHead):
        return level_detections(outputs, head, thresholds)
    return yolo_detections(outputs, head, thresholds)


def carried_by(head: AnyHead) -> Carried | None:
    return head.carried if isinstance(head, TableHead | LevelHead) else None


def detections_with_rows(
    outputs: Sequence[Floats], head: TableHead | LevelHead, thresholds: Thresholds
) -> tuple[Detections, Indices]:
    """Do as `detections_from_outputs`, and also return which of the head's boxes they are."""
    if isinstance(head, TableHead):
        candidates, rows = table_candidates(outputs, head, thresholds)
    else:
        candidates, rows = level_candidates(outputs, head, thresholds)
    kept = select(candidates, thresholds)
    return candidates.taken(kept), rows[kept]


def plugin_from_head(head: AnyHead, thresholds: Thresholds) -> Plugin:
    if isinstance(head, SsdHead):
        (boxes, size), (_, columns) = head.shapes
        plugin = kernels.detection_postprocess_plugin(head.operator(thresholds), boxes, columns, size)
        return replace(plugin, constants=(head.anchors,))
    if isinstance(head, TableHead):
        return kernels.table_plugin(head, thresholds)
    if isinstance(head, LevelHead):
        return kernels.level_plugin(head, thresholds)
    return kernels.yolo_plugin(head, thresholds)


def detections_from_plugin(
    outputs: Sequence[NDArray[Any]], head: AnyHead, thresholds: Thresholds
) -> Detections:
    """Read one image's part of the plugin's outputs."""
    if isinstance(head, SsdHead):
        return head.detections(SsdOutputs(*outputs), thresholds)
    counts, *columns = outputs[:4]
    return Detections(*(column[: counts[0]] for column in columns))


def batch_from_plugin(
    outputs: Sequence[NDArray[Any]], head: AnyHead, thresholds: Thresholds
) -> BatchDetections:
    """Read the plugin's outputs for several images. The result shares no memory with them."""
    if isinstance(head, SsdHead):
        by_image = zip(*outputs, strict=True)
        return batch_from_detections([detections_from_plugin(x, head, thresholds) for x in by_image])
    counts, boxes, scores, classes = outputs[:4]
    rows = np.flatnonzero(np.arange(thresholds.max_detections, dtype=np.int32) < counts)
    return BatchDetections(
        counts.flatten(), boxes.reshape(-1, 4).take(rows, axis=0), scores.take(rows), classes.take(rows)
    )
