"""From an ONNX export to a `Model`."""

import ast
import math
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx

from harness.graph.batching import NotBatchable, batched_model
from harness.graph.decoding import decoding_outputs
from harness.graph.folding import Dims, StaticGraph
from harness.graph.names import INPUT
from harness.graph.opset import lowered
from harness.graph.sessions import run_once
from harness.models.layout import Layout
from harness.models.model import FixedBatch, Model, ModelFiles, Outline
from harness.models.onnx.evidence import Evidence
from harness.models.onnx.layout_matching import Match, match_layout
from harness.models.onnx.layouts import BUILT_IN
from harness.models.onnx.reader import Export
from harness.models.outline import layers_from_graph
from harness.models.reading import naming_file, read_model_file
from harness.support.console import warn
from harness.support.errors import HarnessError, InputError
from harness.support.limits import MAX_CLASSES, MAX_ELEMENTS, MAX_TEXT_BYTES, require_sides, require_within
from harness.tasks.boxes.postprocess import Choices
from harness.tasks.preprocess import Size


def model_from_onnx(files: ModelFiles) -> Model:
    data = read_model_file(files.path, "an ONNX model")
    with naming_file(files.path):
        export = Export(data, files.path.parent)
        graph, outputs, evidence = _trace(export, files)
        match = match_layout(files, evidence)
        names, head = _names(export.metadata), match.head
        require_within("it has", head.classes or len(names or ()), MAX_CLASSES, "classes")
        if (task := export.metadata.get("task", "detect")) != "detect":
            raise InputError(f"it was exported for the task '{task}', and only detectors are supported")
        if names and head.classes not in (None, len(names)):
            raise InputError(
                f"it names {len(names)} classes, but as {match.name} there are {head.classes} in {evidence}"
            )
        model, fixed = _batched(export, graph, outputs, match, evidence.size)

    preprocess = replace(match.layout.preprocess, **evidence.size._asdict(), channels=export.channels)
    if export.raw_pixels:
        preprocess = replace(preprocess, offsets=(0.0, 0.0, 0.0), divisors=(1.0, 1.0, 1.0))
    stored = Choices(multi_label=match.layout.multi_label and not head.label)
    return Model(
        model,
        preprocess,
        replace(head, classes=len(names)) if names else head,
        stored,
        names,
        fixed,
        export.input_name,
    )


def outline_from_onnx(files: ModelFiles) -> Outline:
    """The layout need not be known."""
    data = read_model_file(files.path, "an ONNX model")
    with naming_file(files.path):
        export = Export(data, files.path.parent)
        graph, outputs, evidence = _trace(export, files)
        facts: dict[str, str | int | None] = {"format": "onnx", "layout": None, "classes": None}
        try:
            match = match_layout(files, evidence)
            facts.update(
                layout=match.name, classes=match.head.classes or len(_names(export.metadata) or ()) or None
            )
        except InputError as error:
            if files.layout is not None:
                raise
            warn(f"{files.path}: {error}")
        require_within("it has", int(facts["classes"] or 0), MAX_CLASSES, "classes")
        shape = export.channels, evidence.size.height, evidence.size.width
        return Outline(shape, layers_from_graph(graph, list(outputs.values())), facts)


def _trace(export: Export, files: ModelFiles) -> tuple[StaticGraph, dict[str, str], Evidence]:
    size, batch = _size(export, files), export.batch or 1
    graph, outputs = export.trace(batch, size)
    shapes: dict[str, Dims] = {}
    for name, tensor in outputs.items():
        shape = graph.known_shape(tensor)
        dims = shape or (batch, *(dim or 0 for dim in export.declared_shape(name)[1:]))
        if dims[0] == batch and 0 not in dims and shape != ():
            require_within(f"its output '{name}' has", math.prod(dims[1:]), MAX_ELEMENTS, "elements")
            shapes[name] = dims[1:]
    if not shapes:
        raise InputError("none of its outputs has a batch and a fixed shape; export it without NMS")
    nodes = graph.live_nodes(outputs.values())
    decoding = decoding_outputs([(node.operator, node.inputs, node.outputs) for node in nodes])
    ending = {node.operator for node in nodes if node.outputs[0] in decoding}
    return graph, outputs, Evidence(shapes, size, ending, export.metadata)


def _size(export: Export, files: ModelFiles) -> Size:
    width, height = files.size or _usual_size(export, files)
    size = Size(export.width or width, export.height or height)
    if min(size) < 1:
        raise InputError(f"its input cannot be {size}")
    require_sides(size)
    if files.size not in (None, size):
        raise InputError(f"it was exported for {size}, so it cannot run at {files.size}")
    if files.size is None and not (export.width and export.height):
        warn(f"{files.path} has no fixed input size, so it runs at {size}; set `size` to choose")
    return size


def _usual_size(export: Export, files: ModelFiles) -> Size:
    match _literal(export.metadata, "imgsz"):
        case [int(height), int(width)]:
            return Size(width, height)
    given = files.layout or "yolov8"
    layout = given if isinstance(given, Layout) else BUILT_IN[given].forms(set())[0]
    return Size(layout.preprocess.width, layout.preprocess.height)


def _literal(metadata: Mapping[str, str], key: str) -> object:
    """Ultralytics writes its metadata as Python literals."""
    text = metadata.get(key, "None")
    require_within(f"its metadata '{key}' has", len(text), MAX_TEXT_BYTES, "bytes")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Such as for a backslash in a name.
            return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None


def _names(metadata: Mapping[str, str]) -> tuple[str, ...] | None:
    names = _literal(metadata, "names")
    if isinstance(names, dict) and set(names) == set(range(len(names))):
        names = [names[index] for index in range(len(names))]
    return tuple(map(str, names)) if isinstance(names, list) and names else None


def _heads(graph: StaticGraph, outputs: Mapping[str, str], match: Match) -> tuple[StaticGraph, list[str]]:
    return lowered(
        graph, [graph.add("Cast", outputs[name], to=onnx.TensorProto.FLOAT) for name in match.outputs]
    )


def _batched(
    export: Export, graph: StaticGraph, outputs: Mapping[str, str], match: Match, size: Size
) -> tuple[onnx.ModelProto, FixedBatch | None]:
    def unchanged(graph: StaticGraph, heads: Sequence[str]) -> onnx.ModelProto:
        return graph.model(list(zip(heads, match.head.shapes, strict=True)))

    graph, heads = _heads(graph, outputs, match)
    if export.batch not in (None, 1):
        return unchanged(graph, heads), FixedBatch(
            export.batch, f"it was exported for a batch of {export.batch}"
        )
    try:
        return batched_model(graph, heads), None
    except NotBatchable as error:
        single, reason = unchanged(graph, heads), str(error)
    if export.batch is None:  # The export claims to take any batch, which a trial run can bear out.
        dynamic = unchanged(*_heads(*export.trace("batch", size), match))
        if _agree(single, dynamic, (export.channels, size.height, size.width)):
            return dynamic, None
        reason = "although it is declared dynamic, a batch gives other results than its images one by one"
    return single, FixedBatch(1, reason)


def _agree(single: onnx.ModelProto, dynamic: onnx.ModelProto, shape: Dims) -> bool:
    images = np.random.default_rng(0).random((2, *shape), np.float32)
    try:
        together = run_once(dynamic.SerializeToString(), {INPUT: images})
        apart = [run_once(single.SerializeToString(), {INPUT: image[None]}) for image in images]
    except HarnessError:
        return False
    pairs = zip(together, map(np.concatenate, zip(*apart, strict=True)), strict=True)
    return all(a.shape == b.shape and np.allclose(a, b, rtol=1e-3, atol=1e-4) for a, b in pairs)
