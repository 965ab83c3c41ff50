"""From a network that ends in TFLite_Detection_PostProcess to a `Model`."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import MISSING, dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np

from harness.graph.batching import batched_model
from harness.graph.parameters import learned_parameters
from harness.models.model import Model, ModelFiles, Outline
from harness.models.outline import flops_in_graph, layers_from_graph
from harness.models.reading import naming_file
from harness.models.tensorflow.network import Network, Tensor
from harness.support.errors import InputError
from harness.support.limits import MAX_CLASSES, MAX_DETECTIONS, require_within
from harness.tasks.boxes.postprocess import Choices
from harness.tasks.boxes.ssd import DetectionPostProcess, SsdHead
from harness.tasks.preprocess import Preprocess, Size, Triple

OPERATOR = "TFLite_Detection_PostProcess"


@dataclass(frozen=True)
class Ssd:
    """What a reader finds in a file."""

    format: str
    network: Network
    inputs: Sequence[Tensor]
    """The operator's: box encodings, scores and anchors."""
    attributes: Mapping[str, Any]
    offsets: Triple = (127.5, 127.5, 127.5)
    divisors: Triple = (127.5, 127.5, 127.5)
    names: tuple[str, ...] | None = None


Reader = Callable[[Path], Ssd]


def model_from_ssd(read: Reader, files: ModelFiles) -> Model:
    ssd = read(files.path)
    with naming_file(files.path):
        head, outputs = _head(ssd, files)
        graph = batched_model(ssd.network.graph, outputs)
    channels = ssd.network.shape(ssd.network.input)[3]
    preprocess = Preprocess(
        *head.size, channels, interpolation="opencv", offsets=ssd.offsets, divisors=ssd.divisors
    )
    op = head.op
    stored = Choices(op.nms_score_threshold, op.nms_iou_threshold, op.max_detections)
    names = ssd.names[-op.num_classes :] if ssd.names and len(ssd.names) - op.num_classes in (0, 1) else None
    params, flops = learned_parameters(graph.graph), flops_in_graph(ssd.network.graph, outputs)
    return Model(graph, preprocess, head, stored, names, params=params, flops=flops)


def outline_from_ssd(read: Reader, files: ModelFiles) -> Outline:
    ssd = read(files.path)
    with naming_file(files.path):
        head, outputs = _head(ssd, files)
        layers = layers_from_graph(ssd.network.graph, outputs)
    _, height, width, channels = ssd.network.shape(ssd.network.input)
    facts = {"format": ssd.format, "classes": head.classes, **vars(head.op)}
    return Outline((channels, height, width), layers, facts)


def _head(ssd: Ssd, files: ModelFiles) -> tuple[SsdHead, list[str]]:
    net, op = ssd.network, _operator(ssd.attributes)
    _, height, width, _ = net.shape(net.input)
    if files.size not in (None, (width, height)):
        raise InputError(f"its anchors are for {Size(width, height)}, so it cannot run at {files.size}")
    shapes = list(map(net.shape, ssd.inputs))
    match shapes:
        case [(1, boxes, size), (1, rows, columns), (anchors, 4)] if boxes == rows == anchors:
            op.check_shapes(size, columns)
        case _:
            raise InputError(
                f"{OPERATOR} needs inputs of [1, N, 4], [1, N, classes] and [N, 4], not {shapes}"
            )
    if any(map(net.is_constant, ssd.inputs[:2])) or not net.is_constant(ssd.inputs[2]):
        raise InputError(f"{OPERATOR} needs boxes and scores from the image, and constant anchors")
    table = net.value(ssd.inputs[2]).astype(np.float32)
    if not (table.size and np.isfinite(table).all()):
        raise InputError(f"the anchors of {OPERATOR} are empty, or hold NaN or infinity")
    head = SsdHead(op, ((boxes, size), (boxes, columns)), table.tobytes(), (width, height))
    return head, [x.name for x in ssd.inputs[:2]]


def _operator(attributes: Mapping[str, Any]) -> DetectionPostProcess:
    values: dict[str, Any] = {}
    for item in fields(DetectionPostProcess):
        value = attributes.get(item.name, item.default)
        if not isinstance(value, int | float) or (item.type is int and not math.isfinite(value)):
            raise InputError(f"{OPERATOR} {'lacks' if value is MISSING else 'has no number for'} {item.name}")
        # The shortest decimal of the same float32, and a finite one, so that results can be written as JSON.
        limit = float(np.finfo(np.float32).max)
        values[item.name] = (
            float(str(np.float32(np.clip(value, -limit, limit)))) if item.type is float else value
        )
        if item.type in (int, bool):
            values[item.name] = int(value) if item.type is int else bool(value)
    op = DetectionPostProcess(**values)
    require_within(f"{OPERATOR} has", op.num_classes, MAX_CLASSES, "classes")
    for subject, value in (
        ("max_detections", op.max_detections),
        ("max_detections times max_classes_per_detection", op.rows),
        ("detections_per_class", op.class_limit or 0),
    ):
        require_within(f"{OPERATOR}: {subject} is", value, MAX_DETECTIONS, "detections")
    return op
