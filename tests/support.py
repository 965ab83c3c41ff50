import shutil
import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime
import PIL.Image

from harness.data.scenes import scene_files
from harness.models.darknet.activations import ACTIVATIONS
from harness.models.formats import format_of
from harness.models.model import ModelFiles
from harness.tasks.boxes.head import Head, YoloGrid
from harness.tasks.boxes.ssd import DetectionPostProcess

ROOT = Path(__file__).parent.parent
SHAPES_CFG = ROOT / "harness/models/embedded/shapes-tiny.cfg"
SSD_FILES = ROOT / "tests/data/ssd"
"""Written by tools/make_ssd_fixtures.py."""
BRIEF = {"images": 4, "warmup_seconds": 0, "samples": 3}
"""Timing settings for tests that are not about time."""
DARKNET_AP = {"yolo-fastest-1.1": 0.1403, "yolo-fastest-1.1-xl": 0.1956, "yolov3-tiny": 0.1969}
"""From Darknet's `detector valid` and pycocotools, on the 206 shared images."""
OTHER_AP = {"yolox-nano": (0.2891, 0.003), "ssd-mobilenet-v1": (0.1825, 0.01)}
"""With a tolerance: from ONNX Runtime with OpenCV, and from LiteRT in uint8, on the same images."""
MODERN_AP = {"yolov8n": 0.3909, "yolo26n": 0.3970, "deimv2_atto": 0.2573}
"""From ONNX Runtime with each project's own preprocessing, on the same images."""
TASK_AP = {
    "yolov8n-seg.onnx": ("mask_ap", 0.2371, 0.003),
    "yolo11n-pose.onnx": ("keypoint_ap", 0.4688, 0.005),
    "yolo11n-pose-nms.onnx": ("keypoint_ap", 0.4044, 0.005),
}
"""From ONNX Runtime with Ultralytics' code and pycocotools: the field, its value and the tolerance."""


def task_experiment(shared, name, **sections):
    kind = "person_keypoints" if "pose" in name else "instances"
    dataset = {
        "annotations": shared / f"coco/annotations/{kind}_val2017_subset.json",
        "images": shared / "coco/val2017",
    }
    return {"models": [shared / "models/modern" / name], "dataset": dataset, **sections}


def cli(*arguments, cwd=None, status=0, **options):
    command = [sys.executable, "-m", "harness", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd, **options)
    assert "Traceback" not in result.stderr, result.stderr
    assert result.returncode == status, result.stderr
    return result


def small_experiment(**changes):
    return {
        "models": ["shapes-tiny"],
        "dataset": {"name": "shapes", "limit": 10},
        "timing": BRIEF,
        **changes,
        "sweep": {"backend": "onnxruntime", **changes.get("sweep", {})},
    }


def write_weights(path, values, old_header=False):
    header = struct.pack("<4i", 0, 1, 0, 0) if old_header else struct.pack("<3iQ", 0, 2, 5, 0)
    path.write_bytes(header + np.asarray(values, "<f4").tobytes())
    return path


def every_layer_cfg():
    """A network with each kind of node that Darknet's layers and activations become."""
    layers = """[net] width=32 height=24 channels=3 [Focus] [conv] filters=8 size=3 pad=1 activation=leaky
        [deconv] filters=8 size=4 stride=2 padding=1 activation=linear [batchnorm]
        [upsample] stride=-2 [reorg] stride=2
        [maxpool] maxpool_depth=1 out_channels=8 [local_avgpool] size=2 stride=1 [upsample] [reorg3d] stride=2
        [conv] filters=8 activation=linear [shortcut] from=-4 weights_type=per_channel
        weights_normalization=relu
        [implicit] filters=4 [route] layers=-2 [avgpool] [route] layers=-1,-3 [conv] filters=8
        [scale_channels] from=-6"""
    trunk = layers.count("[") - 2
    names = [name for name in ACTIVATIONS if name != "linear"]
    layers += "".join(f" [route] layers={trunk} [activation] activation={name}" for name in names)
    layers += f" [route] layers={','.join(str(trunk + 2 + 2 * index) for index in range(len(names)))}"
    return "\n".join(f"{layers} [conv] filters=7 activation=linear [yolo] anchors=9,7 classes=2".split())


def run_graph(graph, tensor):
    serialised = graph if isinstance(graph, bytes) else graph.SerializeToString()
    return onnxruntime.InferenceSession(serialised).run(None, {"input": tensor})


def make_head(classes=80, sizes=((13, 13), (26, 26)), beta=None, **options):
    anchors = ((30.0, 40.0), (61.5, 45.0), (120.0, 190.0))
    grids = tuple(
        YoloGrid(rows, columns, 416 / columns, 416 / rows, anchors, **options) for rows, columns in sizes
    )
    return Head(grids, classes, beta)


def random_outputs(head, batch, seed=0, mean=-3.0, spread=2.0):
    """Raw heads whose boxes are near their anchors, with score logits from a normal distribution."""
    rng, outputs = np.random.default_rng(seed), []
    for grid, shape in zip(head.grids, head.shapes, strict=True):
        raw = rng.normal(
            mean, spread, (batch, len(grid.anchors), grid.box_entries + head.classes, *shape[1:])
        )
        geometry = np.s_[:, :, 0:8:2] if grid.kind == "gaussian" else np.s_[:, :, :4]
        raw[geometry] = rng.normal(0, 0.5, raw[geometry].shape)
        if grid.kind == "region":
            raw[:, :, 5:] -= mean
        activated = 1 / (1 + np.exp(-raw)) if grid.kind == "new_coords" else raw
        outputs.append(activated.reshape(batch, *shape).astype(np.float32))
    return outputs


def ssd_operator(**changes):
    return replace(DetectionPostProcess(10, 1, 1e-8, 0.6, 90, 10, 10, 5, 5), **changes)


def ssd_inputs(op, batch, boxes=1917, background=1, size=4, levels=256, seed=0):
    """Encodings, scores and anchors. Few levels of score, as from a uint8 model, give many ties."""
    rng = np.random.default_rng(seed)
    anchors = np.hstack([rng.random((boxes, 2)), rng.uniform(0.3, 0.9, (boxes, 2))])
    scores = np.floor(rng.random((batch, boxes, op.num_classes + background)) ** 8 * levels) / levels
    return [array.astype(np.float32) for array in (rng.normal(0, 1, (batch, boxes, size)), scores, anchors)]


def scenes_for_calibration(folder):
    """The last 40 scenes, which a data set with a `limit` leaves out."""
    for path in sorted(scene_files()[1].glob("*.png"))[-40:]:
        shutil.copy(path, folder)
    return folder


def black_images(folder):
    (folder := folder / "black").mkdir()
    PIL.Image.new("RGB", (96, 64)).save(folder / "0.png")
    return folder


def overflowing_shapes(folder, gain=50_000):
    """Return an entry for shapes-tiny with one channel louder after its first layer. It computes the same."""
    values = np.frombuffer(SHAPES_CFG.with_suffix(".weights").read_bytes()[20:], "<f4").copy()
    first, second = (x for x in format_of(SHAPES_CFG).outline(ModelFiles(SHAPES_CFG)).layers[:2])
    channels, filters = first.output[0], second.output[0]
    values[[0, channels]] *= gain  # Its shift and scale.
    kernel = values[first.weights + 4 * filters : first.weights + second.weights]
    kernel.reshape(filters, channels, -1)[:, 0] /= gain
    return {"name": "shapes-tiny", "weights": write_weights(folder / "loud.weights", values)}
