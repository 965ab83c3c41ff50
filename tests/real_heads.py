"""Trained models without their metadata, given the outputs of other projects' exporters."""

import numpy as np
import onnx

from tests.onnx_models import parse

_COMMON = """
    t = Transpose<perm=[0,2,1]>(raw)  centre, probabilities = Split<axis=2>(t, parts)
    corners = MatMul(centre, to_corners)  best = ReduceMax(probabilities, last)
    index = ArgMax<axis=2>(probabilities)  label = Cast<to=1>(index)  fractions = Div(corners, side)
    rest = Sub(one, best)  person = Gather<axis=2>(probabilities, first)  sure = Div(best, best)
"""
_SOFTMAX = "all = Concat<axis=2>(rest, probabilities) sum = ReduceSum(all, last) scores = Div(all, sum) "
HEADS = {
    "deepstream 2023": ("deepstream", "output", "output = Concat<axis=2>(centre, best, label)"),
    "deepstream 2024": ("deepstream", "output", "output = Concat<axis=2>(corners, best, label)"),
    "deepstream three": (
        "deepstream",
        "boxes; scores; int64[] classes",
        "boxes = Identity(centre) scores = Identity(best) classes = Identity(index)",
    ),
    "deepstream three corners": (
        "deepstream",
        "a; b; c",
        "a = Identity(corners) b = Identity(label) c = Identity(best)",
    ),
    "yolov8 turned": ("yolov8", "y", "y = Identity(t)"),
    "yolov8 of one class": ("yolov8", "y", "y = Concat<axis=2>(centre, person)"),
    "yolov8 of two classes": (
        "yolov8",
        "y",
        "two = Gather<axis=2>(probabilities, both) y = Concat<axis=2>(centre, two)",
    ),
    "yolov6": ("yolov5", "y", "y = Concat<axis=2>(centre, sure, probabilities)"),
    "objectness and one class": ("yolov5", "y", "y = Concat<axis=2>(centre, person, sure)"),
    "yolov9": ("yolov8", "output0; main", "output0 = Mul(raw, half) main = Identity(raw)"),
    "yolov4": (
        "yolov4",
        "boxes; confs",
        "boxes = Unsqueeze(fractions, last) confs = Identity(probabilities)",
    ),
    "yolo-nas": ("yolo-nas", "a; b", "a = Identity(corners) b = Identity(probabilities)"),
    "ssd": ("ssd", "scores; boxes", _SOFTMAX + "boxes = Identity(fractions)"),
}
"""The layout, outputs and last operators of each form."""


def with_head(source, form):
    model, (_, outputs, body) = onnx.load(source), HEADS[form]
    constants = {
        "parts": [4, 80],
        "to_corners": [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]],
        **{"side": 640.0, "one": 1.0, "half": 0.5, "first": [0], "both": [0, 56], "last": [2]},
    }
    head = parse(
        f"raw = Identity({model.graph.output[0].name}) {_COMMON} {body}", outputs=outputs, **constants
    )
    return _joined(model, head)


def yolox_with(source, classes, decoded):
    """YOLOX-nano with only its first classes, and perhaps with its decoding."""
    model = onnx.load(source)
    cells = np.array(
        [(x, y, s) for s in (8, 16, 32) for y in range(416 // s) for x in range(416 // s)], float
    )
    body = f"kept = Gather<axis=2>({model.graph.output[0].name}, columns)"
    body += f" a, b, c = Split<axis=2, split=[2, 2, {1 + classes}]>(kept)"
    body += " e = Add(a, cell) f = Mul(e, stride) g = Exp(b) h = Mul(g, stride)"
    body += f" y = Concat<axis=2>({'f, h' if decoded else 'a, b'}, c)"
    return _joined(model, parse(body, columns=np.arange(5 + classes), cell=cells[:, :2], stride=cells[:, 2:]))


def _joined(model, head):
    model.ClearField("metadata_props")
    model.graph.ClearField("output")
    for part in ("node", "initializer", "output"):
        getattr(model.graph, part).extend(getattr(head.graph, part))
    return model
