"""Reading a ready-made engine's outputs. With no graph, only their shapes, names and values are evidence."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import onnx

from harness.models.engine import EngineFile, ExportFacts, ReadyEngine, Wiring
from harness.models.layout import Layout
from harness.models.model import Model, ModelFiles
from harness.models.onnx.adapting import as_deployed, exactly_resized, fed_with
from harness.models.onnx.evidence import MOST_QUERIES, Evidence
from harness.models.onnx.fitting import Reading
from harness.models.onnx.inference import LayoutChooser
from harness.models.onnx.layouts import BUILT_IN
from harness.models.onnx.metadata import stored_names
from harness.models.onnx.plausibility import Objection, objections
from harness.models.onnx.sampling import sample_images
from harness.models.own_nms import nms_caveat
from harness.support.arrays import Floats
from harness.support.errors import InputError
from harness.tasks.boxes.postprocess import Choices
from harness.tasks.preprocess import ULTRALYTICS, Preprocess, Size, tensor_from_image

Run = Callable[[Sequence[Floats]], Mapping[str, Floats]]
_FINAL = Layout(("boxes", 0), ("scores", 0), label=("classes", 0), nms=False)
_OUR_OUTPUTS = {
    ("boxes", "classes", "counts", "scores"): _FINAL,
    ("boxes", "classes", "num_detections", "scores"): replace(_FINAL, normalised=True),
    ("boxes", "classes", "counts", "keypoints", "rows", "scores"): replace(
        _FINAL, keypoints=("keypoints", 0)
    ),
    ("output",): Layout(("output", 0), ("output", 4), label=("output", 5)),
}
"""Those of the engines that `harness export` writes. The second has y before x."""
_UNKNOWN_FEED = (
    "its model.json is not beside it, so it is fed as for yolov8 unless `preprocess` says otherwise"
)


def model_from_engine(
    files: ModelFiles, file: EngineFile, engine: ReadyEngine, facts: ExportFacts | None, ours: bool, run: Run
) -> Model:
    """`ours` says that it ends in one of our plugins. `run` gives its outputs for some input tensors."""
    wiring, names = engine.wiring, facts.names if facts else stored_names(file.metadata)
    evidence = _evidence(wiring, file.metadata)
    evidence.require_detector()
    known = _OUR_OUTPUTS.get(tuple(sorted(evidence.outputs))) if ours else None
    if known and facts:
        fields: dict[str, Any] = {
            key: tuple(x) if isinstance(x, list) else x for key, x in facts.preprocess.items()
        }
        known = replace(known, preprocess=Preprocess(**fields))
    given = files.layout or known
    if isinstance(given, Layout) and given.strides:
        raise InputError("raw heads are decoded in the graph, which an engine lacks; give its ONNX file")
    forms = [given] if isinstance(given, Layout) else BUILT_IN[given].forms(evidence) if given else []
    usual = _preprocess(forms[0].preprocess if forms else ULTRALYTICS, wiring, evidence.size)
    feed = replace(usual, **{**files.preprocess, "channels": usual.channels})
    values = run([tensor_from_image(image, feed) for image in sample_images(files.images or ())])

    def judge(readings: Sequence[Reading]) -> list[list[Objection]]:
        return [objections(reading, values, evidence.size) for reading in readings]

    chooser = LayoutChooser(evidence, judge, len(names or ()) or files.classes, files.likely_layout)
    reading, doubt = chooser.choose(given, check=bool(files.layout))
    head = reading.head
    if reading.softmax_in_graph:
        raise InputError("its softmax has the background first, which needs the graph; give its ONNX file")
    if names and head.classes not in (None, len(names)):
        raise InputError(f"it names {len(names)} classes, but there are {head.classes} in {evidence}")
    head = as_deployed(head, files, evidence)
    has_nms = evidence.operators["NMS"] or "'nms': True" in file.metadata.get("args", "") or known is not None
    caveats = (
        doubt,
        nms_caveat(facts.score if facts else 0) if has_nms and not head.nms else None,
        _UNKNOWN_FEED if known and not facts else None,
    )
    y_first = "boxes" if known and known.normalised else None
    fed = (
        exactly_resized(reading.layout.preprocess)
        if head.carried and not known
        else reading.layout.preprocess
    )
    return Model(
        onnx.ModelProto(),
        _preprocess(fed, wiring, evidence.size),
        replace(head, classes=len(names)) if names else head,
        Choices(multi_label=reading.layout.multi_label and not head.label),
        names,
        input_name=wiring.image.name,
        settled=replace(files, layout=reading.family or reading.layout),
        caveats=tuple(filter(None, caveats)),
        usual_preprocess=reading.family is not None,
        engine=replace(engine, wiring=replace(wiring, heads=tuple(reading.outputs), y_first=y_first)),
        own_shape=BUILT_IN[reading.family].own_shape if reading.family else None,
        keeps_nms=facts.nms if facts else bool(has_nms),
    )


def _evidence(wiring: Wiring, metadata: Mapping[str, str]) -> Evidence:
    shape, outputs = wiring.image.shape, {port.name: port.shape for port in wiring.outputs}
    height, width = shape[:2] if wiring.channels_last else shape[1:]
    inputs = {port.name for port, _ in wiring.constants}
    # An NMS plugin gives a count beside its rows.
    counted = any(x.shape in ((), (1,)) and x.dtype.startswith("int") for x in wiring.outputs)
    evidence = Evidence(
        outputs, Size(width, height), set(), metadata, Counter(NMS=counted), inputs, False, None, True
    )
    sides = [side for shape in outputs.values() for side in shape]
    few = counted or not any(side > MOST_QUERIES or evidence.has_grids(side) for side in sides)
    return replace(evidence, ending={"TopK"} if few else set())


def _preprocess(usual: Preprocess, wiring: Wiring, size: Size) -> Preprocess:
    channels = wiring.image.shape[2 if wiring.channels_last else 0]
    return fed_with(usual, size, channels, wiring.image.dtype == "uint8")
