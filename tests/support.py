import struct
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnxruntime

from harness.detect.head import Head, YoloGrid
from harness.detect.ssd import DetectionPostProcess

ROOT = Path(__file__).parent.parent
SHAPES_CFG = ROOT / "harness/models/embedded/shapes-tiny.cfg"
BRIEF = {"images": 4, "warmup_seconds": 0, "samples": 3}
"""Timing settings for tests that are not about time."""
DARKNET_AP = {"yolo-fastest-1.1": 0.1403, "yolo-fastest-1.1-xl": 0.1956, "yolov3-tiny": 0.1969}
"""From Darknet's `detector valid` and pycocotools, on the 206 shared images."""


def cli(*arguments, cwd=None, status=0):
    command = [sys.executable, "-m", "harness", *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, cwd=cwd)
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
