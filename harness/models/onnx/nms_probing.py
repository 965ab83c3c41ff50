"""Finding where an export's NonMaxSuppression starts, and what it does, so that ours can take its place.

Exporters wrap the operator in masks, class offsets and gathers, each in its own way, so none are matched.
Made-up boxes go in at a cut, and the cut is accepted if what comes out is what our NMS gives.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper

from harness.graph.folding import Dims, Node, StaticGraph
from harness.graph.initializers import add_initializer
from harness.graph.names import INPUT
from harness.graph.opset import lowered
from harness.graph.sessions import Session
from harness.models.layout import Layout
from harness.models.onnx.arrangements import varied
from harness.models.onnx.evidence import Evidence, ending_of
from harness.models.onnx.fitting import fit
from harness.models.onnx.nms_outputs import behind_nms
from harness.models.own_nms import OPERATOR, NmsCut, OwnNms
from harness.support.arrays import Floats
from harness.support.errors import HarnessError
from harness.tasks.boxes.head import Detections, Thresholds
from harness.tasks.boxes.postprocess import Choices
from harness.tasks.boxes.table import BoxFormat, Carried, Column, TableHead, table_detections
from harness.tasks.preprocess import Size

_MOST_TENSORS, _MOST_VALUES = 32, 25_000_000
_SIDE = 45
"""Of a grid of boxes that do not touch, which shows how many are kept."""
_CROWD = 90
_SCORED_BY_COCO = 100
"""In each class and image. A lower limit for each class changes AP, and ours has none."""
_MODES = (True, False), (False, False), (False, True)
"""Multi-label and class-agnostic. Both at once is the last, since a box suppresses its own other classes."""
_FORMATS: tuple[BoxFormat, ...] = ("corners", "centre")


class _Settings(NamedTuple):
    score: float
    iou: float
    per_class: float


def built_in_score(graph: StaticGraph, outputs: Sequence[str]) -> float:
    """Return the highest threshold that the NMS, or a comparison after the last weights, may apply."""
    places = {OPERATOR: slice(4, 5), **dict.fromkeys(("Greater", "GreaterOrEqual"), slice(1, 2))}
    names = (
        x
        for node in ending_of(graph.live_nodes(outputs))
        for x in node.inputs[places.get(node.operator, slice(0))]
    )
    return max((x for name in names if 0 < (x := _scalar(graph, name) or 0) < 1), default=0.0)


def find_cut(source: StaticGraph, outputs: Mapping[str, str], evidence: Evidence) -> NmsCut | None:
    graph, tensors = lowered(source, [outputs[name] for name in evidence.outputs])
    ending = ending_of(graph.live_nodes(tensors))
    limits = {
        (_scalar(graph, node.inputs[3]), _scalar(graph, node.inputs[2]))
        for node in ending
        if node.operator == OPERATOR and len(node.inputs) > 3
    }
    (iou, per_class), *others = limits or [(None, None)]
    if others or iou is None or not per_class or not 0 <= iou <= 1:
        return None
    settings = _Settings(built_in_score(graph, tensors), iou, per_class)
    behind = behind_nms(ending)
    rows = [tensor for tensor in dict.fromkeys(tensors) if tensor in behind]
    maps = {
        x: tensor for x, tensor in zip(evidence.outputs, tensors, strict=True) if x == evidence.prototypes
    }
    for cut, layouts in _cuts(graph, ending, behind):
        tables = cut | maps
        shapes = {name: graph.shape(tensor)[1:] for name, tensor in tables.items()}
        # Lowering keeps the names of the file's own tensors, but not of those that it adds.
        if not all(source.has(x) and source.known_shape(x) == graph.shape(x) for x in tables.values()):
            continue
        if (end := _End.between(graph, list(tables.values()), [*rows, *maps.values()])) is None:
            continue
        for layout in layouts:
            with suppress(HarnessError):
                head = fit(None, layout, replace(evidence, outputs=shapes)).head
                if len(head.shapes) == len(tables) and (
                    found := _behaviour(end, head, settings, evidence.size)
                ):
                    own = OwnNms(OPERATOR, end.serialised, found[0], end.batch)
                    return NmsCut(tables, layout, found[1], own)
    return None


def _scalar(graph: StaticGraph, name: str) -> float | None:
    value = graph.values.get(name)
    if value is None or value.size != 1 or value.dtype.kind not in "fi":
        return None
    return float(str(value.flat[0]))


def _cuts(
    graph: StaticGraph, ending: Sequence[Node], behind: set[str]
) -> Iterator[tuple[dict[str, str], list[Layout]]]:
    """Yield one table or two, the latest first, with the ways in which they could hold boxes and scores."""
    batch, shapes = graph.shape(INPUT)[0], dict[str, Dims]()
    for name in (name for node in reversed(ending) for name in (*node.outputs, *node.inputs)):
        if name and name not in graph.values and name not in behind:
            shape = graph.known_shape(name) or ()
            is_table = len(shape) == 3 and shape[0] == batch and 0 < math.prod(shape) <= _MOST_VALUES
            if is_table and graph.element_type(name) == TensorProto.FLOAT and len(shapes) < _MOST_TENSORS:
                shapes[name] = shape[1:]
    for (boxes, scores), transposed in product(product(shapes, repeat=2), (False, True)):
        (rows, four), (same, _) = (shapes[x][:: -1 if transposed else 1] for x in (boxes, scores))
        if boxes != scores and (rows, four) == (same, 4):
            pair = Layout(("boxes", 0), ("scores", 0), transposed=transposed)
            yield {"boxes": boxes, "scores": scores}, varied([pair], box_format=_FORMATS)
    whole = [Layout(("table", 0), ("table", 4)), Layout(("table", 0), ("table", 5), ("table", 4))]
    for name, (first, second) in shapes.items():
        yield {"table": name}, varied(whole, box_format=_FORMATS, transposed=[first < second])


class _End:
    """The part of a graph between a cut and the outputs."""

    def __init__(self, model: onnx.ModelProto, batch: int) -> None:
        self.serialised: bytes = model.SerializeToString(deterministic=True)
        self.batch, self._inputs = batch, [item.name for item in model.graph.input]

    @classmethod
    def between(cls, graph: StaticGraph, cut: Sequence[str], outputs: Sequence[str]) -> "_End | None":
        """Return None if the outputs need more than the cut, or not all of it."""
        nodes, batch = graph.live_nodes(set(outputs) - set(cut), cut), graph.shape(INPUT)[0]
        read = {*outputs, *(name for node in nodes for name in node.inputs)}
        if INPUT in read or not read.issuperset(cut):
            return None
        body = helper.make_graph([node.proto() for node in nodes], "nms", [], [])
        body.input.extend(helper.make_tensor_value_info(x, TensorProto.FLOAT, graph.shape(x)) for x in cut)
        for tensor in outputs:
            name = f"{tensor}/float"
            body.node.append(helper.make_node("Cast", [tensor], [name], name, to=TensorProto.FLOAT))
            body.output.append(helper.make_tensor_value_info(name, TensorProto.FLOAT, None))
        for name in graph.weights(nodes):
            add_initializer(body, name, graph.values[name])
        opsets = [helper.make_opsetid("", graph.opset)]
        version = helper.find_min_ir_version_for(opsets)
        return cls(helper.make_model(body, opset_imports=opsets, ir_version=version), batch)

    def __call__(self, tables: Sequence[Floats]) -> list[Floats]:
        feeds = {name: np.stack([x] * self.batch) for name, x in zip(self._inputs, tables, strict=True)}
        return [x[-1] for x in Session(self.serialised, threads=1, optimise=False).run(feeds)]


def _behaviour(
    end: _End, head: TableHead, settings: _Settings, size: Size
) -> tuple[TableHead, Choices] | None:
    """Return how to read the end's outputs, and the thresholds with which ours gives the same."""
    lowest = max(settings.score, Thresholds.score)
    apart = _apart(head, lowest, size)
    found = _find_rows(outputs := end(_tables(head, apart.boxes, _one_hot(apart, head))), apart, lowest)
    if not found or settings.per_class < min(found[1], _SCORED_BY_COCO):
        return None
    rows, kept = found
    if head.carried:
        if not (carried := _find_carried(outputs, rows, head.carried)):
            return None
        rows = replace(rows, carried=carried)
    crowd = _tables(head, *_crowd(head, lowest, size))
    theirs = table_detections(end(crowd), rows, Thresholds(lowest, 1, rows.boxes))
    for multi_label, agnostic in _MODES:
        ours = table_detections(crowd, head, Thresholds(lowest, settings.iou, kept, multi_label, agnostic))
        if all(map(_close, ours, theirs)):
            most = kept if kept < len(apart.scores) else None
            return rows, Choices(settings.score or None, settings.iou, most, multi_label, agnostic)
    return None


def _marks(boxes: int, carried: Carried) -> Floats:
    """Return values for the boxes to carry, each unlike any other and any class, score or corner."""
    return -np.random.default_rng(0).uniform(1, 100, (boxes, math.prod(carried.shape))).astype(np.float32)


def _find_carried(outputs: Sequence[Floats], rows: TableHead, carried: Carried) -> Carried | None:
    """Find the columns in which the best box's own values come out, unchanged."""
    own = _marks(1, carried)[0]
    best = outputs[rows.scores.output].reshape(rows.boxes, -1)[:, rows.scores.first].argmax()
    for index, table in enumerate(outputs):
        for start in range(table.shape[1] if table.ndim == 2 and len(table) == rows.boxes else 0):
            if _close(table[best, start : start + len(own)], own):
                maps = None if carried.maps is None else len(outputs) - 1
                return replace(carried, columns=(Column(index, start),), maps=maps)
    return None


def _close(ours: NDArray[Any], theirs: NDArray[Any]) -> bool:
    return ours.shape == theirs.shape and np.allclose(ours, theirs, rtol=1e-4, atol=1e-5)


def _apart(head: TableHead, lowest: float, size: Size) -> Detections:
    """Return boxes that do not touch, best first, with the classes in turn."""
    places = np.arange(min(head.boxes, _SIDE**2), dtype=np.int32)
    corners = np.stack([places % _SIDE + 0.25, places // _SIDE + 0.25], axis=1)
    boxes = np.hstack([corners, corners + np.array([0.5, 0.4])]) * np.tile(size, 2) / _SIDE
    scores = lowest + (1 - lowest) * np.linspace(0.95, 0.05, len(places))
    return Detections(boxes.astype(np.float32), scores.astype(np.float32), places % head.label_limit)


def _one_hot(found: Detections, head: TableHead) -> Floats:
    scores = np.zeros((len(found.scores), head.label_limit), np.float32)
    scores[np.arange(len(scores)), found.classes] = found.scores
    return scores


def _crowd(head: TableHead, lowest: float, size: Size) -> tuple[Floats, Floats]:
    """Return boxes that overlap by all amounts, with two classes each and scores around the threshold."""
    rng, count = np.random.default_rng(0), min(head.boxes, _CROWD)
    centres = rng.uniform(0.3, 0.7, (6, 2))[np.arange(count) % 6]
    halves = 0.1 * np.exp(rng.uniform(-1, 1, (count, 4)) * np.linspace(0.02, 1, count)[:, None])
    boxes = np.hstack([centres - halves[:, :2], centres + halves[:, 2:]]) * np.tile(size, 2)
    scores = np.zeros((count, head.label_limit), np.float32)
    values = rng.permutation(np.geomspace(lowest * 0.7, 0.99, 2 * count)).reshape(2, count)
    for part in values:
        scores[np.arange(count), rng.integers(-2, 1, count) % head.label_limit] = part
    # The best three tell the modes apart, however few are kept.
    boxes[1:2], scores[:2] = boxes[0] + 0.1, 0
    scores[0, 0], scores[0, -1], scores[1:2, -1] = 0.997, 0.995, 0.993
    return boxes.astype(np.float32), scores


def _in_format(corners: Floats, box_format: BoxFormat) -> Floats:
    low, high = corners[:, :2], corners[:, 2:]
    return corners if box_format == "corners" else np.hstack([(low + high) / 2, high - low])


def _tables(head: TableHead, corners: Floats, scores: Floats) -> list[Floats]:
    """Lay out the first rows as the head has them. The others repeat the boxes, with scores of 0."""
    tables = [np.zeros((head.boxes, head.width(output)), np.float32) for output in range(len(head.shapes))]
    parts = [(head.geometry, np.resize(_in_format(corners, head.box_format), (head.boxes, 4)))]
    if head.objectness:
        factor = np.sqrt(scores.max(axis=1, keepdims=True))
        parts, scores = [*parts, (head.objectness, factor)], scores / factor
    if carried := head.carried:
        parts.append((carried.columns[0], _marks(head.boxes, carried)))
    for (output, first), values in (*parts, (head.scores, scores)):
        tables[output][: len(values), first : first + values.shape[1]] = values
    return [
        np.zeros(shape, np.float32)
        if len(shape) == 3
        else np.ascontiguousarray(x.T if head.transposed else x)
        for x, shape in zip(tables, head.shapes, strict=True)
    ]


def _find_rows(outputs: Sequence[Floats], fed: Detections, lowest: float) -> tuple[TableHead, int] | None:
    """Find the columns that hold the best of what was fed. Return them, and how many were kept."""
    tables = {index: x.reshape(len(x), -1) for index, x in enumerate(outputs) if 0 < x.ndim < 3 and x.size}
    columns = [Column(index, first) for index, table in tables.items() for first in range(table.shape[1])]
    for score in columns:
        values = tables[score.output][:, score.first]
        order = np.argsort(-values)[: np.count_nonzero(values > np.float32(lowest))]
        if not (len(order) and _close(values[order], fed.scores[: len(order)])):
            continue
        beside = {
            x: tables[x.output][order, x.first :] for x in columns if len(tables[x.output]) == len(values)
        }
        labels = [x for x, rows in beside.items() if _close(rows[:, 0], fed.classes[: len(order)])]
        for (boxes, rows), box_format, label in product(beside.items(), _FORMATS, labels[-1:]):
            if _close(rows[:, :4], _in_format(fed.boxes[: len(order)], box_format)):
                shapes = tuple(x.shape for x in outputs)
                head = TableHead(len(values), shapes, None, boxes, score, label=label, nms=False)
                return replace(head, box_format=box_format), len(order)
    return None
