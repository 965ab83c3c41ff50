"""The CUDA programs in `plugins/`, specialised for a model."""

import math

from harness.detect.head import Head, Thresholds
from harness.detect.preprocess import LETTERBOX_FILL, Preprocess
from harness.errors import InputError
from harness.gpu.program import Constant, Launch, Output, Plugin, Program, aligned, literal

_WARP = 32
_MAX_CANDIDATES = 2**31  # A candidate's index is half of its 64-bit sort key.


def preprocess_program(preprocess: Preprocess) -> Program:
    channels, height, width = preprocess.shape
    constants = {"WIDTH": width, "HEIGHT": height, "CHANNELS": channels, "FILL": LETTERBOX_FILL}
    return Program("preprocess.cu", constants, (Launch("preprocess", math.ceil(width * height / 256), 256),))


def yolo_plugin(head: Head, thresholds: Thresholds) -> Plugin:
    planes, blocks, boxes = [], 0, 0
    for index, grid in enumerate(head.grids):
        cells = grid.rows * grid.columns
        for slot, anchor in enumerate(grid.anchors):
            layout = (blocks, index, boxes, slot, len(grid.anchors), cells, grid.columns)
            sizes = map(float, (grid.cell_width, grid.cell_height, *anchor, grid.scale_xy))
            planes.append("{" + ", ".join(map(literal, (*layout, *sizes, grid.new_coords))) + "}")
            blocks += math.ceil(cells / _WARP)
        boxes += grid.boxes
    if boxes * head.classes > _MAX_CANDIDATES:
        raise InputError(
            f"{boxes} boxes of {head.classes} classes are more than {_MAX_CANDIDATES} scores an image"
        )

    workspace = aligned(16 + 16 * boxes + 8 * boxes * head.classes)
    constants: dict[str, Constant] = {
        "INPUTS": len(head.grids),
        "WORKSPACE_BYTES": workspace,
        "PLANE_LIST": ", ".join(planes),
        "BOXES": boxes,
        "CLASSES": head.classes,
        "MAX_DETECTIONS": thresholds.max_detections,
        "SCORE_THRESHOLD": float(thresholds.score),
        "IOU_THRESHOLD": float(thresholds.iou),
        "DIOU": head.diou_beta is not None,
        "DIOU_BETA": float(head.diou_beta or 0),
    }
    launches = (Launch("reset", 1, 1), Launch("scan", blocks, 8 * _WARP), Launch("select_boxes", 1, _WARP**2))
    rows = thresholds.max_detections
    outputs = (
        Output("counts", (1,), "int32"),
        Output("boxes", (rows, 4), "float32"),
        Output("scores", (rows,), "float32"),
        Output("classes", (rows,), "int32"),
    )
    return Plugin(Program("yolo.cu", constants, launches), outputs, workspace)
