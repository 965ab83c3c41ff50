"""Fitting a layout to a graph's outputs, and inferring which layout a graph has."""

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

from harness.models.layout import Layout, Place
from harness.models.model import ModelFiles
from harness.models.onnx.evidence import Evidence
from harness.models.onnx.layouts import BUILT_IN
from harness.support.console import warn
from harness.support.errors import InputError
from harness.tasks.boxes.table import Column, TableHead

_MANY_COLUMNS = 500
"""More than this, if they also number a grid's cells, show that the table lies the other way."""


class Match(NamedTuple):
    name: str
    layout: Layout
    outputs: list[str]
    head: TableHead


def match_layout(files: ModelFiles, evidence: Evidence) -> Match:
    if isinstance(files.layout, Layout):
        return _first_fit("registered", [files.layout], evidence)
    fitting = {}
    for name, family in BUILT_IN.items():
        with suppress(InputError):
            fitting[name] = _first_fit(name, family.forms(evidence.ending), evidence)
    declared = [name for name, x in BUILT_IN.items() if x.declared_by & evidence.metadata.items()]
    likely = [
        name
        for name, match in fitting.items()
        if (name == declared[-1] if declared else BUILT_IN[name].is_typical(match.head, evidence))
    ]
    if files.layout is not None:
        match = _first_fit(files.layout, BUILT_IN[files.layout].forms(evidence.ending), evidence)
        if len(likely) == 1 and likely != [files.layout]:
            warn(f"{files.path} is read with the layout {files.layout}, but it looks like {likely[0]}")
        return match
    if files.likely_layout in fitting:
        return fitting[files.likely_layout]
    if len(likely) == 1:
        return fitting[likely[0]]
    if fitting:
        raise InputError(
            f"its outputs, {evidence}, do not show its layout; "
            f"set `layout` to one of: {', '.join(likely or fitting)}"
        )
    raise InputError(
        f"its outputs, {evidence}, fit none of the layouts {', '.join(BUILT_IN)}; "
        "if it is a detector, describe them with a mapping under `layout`, or harness.register_layout"
    )


def _first_fit(name: str, forms: list[Layout], evidence: Evidence) -> Match:
    faults = []
    for layout in forms:
        try:
            return _fit(name, layout, evidence)
        except InputError as error:
            faults.append(str(error))
    cause = f": {faults[0]}" if len(faults) == 1 else ""
    layout_name = name if name in BUILT_IN else "that was given"
    raise InputError(f"its outputs, {evidence}, do not fit the layout {layout_name}{cause}")


def _fit(name: str, layout: Layout, evidence: Evidence) -> Match:
    sources = {key: _output(place, evidence) for key, place in layout.places.items()}
    outputs = list(dict.fromkeys(sources.values()))
    columns = {key: Column(outputs.index(sources[key]), first) for key, (_, first) in layout.places.items()}
    shapes = tuple(evidence.outputs[output] for output in outputs)
    if not all(len(shape) in (1, 2) and min(shape) > 0 for shape in shapes):
        raise InputError("it needs tables of boxes and columns")
    counts = {shape[-1 if layout.transposed else 0] for shape in shapes}
    if len(counts) > 1:
        raise InputError("they differ in their number of boxes")
    (boxes,) = counts
    head = TableHead(
        boxes,
        shapes,
        None,
        columns["boxes"],
        columns["scores"],
        columns.get("objectness"),
        columns.get("label"),
        layout.transposed,
        layout.box_format,
        (float(evidence.size.width), float(evidence.size.height)) if layout.normalised else (1.0, 1.0),
        evidence.levels(boxes) if layout.box_format == "grid" else (),
        layout.activation,
        layout.nms,
    )
    _check(head, columns, evidence)
    return Match(name, layout, outputs, head if head.label else replace(head, classes=head.label_limit))


def _check(head: TableHead, columns: Mapping[str, Column], evidence: Evidence) -> None:
    spans = {"boxes": 4, "scores": head.score_columns}
    ends, gapless = [0] * len(head.shapes), True
    for (output, first), span in sorted((column, spans.get(key, 1)) for key, column in columns.items()):
        gapless &= first == ends[output]
        ends[output] = first + span
    if not gapless or ends != list(map(head.width, range(len(ends)))) or head.label_limit < 1:
        raise InputError("they have too many or too few columns")
    width = head.width(head.scores.output)
    if width > max(head.boxes, _MANY_COLUMNS) and evidence.has_grids(width):
        raise InputError(f"that would make {head.boxes} boxes of {width} columns")
    if head.box_format == "grid" and not head.levels:
        raise InputError(f"{head.boxes} boxes are not the cells of strides 8, 16 and 32 at {evidence.size}")


def _output(place: Place, evidence: Evidence) -> str:
    key, names = place[0], list(evidence.outputs)
    if isinstance(key, int):
        found = names[key : key + 1]
    else:
        found = [key] if key in names else [name for name in names if key.lower() in name.lower()]
    if len(found) != 1:
        raise InputError(f"no single output is {key!r}")
    return found[0]
