"""The table of layouts."""

from collections.abc import Callable, Set
from dataclasses import dataclass, replace
from typing import Any

from harness.models.layout import Layout
from harness.models.onnx.arrangements import pairs, single, triples, varied
from harness.models.onnx.evidence import Evidence
from harness.models.onnx.fitting import Reading
from harness.support.errors import InputError, suggest
from harness.support.registry import Registry
from harness.tasks.preprocess import ULTRALYTICS, Preprocess, Size

_OPENCV = Preprocess(interpolation="opencv")
_PILLOW = Preprocess(interpolation="pillow")
_IMAGENET = Preprocess(interpolation="pillow", mean=(0.485, 0.456, 0.406), std=(0.229, 0.224, 0.225))
_SSD = Preprocess(300, 300, interpolation="opencv", mean=127, std=128)
_RAW_BGR = replace(ULTRALYTICS, centred=False, rounded=False, bgr=True, divisors=(1.0, 1.0, 1.0))

_OBJECTNESS: dict[str, Any] = {"scores": 5, "objectness": 4}
_QUERIES: dict[str, Any] = {"box_format": "centre", "normalised": True, "nms": False}
_EITHER_FORMAT = ("corners", "centre")


def _labelled(x: Evidence, **fields: Any) -> list[Layout]:
    return [*single(x, label=5, **fields), *triples(x, **fields)]


def _deepstream(x: Evidence) -> list[Layout]:
    """Until November 2024 most had centres, and RT-DETR's score was a logit."""
    return varied(_labelled(x), activation=("none", "sigmoid"), box_format=_EITHER_FORMAT)


def _yolov5(x: Evidence) -> list[Layout]:
    usual = single(x, box_format="centre", **_OBJECTNESS)
    turned = [replace(form, transposed=True) for form in usual if _has_anchors(x, form, -1)]
    return [*usual, *turned]


def _yolov8(x: Evidence) -> list[Layout]:
    usual = single(x, box_format="centre", transposed=True)
    turned = [replace(form, transposed=False) for form in usual if not _has_anchors(x, form, 0)]
    whole = varied([*usual, *turned], box_format=("centre", "corners"))
    return varied([*whole, *pairs(x, box_format="centre")], normalised=(False, True))


def _has_anchors(x: Evidence, form: Layout, axis: int) -> bool:
    boxes = x.outputs[str(form.boxes[0])][axis]
    return x.has_grids(boxes, (3,)) and not x.has_grids(boxes, (1,))


def _yolox(x: Evidence) -> list[Layout]:
    decoded = "Exp" in x.ending  # Exported with decode_in_inference.
    formats = ("grid", "centre") if x.opaque else ("centre" if decoded else "grid",)
    return varied(single(x, preprocess=_RAW_BGR, **_OBJECTNESS), box_format=formats)


def _ssd(x: Evidence) -> list[Layout]:
    forms = pairs(x, background=True, preprocess=_SSD)
    return varied(forms, normalised=(True, False), activation=("none", "softmax"))


def _detr(x: Evidence) -> list[Layout]:
    preprocess = replace(_IMAGENET, width=800, height=800)
    return pairs(x, activation="softmax", multi_label=False, preprocess=preprocess, **_QUERIES)


def _rtdetr(x: Evidence) -> list[Layout]:
    """Ultralytics' has one table of fractions, and OpenCV's resize. DEIMv2 on DINOv3 has ImageNet's mean."""
    deployed = _labelled(x, nms=False, preprocess=_IMAGENET if x.patches else _PILLOW)
    return [
        *pairs(x, activation="sigmoid", preprocess=_PILLOW, **_QUERIES),
        *single(x, label=5, preprocess=_OPENCV, **_QUERIES),
        *single(x, preprocess=_OPENCV, **_QUERIES),
        *varied(deployed, activation=("none", "sigmoid"), box_format=_EITHER_FORMAT),
    ]


def _like_deepstream(reading: Reading, x: Evidence) -> bool:
    return x.is_dense(reading.head.boxes) or ("classes" in x.outputs and not (x.has_queries or x.selects))


def _like_dfine(reading: Reading, x: Evidence) -> bool:
    return not x.is_dense(reading.head.boxes) and (x.has_queries or "labels" in x.outputs)


def _like_yolov5(reading: Reading, x: Evidence) -> bool:
    boxes = reading.head.boxes
    return x.has_grids(boxes, (3,)) or (x.has_grids(boxes, (1,)) and x.decodes and "Exp" not in x.ending)


def _like_yolov8(reading: Reading, x: Evidence) -> bool:
    return x.has_grids(reading.head.boxes, (1,)) and "Exp" not in x.ending


def _like_yolox(reading: Reading, x: Evidence) -> bool:
    return x.has_grids(reading.head.boxes, (1,)) and ("Exp" in x.ending or x.opaque or not x.decodes)


def _like_rfdetr(reading: Reading, x: Evidence) -> bool:
    """The models that score COCO's 91 ids, or take a mask, descend from DETR and normalise as it does."""
    return (
        {"dets", "labels"} <= x.outputs.keys()
        or x.patches
        or "pixel_mask" in x.inputs
        or reading.head.classes == 91
    )


def _like_rtdetr(reading: Reading, x: Evidence) -> bool:
    if reading.head.label:
        return (reading.layout.normalised and not x.selects) or _like_dfine(reading, x)
    if reading.head.geometry.output == reading.head.scores.output:
        return not x.is_dense(reading.head.boxes)
    plain_attention = x.operators["Softmax"] > 0 and not x.has_queries
    return not (_like_rfdetr(reading, x) or plain_attention)


@dataclass(frozen=True)
class LayoutFamily:
    """The forms in which one kind of model is exported."""

    forms: Callable[[Evidence], list[Layout]]
    """Where the values cannot tell them apart, the first that fits is taken."""
    is_typical: Callable[[Reading, Evidence], bool] = lambda reading, evidence: True
    """Whether its models really have such a graph, rather than just fitting it."""
    declared_by: Set[tuple[str, str]] = frozenset()
    """Keys and values by which an exporter's metadata settles it. The table's last such family wins."""
    side: int = 640
    """Of the input, for exports that have no size of their own."""
    own_shape: Size | None = None
    """If its authors evaluate each image at its own shape, the size within which that lies."""


BUILT_IN = {
    "deepstream": LayoutFamily(_deepstream, _like_deepstream),
    "yolov5": LayoutFamily(_yolov5, _like_yolov5),
    "yolov8": LayoutFamily(_yolov8, _like_yolov8),
    "end2end": LayoutFamily(
        lambda x: _labelled(x, nms=False),
        lambda reading, x: x.selects and not _like_dfine(reading, x),
        {("end2end", "True")},
    ),
    "yolox": LayoutFamily(_yolox, _like_yolox),
    "yolov4": LayoutFamily(lambda x: pairs(x, normalised=True, preprocess=_OPENCV)),
    "yolo-nas": LayoutFamily(pairs),
    "ssd": LayoutFamily(_ssd, side=300),
    "detr": LayoutFamily(
        _detr, lambda reading, _: reading.head.boxes == 100, side=800, own_shape=Size(1333, 800)
    ),
    "rfdetr": LayoutFamily(
        lambda x: pairs(x, activation="sigmoid", preprocess=_IMAGENET, **_QUERIES), _like_rfdetr
    ),
    "rtdetr": LayoutFamily(_rtdetr, _like_rtdetr, {("head", "RTDETRDecoder")}),
}
_RESERVED = ("deepstream", "yolov5", "yolov8", "end2end", "yolox", "detr", "rtdetr")
"""A program may register any other name, so that a new built-in layout cannot break it."""
_LAYOUTS = Registry[LayoutFamily | Layout]("layout", BUILT_IN, "harness.layouts", Layout)
_registered: dict[str, Layout] = {}


def forms_before_nms(layout: Layout, given: str | Layout | None, x: Evidence) -> list[Layout]:
    """Complete what an NMS shows of its inputs. A layout that is `given` says only how they are fed."""
    if isinstance(given, Layout):
        return [replace(layout, normalised=given.normalised, preprocess=given.preprocess)]
    boxes = x.outputs[str(layout.boxes[0])][-1 if layout.transposed else 0]
    usual = {
        False: _RAW_BGR if "Exp" in x.ending and x.has_grids(boxes, (1,)) else ULTRALYTICS,
        True: _OPENCV,
    }
    named = [form.preprocess for form in BUILT_IN[given].forms(x)] if given else []
    return [replace(layout, normalised=key, preprocess=[*named, fed][0]) for key, fed in usual.items()]


def register_layout(name: str, layout: Layout) -> None:
    if name.lower() in _RESERVED:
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
