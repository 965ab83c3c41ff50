"""Reading the values that go with each kept box. This defines the result of `plugins/carried.cuh`."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from harness.cuda.program import Constant, Launch, Output, Plugin, Program, literal, stored_shape
from harness.support.arrays import Floats, Indices
from harness.tasks.boxes.levels import LevelHead
from harness.tasks.boxes.table import Carried, Column, TableHead

CarryingHead = TableHead | LevelHead


class _Source(NamedTuple):
    """A table, or one plane of a raw head."""

    first_box: int
    boxes: int
    column: Column
    channels_first: bool
    grid_columns: int = 1
    stride: float = 1.0


def carried_of(head: CarryingHead) -> Carried:
    assert head.carried
    return head.carried


def _sources(head: CarryingHead) -> list[_Source]:
    columns = carried_of(head).columns
    if isinstance(head, TableHead):
        flat = len(head.shapes[columns[0].output]) < 3
        return [_Source(0, head.boxes, columns[0], head.transposed and flat)]
    sources, first = [], 0
    for plane, column in zip(head.planes, columns, strict=True):
        rows, across = head.grid(plane)
        sources.append(_Source(first, rows * across, column, True, across, plane.stride))
        first += rows * across
    return sources


def carried_values(outputs: Sequence[Floats], head: CarryingHead, rows: Indices) -> Floats:
    """Return the values of these boxes, as the network gives them."""
    shape = carried_of(head).shape
    values = np.zeros((len(rows), math.prod(shape)), np.float32)
    for first, boxes, (output, start), channels_first, *_ in _sources(head):
        table = outputs[output].reshape(-1, boxes).T if channels_first else outputs[output].reshape(boxes, -1)
        own = (rows >= first) & (rows < first + boxes)
        values[own] = table[rows[own] - first, start : start + values.shape[1]]
    return values.reshape(-1, *shape)


def cells_of(head: CarryingHead, rows: Indices) -> tuple[Floats, Floats]:
    """Return the column and row of each box on its grid, and that grid's stride."""
    sources = _sources(head)
    which = np.searchsorted([x.first_box for x in sources], rows, "right") - 1
    first, across = np.array([(x.first_box, x.grid_columns) for x in sources])[which].T
    cells = np.stack(np.divmod(rows - first, across)[::-1], axis=1).astype(np.float32)
    return cells, np.array([x.stride for x in sources], np.float32)[which]


def plugin_behind(
    boxes: Plugin,
    head: CarryingHead,
    name: str,
    constants: Mapping[str, Constant],
    launches: tuple[Launch, ...],
    outputs: tuple[Output, ...],
    further: tuple[Output, ...] = (),
) -> Plugin:
    """Return the plugin, from the source of its name, that reads all inputs and outputs of `boxes`."""

    def described(source: _Source) -> str:
        output, start = source.column
        size = math.prod(stored := stored_shape(head.shapes[output], boxes.inputs[output]))
        apart = source.channels_first and not boxes.inputs[output].endswith("hwc8")
        steps = (1, source.boxes) if apart else (math.prod(stored) // source.boxes, 1)
        grid = source.grid_columns, float(source.stride)
        values = source.first_box, output, size, start * steps[1], *steps, *grid
        return f"{{{', '.join(map(literal, values))}}}"

    inputs = (*boxes.inputs, *(x.dtype for x in (*boxes.outputs, *further)))
    shared = {
        **{key: boxes.program.constants[key] for key in ("Input", "MAX_DETECTIONS")},
        "HEADS": len(boxes.inputs),
        "INPUTS": len(inputs),
        "OUTPUTS": len(outputs),
        "WORKSPACE_BYTES": 256,
        "SOURCE_LIST": ", ".join(map(described, _sources(head))),
    }
    program = Program(f"{name.lower()}.cu", {**shared, **constants}, launches)
    return Plugin(name, program, inputs, outputs, 256, further=further)
