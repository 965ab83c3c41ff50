"""Exports with a dynamic height and width, and images of many shapes."""

import json

import numpy as np
import onnx
import PIL.Image
from onnx import helper

from harness.data.scenes import scene_files
from tests.exported_heads import STRIDES, detector
from tests.onnx_models import parse, save

_ANY = "float[n,3,h,w] x"
_POINTS = """
    shape# = Shape(f#)  rows# = Gather(shape#, i2)  columns# = Gather(shape#, i3)  grid# = Shape<start=2>(f#)
    real_rows# = Cast<to=1>(rows#)  real_columns# = Cast<to=1>(columns#)
    ys# = Range(half, real_rows#, one)  xs# = Range(half, real_columns#, one)  down# = Unsqueeze(ys#, last)
    y# = Expand(down#, grid#)  x# = Expand(xs#, grid#)  ry# = Reshape(y#, line)  rx# = Reshape(x#, line)
    points# = Concat<axis=0>(rx#, ry#)  none# = Mul(rx#, zero)  strides# = Add(none#, stride#)
"""


def dynamic_yolov8():
    """As Ultralytics exports it: the anchor points are made from the shapes of the neck's tensors."""
    model, _ = detector("yolov8", classes=3)
    start = "".join(_POINTS.replace("#", str(stride)) for stride in STRIDES)
    end = "".join(f" {x} = Concat<axis=1>({x}8, {x}16, {x}32)" for x in ("points", "strides"))
    numbers = {"i2": np.int64(2), "i3": np.int64(3), "half": 0.5, "one": 1.0, "zero": 0.0, "line": [1, -1]}
    shapes = {"flat": [0, 0, -1], "bins": [0, 4, 16, -1], "sides": [0, 4, -1]}
    points = parse(start + end, _ANY, **numbers, **shapes)
    nodes = list(model.graph.node)
    for node in nodes:
        node.input[:] = ["flat" if name.startswith("flat") else name for name in node.input]
    place = next(index for index, node in enumerate(nodes) if node.output[0] == "boxes")
    kept = [x for x in model.graph.initializer if x.name not in ("points", "strides", *shapes)]
    nodes[place:place] = points.graph.node
    graph = helper.make_graph(
        nodes, "g", points.graph.input, model.graph.output, [*kept, *points.graph.initializer]
    )
    return helper.make_model(graph, opset_imports=model.opset_import, ir_version=8)


def pooled_queries(side_input=False):
    """It has six rows at any size, with boxes in fractions, or in the pixels that a second input gives."""
    rng = np.random.default_rng(0)
    body = """
        c = Conv<strides=[4,4]>(x, w)  r = Relu(c)  m = GlobalAveragePool(r)  f = Flatten(m)
        a = MatMul(f, to_boxes)  b = Reshape(a, rows)  s = Sigmoid(b)
        k = MatMul(f, to_scores)  logits = Reshape(k, rows)
    """
    if side_input:
        body += """
            sides = Cast<to=1>(orig_target_sizes)  both = Concat<axis=1>(sides, sides)
            unit = Unsqueeze(both, second)  pred_boxes = Mul(s, unit)
        """
    weights = {"w": (8, 3, 4, 4), "to_boxes": (8, 24), "to_scores": (8, 18)}
    return parse(
        body + "pred_boxes = Identity(s)" * (not side_input),
        _ANY + ", int64[n,2] orig_target_sizes" * side_input,
        "logits; pred_boxes",
        rows=[0, 6, -1],
        second=[1],
        **{name: rng.normal(0, 0.3, shape) for name, shape in weights.items()},
    )


def person_detector(shared, folder):
    """YOLO11n-pose, without its keypoints."""
    model = onnx.load(shared / "models/modern/yolo11n-pose.onnx")
    del model.graph.node[-1].input[-1]
    model.graph.output[0].CopyFrom(helper.make_tensor_value_info("output0", onnx.TensorProto.FLOAT, None))
    helper.set_model_props(model, {"names": "{0: 'person'}"})
    onnx.save(model, folder / "people.onnx")
    return folder / "people.onnx"


RANGE = {"min": 1, "opt": 2, "max": 2, "min_size": 64, "opt_size": 128, "max_size": "224x160"}
QUERIES = {"boxes": ["pred_boxes", 0], "scores": ["logits", 0], "activation": "sigmoid", "nms": False}
QUERIES |= {"box_format": "centre", "preprocess": {"resize": "stretch"}}
IDS = {"category_ids": [1, 2, 3]}
MODELS = {
    "darknet": lambda folder: {"name": "shapes-tiny"},
    "yolov8": lambda folder: {"path": save(dynamic_yolov8(), folder), "layout": "yolov8", **IDS},
    "fractions": lambda folder: {
        "path": save(pooled_queries(), folder),
        "layout": {**QUERIES, "normalised": True},
        **IDS,
    },
    "side input": lambda folder: {"path": save(pooled_queries(True), folder), "layout": QUERIES, **IDS},
}


SHAPES = [(256, 128), (128, 256), (256, 256), (256, 128), (256, 192), (128, 256), (256, 128)]


def images_of_many_shapes(folder):
    scenes, records = sorted(scene_files()[1].glob("*.png")), []
    for index, (width, height) in enumerate(SHAPES):
        PIL.Image.open(scenes[index]).resize((width, height)).save(folder / f"{index}.png")
        records.append({"id": index, "file_name": f"{index}.png", "width": width, "height": height})
    truth = json.loads(scene_files()[0].read_bytes())
    boxes = [{"id": 1, "image_id": 0, "category_id": 1, "bbox": [5, 5, 40, 40], "area": 1600, "iscrowd": 0}]
    (folder / "truth.json").write_text(json.dumps({**truth, "images": records, "annotations": boxes}))
    return {"annotations": folder / "truth.json", "images": folder}
