"""Adapting what a layout says to one file, be it an export or a ready-made engine."""

from dataclasses import replace

from harness.models.model import ModelFiles
from harness.models.onnx.evidence import Evidence
from harness.tasks.boxes.table import TableHead
from harness.tasks.preprocess import Preprocess, Size


def fed_with(usual: Preprocess, size: Size, channels: int, raw_pixels: bool) -> Preprocess:
    preprocess = replace(usual, **size._asdict(), channels=channels)
    return (
        replace(preprocess, offsets=(0.0, 0.0, 0.0), divisors=(1.0, 1.0, 1.0)) if raw_pixels else preprocess
    )


def exactly_resized(preprocess: Preprocess) -> Preprocess:
    """For masks, keypoints and a file's own INT8, whose AP shows a pixel that is off by one."""
    return (
        replace(preprocess, interpolation="opencv-exact")
        if preprocess.interpolation == "opencv"
        else preprocess
    )


def as_deployed(head: TableHead, files: ModelFiles, evidence: Evidence) -> TableHead:
    """Its config may say whether the rows get NMS. Those of every cell get it anyway."""
    if files.nms is None or evidence.is_dense(head.boxes):
        return head
    return replace(head, nms=files.nms and (head.nms or (bool(head.label) and files.layout is None)))
