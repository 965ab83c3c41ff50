"""Small exports with random weights that find masks or keypoints, and scenes to score them on."""

import json

import numpy as np
import onnx
import PIL.Image
import polars as pl
from hotcoco import mask as rle

from harness.backends.base import Pipeline
from harness.backends.onnxruntime import SessionDetector
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.tasks.boxes.head import Thresholds
from tests.exported_heads import STRIDES, detector
from tests.onnx_models import CELLS, HEIGHT, WIDTH, parse
from tests.support import BRIEF

CLASSES = 3
_GATHERED = " ".join(f"e{x} = Conv(f{x}, we{x})  r{x} = Reshape(e{x}, flat{x})" for x in STRIDES)
_GATHERED += " raw = Concat<axis=2>(r8, r16, r32) "
_PROTOTYPES = """ m = Conv<strides=[2,2], pads=[1,1,1,1]>(a0, wm)  gate = Sigmoid(m)  maps = Mul(m, gate)
    extra = Identity(raw) """
_POINTS = """ each = Reshape(raw, by_point)  xy, seen = Split<axis=2>(each, two_one)  grown = Mul(xy, gain)
    moved = Add(grown, origins)  placed = Mul(moved, strides)  chance = Sigmoid(seen)
    whole = Concat<axis=2>(placed, chance)  extra = Reshape(whole, by_cell) """
_PICKED = """ turned_extra = Transpose<perm=[0,2,1]>(extra)  wide_rows = Tile(rows, widths)
    picked = GatherElements<axis=1>(turned_extra, wide_rows)
    y = Concat<axis=2>(chosen, score, label, picked)"""


def ultralytics(task, end2end=False, points=5, metadata=True, gain=2.0, offset=0.0):
    rng, count = np.random.default_rng(1), 32 if task == "segment" else 3 * points
    cells = [np.indices((HEIGHT // x, WIDTH // x))[::-1].reshape(2, -1) for x in STRIDES]
    constants = {f"we{x}": rng.normal(0, 0.1, (count, 32, 1, 1)) for x in STRIDES}
    constants |= {
        "wm": rng.normal(0, 0.1, (32, 16, 3, 3)),
        "gain": gain,
        "origins": np.hstack(cells) + offset,
    }
    constants |= {
        "by_point": [1, points, 3, -1],
        "two_one": [2, 1],
        "by_cell": [1, -1, CELLS],
        "widths": [1, 1, count],
    }
    extra = _GATHERED + (_PROTOTYPES if task == "segment" else _POINTS)
    change = "y = Concat<axis=1>(pixels, p)", extra + "y = Concat<axis=1>(pixels, p, extra)"
    if end2end:
        change = "y = Concat<axis=2>(chosen, score, label)", extra + _PICKED
    model, _ = detector("yolo26" if end2end else "yolov8", CLASSES, change, **constants)
    if task == "segment":
        model.graph.output.append(onnx.helper.make_tensor_value_info("maps", onnx.TensorProto.FLOAT, None))
    stored = {
        "task": task,
        "end2end": str(end2end),
        **({"kpt_shape": f"[{points}, 3]"} if task == "pose" else {}),
    }
    onnx.helper.set_model_props(model, stored if metadata else {})
    return model


def with_ultralytics_nms(task, most=20):
    """As `nms=True` makes it: the best class of each box, with its other values behind."""
    model, count = ultralytics(task), 32 if task == "segment" else 15
    body = """t = Transpose<perm=[0,2,1]>(table)  rows = Squeeze(t, zero)
        c, s, e = Split<axis=1>(rows, parts)
        b = MatMul(c, to_corners)  k = ArgMax<axis=1>(s)  v = GatherElements<axis=1>(s, k)
        real = Cast<to=1>(k)
        all = Concat<axis=1>(b, v, real, e)  shift = Mul(real, far)  moved = Add(b, shift)
        boxes = Unsqueeze(moved, zero)  line = Reshape(v, lined)
        kept = NonMaxSuppression(boxes, line, most, iou, score)  order = Gather<axis=1>(kept, two)
        found = GatherND(all, order)  filled = Concat<axis=0>(found, zeros)
        cut = Slice(filled, zero, most, zero)  out = Reshape(cut, padded)"""
    constants = {"zero": [0], "two": [2], "parts": [4, CLASSES, count], "lined": [1, 1, -1], "far": 4096.0}
    constants |= {"most": [most], "iou": [0.6], "score": [0.001], "padded": [1, most, 6 + count]}
    constants |= {"to_corners": [[1, 0, 1, 0], [0, 1, 0, 1], [-0.5, 0, 0.5, 0], [0, -0.5, 0, 0.5]]}
    end = parse(
        body,
        "float[] table",
        f"float[1,{most},{6 + count}] out",
        zeros=np.zeros((most, 6 + count)),
        **constants,
    )
    end = onnx.compose.add_prefix(end, "end_").graph
    model.graph.node.extend([onnx.helper.make_node("Identity", ["y"], ["end_table"]), *end.node])
    model.graph.initializer.extend(end.initializer)
    model.graph.output[0].CopyFrom(end.output[0])
    return model


def rfdetr(queries=6):
    rng = np.random.default_rng(0)
    body = """c = Conv<strides=[4,4]>(x, w)  masks = Tanh(c)  m = ReduceMean<axes=[2,3]>(masks)
        q = Reshape(m, column)  z = Mul(q, small)  dets = Add(z, boxes)  labels = Add(z, logits)"""
    boxes = np.hstack([rng.uniform(0.3, 0.7, (queries, 2)), rng.uniform(0.1, 0.4, (queries, 2))])
    logits = rng.normal(-4, 1, (queries, CLASSES)) + 4 * np.eye(queries, CLASSES)
    weights = rng.normal(0, 0.3, (queries, 3, 4, 4))
    return parse(
        body,
        outputs="dets; labels; masks",
        w=weights,
        column=[1, -1, 1],
        small=0.01,
        boxes=boxes,
        logits=logits,
    )


def _hull(mask):
    """Yield the polygon along the top and the foot of a mask's columns, unless it is tiny."""
    if len(columns := np.flatnonzero(mask.any(axis=0))) > 2:
        top, foot = mask[:, columns].argmax(axis=0), len(mask) - mask[::-1, columns].argmax(axis=0)
        yield np.column_stack([np.r_[columns, columns[::-1]] + 0.5, np.r_[top, foot[::-1]]]).ravel().tolist()


def labelled_scenes(folder, path):
    """Return an experiment on random images, model-labelled from the export's best detections."""
    model, images, objects = load_model(ModelFiles(path)), [], []
    pipeline = Pipeline(model.preprocess, model.head, Thresholds(max_detections=8), 1)
    network = SessionDetector(model.serialised(), pipeline)
    for number in range(1, 13):
        rng = np.random.default_rng(number)
        image = rng.integers(0, 256, (6 + number % 3, 12, 3), np.uint8).repeat(20, axis=0).repeat(20, axis=1)
        PIL.Image.fromarray(image).save(folder / f"{number}.png")
        images.append({"id": number, "file_name": f"{number}.png", "width": 240, "height": len(image)})
        (found,) = network.detect([image])
        for box, label, detail in zip(
            found.boxes.tolist(), found.classes.tolist(), found.details, strict=True
        ):
            record = {"id": len(objects) + 1, "image_id": number, "category_id": label + 1, "bbox": box}
            record |= {"iscrowd": 0, "area": 0.53 * box[2] * box[3]}
            if pipeline.task.name == "keypoints":
                points = np.hstack(
                    [detail[:, :2] + rng.normal(0, 1.5, (len(detail), 2)), [[2]] * len(detail)]
                )
                objects += [record | {"keypoints": points.ravel().tolist(), "num_keypoints": len(detail)}] * (
                    min(box[2:]) > 0
                )
            else:
                objects += [
                    record | {"segmentation": [x]} for x in _hull(rle.decode(pipeline.task.as_coco(detail)))
                ]
    categories = [{"id": number, "name": name} for number, name in enumerate("abc", start=1)]
    content = {"info": {}, "images": images, "annotations": objects, "categories": categories}
    (folder / "truth.json").write_text(json.dumps(content))
    dataset = {"annotations": folder / "truth.json", "images": folder}
    return {"models": [{"path": path, "names": [*"abc"], "sigmas": 0.1}], "dataset": dataset, "timing": BRIEF}


def stored_results(folder, trial):
    """Return a trial's detections as COCO results."""
    results = pl.read_parquet(folder / "trials" / trial / "detections.parquet").to_dicts()
    for x in results:
        x["bbox"] = [x[key] for key in ("x", "y", "width", "height")]
        if "mask" in x:
            x["segmentation"] = {"size": [x["mask_height"], x["mask_width"]], "counts": x["mask"]}
    return results
