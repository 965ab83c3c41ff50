"""From raw heads, with outputs for each level, to tables. Their decoding becomes part of the graph."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from onnx import TensorProto

from harness.graph.folding import Dims, StaticGraph
from harness.models.layout import DISTANCES, Layout, Place
from harness.models.onnx.evidence import Evidence, find_output, levels_at
from harness.support.errors import InputError
from harness.tasks.boxes.table import Level


class _Table(NamedTuple):
    """A tensor of [batch, columns, cells]."""

    tensor: str
    columns: int


def table_layout(layout: Layout) -> Layout:
    """Return how to read the outputs of `tables_from_levels`."""
    decoded = layout.box_format not in ("corners", "centre")
    return replace(
        layout,
        **{key: (key, 0) for key in layout.places},  # type: ignore[arg-type]
        box_format="centre" if layout.box_format in ("centre", "grid") else "corners",
        normalised=layout.normalised and not decoded,
        transposed=True,
        strides=(),
        bins=1,
    )


def tables_from_levels(
    graph: StaticGraph, outputs: Mapping[str, str], layout: Layout, evidence: Evidence
) -> dict[str, str]:
    """Return a tensor of [batch, columns, boxes] for each of the layout's places."""
    levels = levels_at(layout.strides, evidence.size)
    graph.enter("levels", "Decode")
    try:
        parts = [_level(graph, outputs, layout, level, evidence.outputs) for level in levels]
        if len({part["scores"].columns for part in parts}) > 1:
            raise InputError("its levels differ in their number of classes")
    except InputError as error:
        raise InputError(f"its outputs, {evidence}, do not fit the layout that was given: {error}") from None
    return {key: graph.add("Concat", *(part[key].tensor for part in parts), axis=2) for key in layout.places}


def _level(
    graph: StaticGraph, outputs: Mapping[str, str], layout: Layout, level: Level, shapes: Mapping[str, Dims]
) -> dict[str, _Table]:
    found = {name: _as_table(graph, outputs[name], shape, level) for name, shape in shapes.items()}
    if not (tables := {name: table for name, table in found.items() if table}):
        raise InputError(f"none has the {level.rows} by {level.columns} cells of stride {level.stride}")

    def columns(key: str, place: Place) -> _Table:
        name = find_output(place, tables)
        (tensor, width), first = tables[name], place[1]
        later = [x[1] for x in layout.places.values() if find_output(x, tables) == name and x[1] > first]
        rest = min([*later, width]) - first
        count = {"boxes": 4 * layout.bins, "scores": 1 if layout.label else rest}.get(key, 1)
        if count != rest or count < 1:
            raise InputError(
                f"'{name}' has {max(rest, 0)} channels for the {key}, which need {max(count, 1)}"
            )
        return _Table(_channels(graph, tensor, first, first + count), count)

    parts = {key: columns(key, place) for key, place in layout.places.items()}
    parts["boxes"] = _Table(_decoded(graph, parts["boxes"].tensor, layout, level), 4)
    if layout.objectness and layout.activation != "none":
        parts["objectness"] = _Table(graph.add("Sigmoid", parts["objectness"].tensor), 1)
    return parts


def _as_table(graph: StaticGraph, tensor: str, shape: Dims, level: Level) -> _Table | None:
    """The channels may come first or last, and the cells may be flattened."""
    cells = level.rows * level.columns
    for grid in (level[1:], (cells,)):
        if grid in (shape[1:], shape[:-1]):
            first, floats = shape[1:] == grid, graph.add("Cast", tensor, to=TensorProto.FLOAT)
            flat = graph.add(
                "Reshape", floats, graph.integers([0, shape[0], cells] if first else [0, cells, shape[-1]])
            )
            return (
                _Table(flat, shape[0])
                if first
                else _Table(graph.add("Transpose", flat, perm=[0, 2, 1]), shape[-1])
            )
    return None


def _channels(graph: StaticGraph, tensor: str, start: int, stop: int) -> str:
    return graph.add("Slice", tensor, *(graph.integers([value]) for value in (start, stop, 1)))


def _decoded(graph: StaticGraph, boxes: str, layout: Layout, level: Level) -> str:
    def scaled(tensor: str, factor: object, shift: object) -> str:
        product = graph.add("Mul", tensor, graph.constant(np.asarray(factor), np.float32))
        return graph.add("Add", product, graph.constant(np.asarray(shift), np.float32))

    cells, stride = np.indices(level[1:]).reshape(2, -1)[::-1], level.stride
    if layout.box_format == "grid":
        centres = scaled(_channels(graph, boxes, 0, 2), stride, cells * stride)
        return graph.add(
            "Concat", centres, scaled(graph.add("Exp", _channels(graph, boxes, 2, 4)), stride, 0), axis=1
        )
    if layout.box_format not in DISTANCES:
        return boxes
    if layout.bins > 1:
        logits = graph.add("Reshape", boxes, graph.integers([0, 4, layout.bins, cells.shape[1]]))
        steps = graph.constant(np.arange(layout.bins)[:, None], np.float32)
        weighted = graph.add("Mul", graph.add("Softmax", logits, axis=2), steps)
        boxes = graph.add("ReduceSum", weighted, graph.integers([2]), keepdims=0)
    directions = np.array([[-1], [-1], [1], [1]]) * (stride if layout.box_format == "distances" else 1)
    return scaled(boxes, directions, np.tile((cells + layout.cell_centre) * stride, (2, 1)))
