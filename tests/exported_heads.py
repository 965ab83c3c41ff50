"""Small detectors with random weights, which end as each family's exporter makes them end."""

import numpy as np

from tests.onnx_models import HEIGHT, WIDTH, parse

STRIDES = (8, 16, 32)
ANCHORS = np.array(
    [[[10, 13], [16, 30], [33, 23]], [[30, 61], [62, 45], [59.5, 9]], [[16, 90], [56, 8], [7, 6]]]
)
_BODY = """
    c0 = Conv<strides=[2,2], pads=[1,1,1,1], kernel_shape=[3,3]>(x, w0, b0)
    s0 = Sigmoid(c0)  a0 = Mul(c0, s0)
    c1 = Conv<strides=[4,4], pads=[1,1,1,1], kernel_shape=[3,3]>(a0, w1)  f8 = Relu(c1)
    f16 = MaxPool<kernel_shape=[2,2], strides=[2,2]>(f8)
    f32 = MaxPool<kernel_shape=[2,2], strides=[2,2]>(f16)
"""
_ANCHORED = """
    r# = Reshape(h#_0, planes#)  t# = Transpose<perm=[0,1,3,4,2]>(r#)  p# = Sigmoid(t#)
    xy#, wh#, rest# = Split<axis=4>(p#, parts)  twice# = Mul(xy#, two)  moved# = Add(twice#, cells#)
    centre# = Mul(moved#, stride#)  root# = Mul(wh#, two)  square# = Pow(root#, two)
    size# = Mul(square#, anchors#)
    all# = Concat<axis=4>(centre#, size#, rest#)  rows# = Reshape(all#, table)
"""
_APART = "box# = Reshape(h#_0, flat#)  logit# = Reshape(h#_1, flat#)"
_JOINED = "both# = Reshape(h#_0, flat#)  box#, logit# = Split<axis=1>(both#, halves)"
_GRID = """
    o# = Sigmoid(h#_2)  k# = Sigmoid(h#_0)  all# = Concat<axis=1>(h#_1, o#, k#)  rows# = Reshape(all#, flat#)
"""
_GATHERED = """
    boxes = Concat<axis=2>(box8, box16, box32)  logits = Concat<axis=2>(logit8, logit16, logit32)
    p = Sigmoid(logits)
"""
_DFL = """
    binned = Reshape(boxes, bins)  turned = Transpose<perm=[0,2,1,3]>(binned)
    shares = Softmax<axis=1>(turned)  means = Conv(shares, steps)  distances = Reshape(means, sides)
"""
_CORNERS = """
    lt, rb = Split<axis=1>(distances)  low = Sub(points, lt)  high = Add(points, rb)
    cells = Concat<axis=1>(low, high)  corners = Mul(cells, strides)
"""
_CENTRES = """
    sum = Add(low, high)  middle = Div(sum, two)  size = Sub(high, low)  both = Concat<axis=1>(middle, size)
    pixels = Mul(both, strides)  y = Concat<axis=1>(pixels, p)
"""
_ROWS = "by_box = Transpose<perm=[0,2,1]>(corners)  scores = Transpose<perm=[0,2,1]>(p) "
_BEST = """
    best = ReduceMax<axes=[2]>(scores)  index = ArgMax<axis=2>(scores)  label = Cast<to=1>(index)
    y = Concat<axis=2>(by_box, best, label)
"""
_TOP = """
    every = Flatten(scores)  best, place = TopK(every, top)  row = Div(place, classes)
    kind = Mod(place, classes)
    rows = Unsqueeze(row, last)  four = Tile(rows, wide)  chosen = GatherElements<axis=1>(by_box, four)
    real = Cast<to=1>(kind)  label = Unsqueeze(real, last)  score = Unsqueeze(best, last)
    y = Concat<axis=2>(chosen, score, label)
"""
_PLAIN = _GATHERED + "distances = Identity(boxes)" + _CORNERS
FAMILIES = {
    "yolov5": ("yolov5", lambda k: [3 * (5 + k)], _ANCHORED, "y = Concat<axis=1>(rows8, rows16, rows32)"),
    "yolov8": ("yolov8", lambda k: [64, k], _APART, _GATHERED + _DFL + _CORNERS + _CENTRES),
    "one output a level": ("yolov8", lambda k: [64 + k], _JOINED, _GATHERED + _DFL + _CORNERS + _CENTRES),
    "deepstream": ("deepstream", lambda k: [64, k], _APART, _GATHERED + _DFL + _CORNERS + _ROWS + _BEST),
    "yolov10": ("end2end", lambda k: [64, k], _APART, _GATHERED + _DFL + _CORNERS + _ROWS + _TOP),
    "yolo26": ("end2end", lambda k: [4, k], _APART, _PLAIN + _ROWS + _TOP),
    "yolox": (
        "yolox",
        lambda k: [k, 4, 1],
        _GRID,
        "all = Concat<axis=2>(rows8, rows16, rows32)  y = Transpose<perm=[0,2,1]>(all)",
    ),
}
"""Each one's layout, the channels of a level's convolutions, its operators for each level, and its last."""


def detector(family, classes=5, change=("", ""), **changed):
    """Return the export and its layout. `change` replaces some of its text, and `changed` its constants."""
    layout, widths, each, end = FAMILIES[family]
    rng, body, points = np.random.default_rng(0), _BODY, []
    constants = {"w0": rng.normal(0, 0.5, (16, 3, 3, 3)), "b0": rng.normal(0, 0.2, 16)}
    constants |= {"w1": rng.normal(0, 0.15, (32, 16, 3, 3))}
    for stride, anchors in zip(STRIDES, ANCHORS, strict=True):
        grid = HEIGHT // stride, WIDTH // stride
        for index, width in enumerate(widths(classes)):
            body += f" h{stride}_{index} = Conv(f{stride}, w{stride}_{index}, b{stride}_{index})"
            constants[f"w{stride}_{index}"] = rng.normal(0, 0.1, (width, 32, 1, 1))
            constants[f"b{stride}_{index}"] = biases = np.full(width, 1.5 if width == 4 else -2.0)
            if width >= 64 and not index and each != _ANCHORED:
                biases[:64] = np.tile(-0.7 * np.arange(16), 4)  # Short distances, as a trained model's are.
        body += " " + each.replace("#", str(stride))
        cells = np.indices(grid)[::-1]
        points.append(np.vstack([cells.reshape(2, -1) + 0.5, np.full(cells[0].size, stride)]))
        own = {"planes": [1, 3, -1, *grid], "flat": [1, -1, cells[0].size], "stride": float(stride)}
        own |= {"cells": cells.transpose(1, 2, 0) - 0.5, "anchors": anchors[:, None, None]}
        constants |= {f"{name}{stride}": value for name, value in own.items()}
    constants |= {
        **{"two": 2.0, "parts": [2, 2, classes + 1], "table": [1, -1, classes + 5], "halves": [64, classes]},
        **{"bins": [1, 4, 16, -1], "steps": np.arange(16.0).reshape(1, 16, 1, 1), "sides": [1, 4, -1]},
        **{"points": np.hstack(points)[:2], "strides": np.hstack(points)[2], "classes": np.int64(classes)},
        **{"top": [50], "last": [-1], "wide": [1, 1, 4]},
    }
    text = f"{body} {end}"
    assert change[0] in text
    return parse(text.replace(*change), **constants | changed), layout
