"""Finding an export's decoding, so that the graph can end at its raw heads and a plugin do the rest.

Exporters spell the same arithmetic in many ways, so no operators are matched. The shapes of the last
convolutions allow a few heads. One is accepted if it gives what the graph's own end gives, on random logits.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import permutations, product

import numpy as np
from onnx import NodeProto, TensorProto, helper

from harness.graph.index import WEIGHTED, GraphIndex, attribute
from harness.graph.names import INPUT
from harness.graph.operators import RESHAPES
from harness.graph.sessions import Session
from harness.support.arrays import Floats
from harness.support.errors import HarnessError
from harness.tasks.boxes.head import Thresholds
from harness.tasks.boxes.levels import Coding, LevelHead, Plane, level_candidates
from harness.tasks.boxes.table import Carried, Column, TableHead, table_candidates
from harness.tasks.table import TASKS

_MOST_BINS = 64
_MOST_SCORES = 25_000_000
"""In one image. The check holds them all in memory, each with its box."""
_EVERYTHING = Thresholds(score=-1)
_Shapes = tuple[tuple[int, int, int], ...]


@dataclass(frozen=True)
class Lifted:
    head: LevelHead
    tensors: tuple[str, ...]
    """The graph's tensor for each of the head's outputs."""


def find_decoding(indexed: GraphIndex, table: TableHead) -> Lifted | None:
    """Return None unless a `LevelHead` is shown to give what the graph and its `table` give."""
    nodes = after_weights(indexed, table)
    made = {name for node in nodes for name in node.output}
    read = {name for node in nodes for name in indexed.computed(node)} - made
    tensors = tuple(name for name in indexed.producer if name in read)
    full = [indexed.shape(name) or () for name in tensors]
    if not tensors or any(len(x) != 4 for x in full) or not indexed.floats.issuperset(tensors):
        return None
    maps = _maps(indexed, table)
    tensors = (*(name for name in tensors if name not in maps), *maps)
    shapes = tuple((x[1], x[2], x[3]) for x in (indexed.shape(name) or () for name in tensors))
    if sum(map(math.prod, shapes)) > _MOST_SCORES:
        return None
    if any(node.output[0] not in made for name in tensors for node in indexed.readers[name]):
        return None
    try:
        end = _GraphEnd(indexed, nodes, tensors, table)
        bins = _bins(indexed, nodes)
        levels = _heads(shapes[: len(shapes) - len(maps)], table, bins, end)
        values = _bin_values(indexed, nodes, bins)
        heads = (head for bare in levels for head in _completed(replace(bare, bin_values=values), shapes))
        return next((Lifted(head, tensors) for head in heads if _agrees(head, end)), None)
    except HarnessError:  # ONNX Runtime lacks an operator, so nothing can be shown.
        return None


def _maps(indexed: GraphIndex, table: TableHead) -> list[str]:
    """Return the tensor that all boxes share, if there is one. It stays as it is, and comes last."""
    if not table.carried or table.carried.maps is None:
        return []
    node = indexed.producer[indexed.model.graph.output[table.carried.maps].name]
    while node.op_type in ("Cast", "Identity") and node.input[0] in indexed.producer:
        node = indexed.producer[node.input[0]]
    return [node.output[0]]


def _completed(head: LevelHead, shapes: _Shapes) -> Iterator[LevelHead]:
    if not (carried := head.carried):
        yield head
        return
    maps = None if carried.maps is None else len(shapes) - 1
    for coding in TASKS[carried.task].raw_codings:
        yield replace(head, shapes=shapes, carried=replace(carried, maps=maps, coding=coding))


def after_weights(indexed: GraphIndex, table: TableHead) -> list[NodeProto]:
    """Return the nodes that lead to no learned weights."""
    learned = (x.output[0] for x in indexed.nodes if x.op_type in WEIGHTED and not _is_fixed(indexed, x))
    body = {node.output[0] for node in indexed.leading_to([*learned, *_maps(indexed, table)])}
    return [node for node in indexed.nodes if node.output[0] not in body]


def _is_fixed(indexed: GraphIndex, node: NodeProto) -> bool:
    """Whether it only takes the mean of a softmax, or turns centres into corners."""
    weights = [math.prod(indexed.constants[x].dims) for x in node.input[:2] if x in indexed.constants]
    if not weights or weights[0] > _MOST_BINS:
        return False
    source = indexed.producer.get(next(iter(indexed.computed(node)), ""))
    while source is not None and source.op_type in (*RESHAPES, "Transpose"):
        source = indexed.producer.get(source.input[0])
    return node.op_type == "MatMul" or (source is not None and source.op_type == "Softmax")


def _bins(indexed: GraphIndex, nodes: Sequence[NodeProto]) -> int:
    softmax = next((node for node in nodes if node.op_type == "Softmax"), None)
    shape = softmax and indexed.shape(softmax.input[0])
    return min(int(shape[attribute(softmax, "axis", -1)]), _MOST_BINS) if softmax and shape else 1


def _bin_values(indexed: GraphIndex, nodes: Sequence[NodeProto], bins: int) -> tuple[float, ...]:
    """Return the weights of the convolution that averages the bins, if those are not exact."""
    weights = (x.input[1] for x in nodes if x.op_type == "Conv" and x.input[1] in indexed.constants)
    values: list[float] = next((indexed.array(name).ravel().tolist() for name in weights), [])
    return tuple(values) if len(values) == bins and values != [*range(bins)] else ()


class _GraphEnd:
    """The graph from the raw heads on, with the reading of its outputs."""

    def __init__(
        self, indexed: GraphIndex, nodes: Sequence[NodeProto], tensors: Sequence[str], table: TableHead
    ) -> None:
        model, self.table = indexed.rebuilt(nodes, {}), table
        self._shapes = {name: indexed.shape(name) or () for name in tensors}
        model.graph.input.extend(
            helper.make_tensor_value_info(name, TensorProto.FLOAT, indexed.shape(name)) for name in tensors
        )
        self._session = Session(model.SerializeToString(), optimise=False)
        self.input_shape = indexed.shape(INPUT) or ()

    def tables(self, outputs: Sequence[Floats]) -> list[Floats]:
        """Those that are not given are zeros."""
        batch = self.input_shape[0]
        feeds = {name: np.zeros(shape, np.float32) for name, shape in self._shapes.items()}
        feeds |= {name: np.stack([x] * batch) for name, x in zip(self._shapes, outputs, strict=False)}
        image = np.random.default_rng(0).random(self.input_shape, np.float32)
        return [x[0] for x in self._session.run({INPUT: image, **feeds})]


def _heads(shapes: _Shapes, table: TableHead, bins: int, end: _GraphEnd) -> Iterator[LevelHead]:
    """Yield each head that has these shapes, and as many boxes and classes as the table."""
    by_grid = defaultdict[tuple[int, ...], list[int]](list)
    for output, shape in enumerate(shapes):
        by_grid[shape[1:]].append(output)
    fine_first = sorted(by_grid.values(), key=lambda outputs: -shapes[outputs[0]][2])
    if len({tuple(sorted(shapes[x][0] for x in level)) for level in fine_first}) > 1 or len(
        fine_first[0]
    ) > 3 + bool(table.carried):
        return
    for levels in [fine_first, fine_first[::-1]][: len(fine_first)]:
        strides = [2.0 ** round(math.log2(end.input_shape[3] / shapes[x[0]][2])) for x in levels]
        for head in (
            *_with_anchors(shapes, levels, strides, table, end),
            *_without_anchors(shapes, levels, strides, bins, table.carried),
        ):
            if table.label:
                if head.boxes == table.boxes:
                    yield replace(head, multi_label=False)
                yield from (replace(head, multi_label=every, top=table.boxes) for every in (True, False))
            elif (head.boxes, head.classes) == (table.boxes, table.label_limit):
                yield head


def _with_anchors(
    shapes: _Shapes,
    levels: Sequence[Sequence[int]],
    strides: Sequence[float],
    table: TableHead,
    end: _GraphEnd,
) -> Iterator[LevelHead]:
    """Logits of zero give each box its anchor's size."""
    count, rest = divmod(table.boxes, sum(math.prod(shape[1:]) for shape in shapes))
    if rest or len(shapes) > len(levels) or shapes[0][0] % count:
        return
    width = shapes[0][0] // count
    if (classes := width - 5 - _count(table.carried)) < 1:
        return
    boxes = table_candidates(end.tables([]), table, _EVERYTHING)[0].boxes
    if not len(boxes) or len(boxes) % table.boxes:
        return
    sizes, planes = (boxes[:, 2:] - boxes[:, :2])[:: len(boxes) // table.boxes], []
    for ((output,), stride), anchor in product(zip(levels, strides, strict=True), range(count)):
        geometry, scores, objectness = (Column(output, anchor * width + first) for first in (0, 5, 4))
        planes.append(Plane(stride, geometry, scores, objectness, tuple(sizes[0].tolist())))
        sizes = sizes[math.prod(shapes[output][1:]) :]
    behind = tuple(Column(x.scores.output, x.scores.first + classes) for x in planes)
    carried = table.carried and replace(table.carried, columns=behind)
    yield LevelHead(shapes, tuple(planes), classes, "anchors", -0.5, carried=carried)


def _count(carried: Carried | None) -> int:
    return math.prod(carried.shape) if carried else 0


def _without_anchors(
    shapes: _Shapes,
    levels: Sequence[Sequence[int]],
    strides: Sequence[float],
    bins: int,
    carried: Carried | None,
) -> Iterator[LevelHead]:
    """A level's outputs, in some order, hold the box, any objectness, the classes and what is carried."""
    codings: list[tuple[Coding, float]] = [("distances", 0.5), ("distances", 0.0)]
    codings += [("grid", 0.0)] if bins == 1 else []
    for order, objectness in product(permutations(range(len(levels[0]))), (0, 1)):
        widths = [4 * bins, objectness, 0, _count(carried)]
        widths[2] = sum(shapes[x][0] for x in levels[0]) - sum(widths)
        places = [_places([level[x] for x in order], shapes, widths) for level in levels]
        if widths[2] > 0 and all(places):
            planes = tuple(
                Plane(stride, x[0], x[1 + objectness], x[1] if objectness else None)
                for stride, x in zip(strides, places, strict=True)
            )
            own = carried and replace(carried, columns=tuple(x[-1] for x in places))
            yield from (LevelHead(shapes, planes, widths[2], *x, bins, carried=own) for x in codings)


def _places(outputs: Sequence[int], shapes: _Shapes, widths: Sequence[int]) -> list[Column]:
    """Lay runs of channels end to end over the outputs. Return none if one would lie across two."""
    channels = [Column(output, first) for output in outputs for first in range(shapes[output][0])]
    runs = [channels[sum(widths[:index]) :][:width] for index, width in enumerate(widths) if width]
    return [run[0] for run in runs] if all(run and run[0].output == run[-1].output for run in runs) else []


def _agrees(head: LevelHead, end: _GraphEnd) -> bool:
    """An export that keeps only its best rows shows few boxes at once, so it is tried at several heights."""
    for seed in range(8 if head.top else 1):
        outputs = _random_outputs(head, np.random.default_rng(seed), highest=6.0 - seed)
        (ours, rows), tables = level_candidates(outputs, head, _EVERYTHING), end.tables(outputs)
        theirs, their_rows = table_candidates(tables, end.table, _EVERYTHING)
        if not (
            np.array_equal(ours.classes, theirs.classes)
            and np.allclose(ours.scores, theirs.scores, rtol=1e-4, atol=1e-6)
            and (np.abs(ours.boxes - theirs.boxes) <= 0.01 + 1e-5 * np.abs(ours.boxes).max(1)[:, None]).all()
        ):
            return False
        if head.carried:
            values, some = TASKS[head.carried.task].values, np.s_[:: len(rows) // 1000 + 1]
            if not np.allclose(
                values(outputs, head, rows[some]), values(tables, end.table, their_rows[some]), 1e-4, 1e-3
            ):
                return False
    return True


def _random_outputs(head: LevelHead, rng: np.random.Generator, highest: float) -> list[Floats]:
    """The class logits are well apart at the top and within a box, so that rounding cannot reorder them."""
    outputs = [rng.standard_normal(shape, np.float32) * 2 for shape in head.shapes]
    logits = highest - 1.2 * np.log1p(rng.permutation(head.boxes * head.classes)).reshape(head.classes, -1)
    label, box = np.unravel_index(logits.argmax(), logits.shape)
    if head.top:
        logits[label - 1, box] = highest - 0.4  # This tells every class of a box from its best.
    else:
        logits[logits.argmax(axis=0), np.arange(head.boxes)] += 1
    for plane in head.planes:
        (output, first), grid = plane.scores, head.grid(plane)
        own, logits = np.hsplit(logits, [math.prod(grid)])
        outputs[output][first : first + head.classes] = own.reshape(-1, *grid)
    return outputs
