"""From an ONNX export to a `Model`."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import onnx

from harness.graph.batching import NotBatchable, batched_model, keeps_images_apart
from harness.graph.folding import Dims, StaticGraph
from harness.graph.opset import lowered
from harness.graph.shapes import free_sides
from harness.models.layout import Layout
from harness.models.model import FixedBatch, Model, ModelFiles, Outline
from harness.models.onnx.adapting import as_deployed, exactly_resized, fed_with
from harness.models.onnx.evidence import Evidence, evidence_from_graph
from harness.models.onnx.fitting import Reading
from harness.models.onnx.inference import LayoutChooser
from harness.models.onnx.layouts import BUILT_IN, forms_before_nms
from harness.models.onnx.metadata import stored_names, stored_size
from harness.models.onnx.nms_outputs import padded_outputs
from harness.models.onnx.nms_probing import built_in_score, find_cut
from harness.models.onnx.raw_heads import table_layout, tables_from_levels
from harness.models.onnx.reader import Export
from harness.models.onnx.sampling import Sampler
from harness.models.outline import flops_in_graph, layers_from_graph
from harness.models.own_nms import OPERATOR, NmsCut, nms_caveat
from harness.models.reading import naming_file, read_model_file, rounded_up, size_advice
from harness.support.console import warn
from harness.support.errors import InputError
from harness.support.files import content_key
from harness.support.limits import MAX_CLASSES, require_sides, require_within
from harness.tasks.boxes.postprocess import Choices
from harness.tasks.preprocess import ULTRALYTICS, Preprocess, Size


@dataclass
class _Traced:
    """An export at its input size."""

    export: Export
    graph: StaticGraph
    outputs: Mapping[str, str]
    evidence: Evidence
    cut: NmsCut | None = None
    """Where its NMS starts, if ours can take that one's place."""
    padded: bool = False


def model_from_onnx(files: ModelFiles) -> Model:
    data = read_model_file(files.exported or files.path, "an ONNX model")
    with naming_file(files.path):
        export = Export(data, (files.exported or files.path).parent, files.keep_qdq)
        traced = _trace(export, files)
        names, evidence = stored_names(export.metadata), traced.evidence
        evidence.require_detector()
        tables, reading, doubt = _read(traced, files)
        given = files.layout if isinstance(files.layout, Layout) and not traced.cut else None
        head, layout = reading.head, given or reading.layout
        require_within("it has", head.classes or len(names or ()), MAX_CLASSES, "classes")
        if names and head.classes not in (None, len(names)):
            raise InputError(
                f"it names {len(names)} classes, but as {reading.family or 'its layout says'} "
                f"there are {head.classes} in {evidence}"
            )
        if files.free_size:
            model, fixed = _at_any_size(traced, reading, layout)
        else:
            model, fixed = _batched(traced, tables, reading, layout)

    if not traced.cut:
        head = as_deployed(head, files, evidence)
    cut, keeps_nms = traced.cut, not traced.cut and bool(evidence.operators[OPERATOR])
    inside = nms_caveat(built_in_score(traced.graph, list(tables.values()))) if keeps_nms else None
    rounded = (
        ", but its weights stay rounded, since the file has no others" * export.quantisers.rounded_weights
    )
    usual = exactly_resized(layout.preprocess) if head.carried or export.has_qdq else layout.preprocess
    return Model(
        export.quantisers.finished(model),
        _preprocess(usual, traced),
        replace(head, classes=len(names)) if names else head,
        cut.thresholds if cut else Choices(multi_label=layout.multi_label and not head.label),
        names,
        fixed,
        export.input_name,
        export.params,
        settled=replace(
            files, size=evidence.size, layout=replace(layout, nms=head.nms), nms=None, images=None
        ),
        caveats=tuple(filter(None, (doubt, inside))),
        usual_preprocess=reading.family is not None,
        choices=evidence.choices,
        without_qdq=f"its Q/DQ is taken out{rounded}" if export.has_qdq else None,
        own_nms=cut and replace(cut.own, rows=replace(cut.own.rows, unit=head.unit)),
        varying_shapes=keeps_nms,
        flops=flops_in_graph(traced.graph, list(tables.values())),
        keeps_nms=keeps_nms,
        source_digest=export.digest,
        own_shape=BUILT_IN[reading.family].own_shape if reading.family else None,
    )


def outline_from_onnx(files: ModelFiles) -> Outline:
    """The layout need not be known."""
    data = read_model_file(files.exported or files.path, "an ONNX model")
    with naming_file(files.path):
        traced = _trace(export := Export(data, (files.exported or files.path).parent), files)
        task, classes, layout = traced.evidence.task, len(stored_names(export.metadata) or ()), None
        try:
            if traced.evidence.has_boxes:
                _, reading, _ = _read(traced, files)
                layout = reading.family or ("end2end" if traced.cut else "registered")
                classes, task = reading.head.classes or classes, "pose" if reading.layout.keypoints else task
        except InputError as error:
            if files.layout is not None:
                raise
            warn(f"{files.path}: {error}")
        require_within("it has", classes, MAX_CLASSES, "classes")
        facts = {
            "format": "onnx",
            "layout": layout,
            "classes": classes or None,
            "params": export.params,
            **({"task": task} if task != "detect" else {}),
            **({"quantised": "INT8 with Q/DQ"} if export.has_qdq else {}),
            **({"nms": traced.cut.own.operator} if traced.cut else {}),
        }
        layers = layers_from_graph(traced.graph, list(traced.outputs.values()))
        return Outline(_preprocess(ULTRALYTICS, traced).shape, layers, facts)


def _trace(export: Export, files: ModelFiles) -> _Traced:
    size, batch = _size(export, files), export.batch or 1
    try:
        graph, outputs = export.trace(batch, size)
    except InputError:
        dynamic = not (export.width or export.height)
        for stride in (stride for stride in (32, 64) if dynamic and rounded_up(size, stride) != size):
            if _traces(export, batch, rounded_up(size, stride)):
                raise InputError(size_advice(size, stride)) from None
        raise
    tables = padded_outputs(export, graph, outputs)
    evidence = evidence_from_graph(export, graph, tables)
    if export.nms_plugin:
        cut: NmsCut | None = export.nms_plugin.cut(graph, tables)
    else:
        has_nms = evidence.operators[OPERATOR] and evidence.has_boxes
        cut = find_cut(graph, tables, evidence) if has_nms else None
    return _Traced(export, graph, tables, evidence, cut, tables != outputs)


def _traces(export: Export, batch: int, size: Size) -> bool:
    with suppress(InputError):
        return bool(export.trace(batch, size))
    return False


def _size(export: Export, files: ModelFiles) -> Size:
    width, height = files.size or stored_size(export.metadata) or _usual_size(files.layout)
    size = Size(export.width or width, export.height or height)
    if min(size) < 1:
        raise InputError(f"its input cannot be {size}")
    require_sides(size)
    if files.size not in (None, size):
        raise InputError(f"it was exported for {size}, so it cannot run at {files.size}")
    if files.size is None and not (export.width and export.height):
        warn(f"{files.path} has no fixed input size, so it runs at {size}; set `size` to choose")
    return size


def _usual_size(layout: str | Layout | None) -> Size:
    if isinstance(layout, Layout):
        return Size(layout.preprocess.width, layout.preprocess.height)
    return Size(*[BUILT_IN[layout or "yolov8"].side] * 2)


def _preprocess(usual: Preprocess, traced: _Traced) -> Preprocess:
    return fed_with(usual, traced.evidence.size, traced.export.channels, traced.export.raw_pixels)


def _read(traced: _Traced, files: ModelFiles) -> tuple[Mapping[str, str], Reading, str | None]:
    """Return the graph's tables, how to read them, and what speaks against that."""
    graph, tables, evidence, given = traced.graph, traced.outputs, traced.evidence, files.layout
    source = content_key(traced.export.digest, given)
    if cut := traced.cut:
        tables = cut.tables
        evidence = replace(evidence, outputs={name: graph.shape(x)[1:] for name, x in tables.items()})
    elif isinstance(given, Layout) and given.strides:
        tables, given = tables_from_levels(graph, tables, given, evidence), table_layout(given)
        evidence = replace(
            evidence, outputs={name: graph.shape(tensor)[1:] for name, tensor in tables.items()}
        )
    if cut:
        forms = forms_before_nms(cut.layout, given, evidence)
    else:
        forms = [given] if isinstance(given, Layout) else BUILT_IN[given].forms(evidence) if given else []
    changes = {**files.preprocess, "channels": traced.export.channels}
    feed = replace(_preprocess(forms[0].preprocess if forms else ULTRALYTICS, traced), **changes)
    sampler = Sampler(graph, tables, source, files.images or (), feed)
    classes = len(stored_names(traced.export.metadata) or ()) or files.classes
    chooser = LayoutChooser(evidence, sampler.judge, classes, files.likely_layout)
    if cut and len(forms) > 1:
        reading, doubt = chooser.choose_among(forms)
    else:
        reading, doubt = chooser.choose(forms[0] if cut else given, check=files.images is not None)
    if doubt:
        warn(f"{files.path}: {doubt}")
    return tables, reading, doubt


def _heads(
    graph: StaticGraph, tables: Mapping[str, str], reading: Reading, seen: Mapping[str, Dims] | None = None
) -> tuple[StaticGraph, list[str]]:
    """A graph for any size needs the shapes that its tables were `seen` to have at one."""
    head, heads = reading.head, []
    for index, (name, shape) in enumerate(zip(reading.outputs, head.shapes, strict=True)):
        tensor = graph.add("Cast", tables[name], to=onnx.TensorProto.FLOAT)
        if seen and len(seen[name]) > len(shape):
            tensor = graph.add("Squeeze", tensor, graph.integers([2]))
        elif graph.rank(tensor) == len(shape) + 2:
            tensor = graph.add("Reshape", tensor, graph.integers([-1, *shape]))
        if reading.softmax_in_graph and index == head.scores.output:
            tensor = graph.add("Softmax", tensor, axis=1 if head.transposed else 2)
        heads.append(tensor)
    return lowered(graph, heads)


def _batched(
    traced: _Traced, tables: Mapping[str, str], reading: Reading, layout: Layout
) -> tuple[onnx.ModelProto, FixedBatch | None]:
    def unchanged(graph: StaticGraph, heads: Sequence[str]) -> onnx.ModelProto:
        return graph.model(list(zip(heads, reading.head.shapes, strict=True)))

    export, size = traced.export, traced.evidence.size
    graph, heads = _heads(traced.graph, tables, reading)
    if export.batch not in (None, 1):
        return unchanged(graph, heads), FixedBatch(
            export.batch, f"it was exported for a batch of {export.batch}"
        )
    try:
        return batched_model(graph, heads), None
    except NotBatchable as error:
        single, reason = unchanged(graph, heads), str(error)
    # The export may claim to take any batch, which a trial run can bear out.
    if export.batch is None and not (traced.cut or traced.padded):
        graph, tables = export.trace("batch", size)
        tables = tables_from_levels(graph, tables, layout, traced.evidence) if layout.strides else tables
        dynamic = unchanged(*_heads(graph, tables, reading))
        if keeps_images_apart(single, dynamic, (export.channels, size.height, size.width)):
            return dynamic, None
        reason = "although it is declared dynamic, a batch gives other results than its images one by one"
    return single, FixedBatch(1, reason)


def _at_any_size(
    traced: _Traced, reading: Reading, layout: Layout
) -> tuple[onnx.ModelProto, FixedBatch | None]:
    export = traced.export
    if export.width or export.height:
        raise InputError(f"it was exported for {traced.evidence.size}; export it with a dynamic size")
    if traced.cut or traced.padded or traced.evidence.operators[OPERATOR]:
        raise InputError("with its NMS inside, it runs at one size at a time; export it without")
    if layout.strides:
        raise InputError("a layout with `strides` is decoded for one size at a time")
    graph, tables = export.trace(export.batch or "batch", None)
    graph, heads = _heads(graph, tables, reading, traced.evidence.outputs)
    free_sides(model := graph.model(list(zip(heads, reading.head.shapes, strict=True))))
    reason = f"it was exported for a batch of {export.batch}"
    return model, FixedBatch(export.batch, reason) if export.batch else None
