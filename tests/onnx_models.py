"""Small ONNX exports, written in ONNX's text format."""

import numpy as np
import onnx
from onnx import numpy_helper

WIDTH, HEIGHT = 96, 64
CELLS = 8 * 12 + 4 * 6 + 2 * 3
OBJECTS = [((10, 20, 50, 44), 0.9, 2), ((12, 20, 52, 44), 0.8, 2), ((60, 8, 90, 30), 0.6, 0)]
"""Corners in network pixels, score and class, of 5. The second overlaps the first."""


def parse(body, inputs=f"float[1,3,{HEIGHT},{WIDTH}] x", outputs="y", opset=17, metadata=None, **constants):
    declared = ", ".join(name if "[" in name else f"float[] {name}" for name in outputs.split("; "))
    model = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": {opset}, "custom": 1]> g ({inputs}) => ({declared}) {{ {body} }}'
    )
    for name, value in constants.items():
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        model.graph.initializer.append(numpy_helper.from_array(array, name))
    onnx.helper.set_model_props(model, metadata or {})
    return model


def save(model, folder, name="model.onnx", **options):
    onnx.save(model, folder / name, **options)
    return folder / name


def constant_export(tables, **options):
    """An export with these outputs, whatever the image."""
    body = "m = ReduceMean(x)  c = Conv(m, zero)  z = Reshape(c, one) "
    body += " ".join(f"{name} = Add(t{index}, z)" for index, name in enumerate(tables))
    values = {f"t{index}": np.float32(table)[None] for index, table in enumerate(tables.values())}
    return parse(body, outputs="; ".join(tables), zero=np.zeros((1, 1, 1, 1)), one=[1], **values, **options)


def planted(form):
    """Return outputs that hold `OBJECTS` in one form of a layout."""
    rows = {"yolov5": 3 * CELLS, "yolov8": CELLS, "yolox": CELLS}.get(form, 100)
    places = [rows - 5, 100 % rows, 7]  # For YOLOX, one in each grid.
    corners, score, label = np.zeros((rows, 4)), np.zeros((rows, 1)), np.zeros((rows, 1))
    classes = np.full((rows, 5), 1e-9)
    for place, (box, value, index) in zip(places, OBJECTS, strict=True):
        corners[place], score[place], label[place], classes[place, index] = box, value, index, value
    centred = np.hstack([(corners[:, :2] + corners[:, 2:]) / 2, corners[:, 2:] - corners[:, :2]])
    fractions = centred / (WIDTH, HEIGHT, WIDTH, HEIGHT)
    cells = [(x, y, s) for s in (8, 16, 32) for y in range(HEIGHT // s) for x in range(WIDTH // s)]
    x, y, stride = np.array(cells).T[:, :, None]
    return {
        "deepstream": lambda: {"output": np.hstack([corners, score, label])},
        "end2end": lambda: {"output0": np.hstack([corners, score, label])},
        "yolov5": lambda: {"output0": np.hstack([centred, np.sqrt(score), np.sqrt(classes)]), "raw": classes},
        "yolov8": lambda: {"output0": np.hstack([centred, classes]).T},
        "yolox": lambda: {
            "output": np.hstack(
                [
                    centred[:, :2] / stride - np.hstack([x, y]),
                    np.log(np.maximum(centred[:, 2:], 1) / stride),
                    np.sqrt(score),
                    np.sqrt(classes),
                ]
            )
        },
        "detr": lambda: {"logits": np.log(np.hstack([classes, 1 - score])) + 3, "pred_boxes": fractions},
        "detr unnamed": lambda: {"a": fractions, "b": np.log(np.hstack([classes, 1 - score]))},
        "rtdetr": lambda: {"logits": np.log(classes / (1 - classes)), "boxes": fractions},
        "rtdetr deployed": lambda: {"labels": label[:, 0], "boxes": corners, "scores": score[:, 0]},
        "rtdetr scores": lambda: {"output0": np.hstack([fractions, classes])},
        "rtdetr labels": lambda: {"output0": np.hstack([fractions, score, label])},
    }[form]()


FORMS = (
    "deepstream", "end2end", "yolov5", "yolov8", "yolox", "detr", "detr unnamed", "rtdetr", "rtdetr deployed",
    "rtdetr scores", "rtdetr labels",
)  # fmt: skip


def tiny_end2end(opset=18):
    """A convolution, decoding to large coordinates, and a top-k over boxes and classes, as in YOLOv10."""
    rng = np.random.default_rng(0)
    body = """
        c = Conv<strides=[8,8], kernel_shape=[8,8]>(x, w)  r = Reshape(c, rows)
        t = Transpose<perm=[0,2,1]>(r)
        s = Sigmoid(t)  b, p = Split<axis=2, num_outputs=2>(s)  g = Add(b, grid)
        f = Flatten(p)  v, i = TopK(f, k)  row = Div(i, four)  kind = Mod(i, four)
        u = Unsqueeze(row, last)  e = Expand(u, wide)  boxes = GatherElements<axis=1>(g, e)
        label = Cast<to=1>(kind)  l = Unsqueeze(label, last)  q = Unsqueeze(v, last)
        y = Concat<axis=2>(boxes, q, l)
    """
    grid = 4000 + np.arange(96)[:, None] * 10.0 + (0, 0, 5, 5)
    constants = {"rows": [1, 8, -1], "k": [20], "four": np.int64(4), "last": [-1], "wide": [1, 20, 4]}
    return parse(body, opset=opset, w=rng.normal(0, 0.1, (8, 3, 8, 8)), grid=grid, **constants)
