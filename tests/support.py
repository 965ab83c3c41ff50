import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnxruntime

from harness.detect.head import Head, YoloGrid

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
        raw = rng.normal(mean, spread, (batch, len(grid.anchors), 5 + head.classes, *shape[1:]))
        raw[:, :, :4] = rng.normal(0, 0.5, raw[:, :, :4].shape)
        outputs.append(
            (1 / (1 + np.exp(-raw)) if grid.new_coords else raw).reshape(batch, *shape).astype(np.float32)
        )
    return outputs
