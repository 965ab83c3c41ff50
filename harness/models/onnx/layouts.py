"""The table of layouts."""

from collections.abc import Callable, Set
from dataclasses import dataclass, replace

from harness.models.layout import Layout
from harness.models.onnx.evidence import Evidence
from harness.support.errors import InputError, suggest
from harness.support.registry import Registry
from harness.tasks.boxes.table import TableHead
from harness.tasks.preprocess import ULTRALYTICS, Preprocess

_STRETCHED = Preprocess(640, 640, interpolation="opencv")
_IMAGENET = replace(
    _STRETCHED, width=800, height=800, offsets=(123.675, 116.28, 103.53), divisors=(58.395, 57.12, 57.375)
)
_RAW_BGR = replace(ULTRALYTICS, centred=False, rounded=False, bgr=True, divisors=(1.0, 1.0, 1.0))

_LABELLED = Layout((0, 0), (0, 4), label=(0, 5))
_YOLOV5 = Layout((0, 0), (0, 5), objectness=(0, 4), box_format="centre")
_QUERIES = Layout((0, 0), (0, 4), box_format="centre", normalised=True, nms=False, preprocess=_STRETCHED)


def _with_logits(layout: Layout) -> list[Layout]:
    """The two outputs are told apart by name, or else by which one is four wide."""
    orders: list[tuple[int | str, int | str]] = [("box", "logit"), (1, 0), (0, 1)]
    return [replace(layout, boxes=(boxes, 0), scores=(logits, 0)) for boxes, logits in orders]


def _yolox(ending: Set[str]) -> list[Layout]:
    decoded = "Exp" in ending  # Exported with decode_in_inference.
    return [replace(_YOLOV5, box_format="centre" if decoded else "grid", preprocess=_RAW_BGR)]


def _rtdetr(ending: Set[str]) -> list[Layout]:
    deployed = Layout(("box", 0), ("score", 0), label=("label", 0), nms=False, preprocess=_STRETCHED)
    # Six columns are a score and a label, unless the graph ends in a sigmoid and chooses nothing.
    chooses = "Sigmoid" not in ending or ending & {"TopK", "ArgMax"}
    labelled = [replace(_QUERIES, label=(0, 5))] if chooses else []
    return [deployed, *_with_logits(replace(_QUERIES, activation="sigmoid")), *labelled, _QUERIES]


def _like_yolov5(head: TableHead, evidence: Evidence) -> bool:
    return evidence.has_grids(head.boxes, (3,)) or (evidence.has_grids(head.boxes, (1,)) and evidence.decodes)


def _like_yolox(head: TableHead, evidence: Evidence) -> bool:
    return evidence.has_grids(head.boxes, (1,)) and ("Exp" in evidence.ending or not evidence.decodes)


def _like_rtdetr(head: TableHead, evidence: Evidence) -> bool:
    detr = len(head.shapes) == 2 and head.shapes[head.scores.output] == (100, 92)
    return not detr and (len(head.shapes) > 1 or head.boxes == 300)


@dataclass(frozen=True)
class LayoutFamily:
    """The forms in which one kind of model is exported."""

    forms: Callable[[Set[str]], list[Layout]]
    """From the operators after a graph's last weights. The first that fits is taken."""
    is_typical: Callable[[TableHead, Evidence], bool] = lambda head, evidence: True
    """Whether its models really have such outputs, rather than just fitting them."""
    declared_by: Set[tuple[str, str]] = frozenset()
    """Keys and values by which an exporter's metadata settles it. The table's last such family wins."""


BUILT_IN = {
    "deepstream": LayoutFamily(lambda _: [_LABELLED]),
    "yolov5": LayoutFamily(lambda _: [_YOLOV5], _like_yolov5),
    "yolov8": LayoutFamily(
        lambda _: [Layout((0, 0), (0, 4), box_format="centre", transposed=True)],
        lambda head, evidence: evidence.has_grids(head.boxes, (1,)),
    ),
    "end2end": LayoutFamily(lambda _: [replace(_LABELLED, nms=False)], declared_by={("end2end", "True")}),
    "yolox": LayoutFamily(_yolox, _like_yolox),
    "detr": LayoutFamily(
        lambda _: _with_logits(
            replace(_QUERIES, activation="softmax", multi_label=False, preprocess=_IMAGENET)
        )
    ),
    "rtdetr": LayoutFamily(_rtdetr, _like_rtdetr, {("head", "RTDETRDecoder")}),
}
_LAYOUTS = Registry[LayoutFamily | Layout]("layout", BUILT_IN, "harness.layouts", Layout)
_registered: dict[str, Layout] = {}


def register_layout(name: str, layout: Layout) -> None:
    if name.lower() in BUILT_IN:
        raise InputError(f"'{name}' is a built-in layout; choose another name")
    if not isinstance(layout, Layout):
        raise InputError(f"the layout '{name}' should be a harness.Layout, not {type(layout).__name__}")
    _registered[name] = layout


def find_layout(name: str) -> str | Layout:
    """Return a built-in layout's name, or any other itself, so that it reaches other processes and runs."""
    if name not in _registered and name.lower() not in _LAYOUTS:
        raise InputError(f"'{name}' is not a layout; {suggest(name, [*_LAYOUTS, *_registered])}")
    found = _registered.get(name) or _LAYOUTS[name.lower()]
    return found if isinstance(found, Layout) else name.lower()
