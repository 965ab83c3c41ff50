"""The CUDA programs in `plugins/`, specialised for a model. Each takes `float32` or `float16` input."""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import Literal

from harness.cuda.program import PACKED_FP16, Constant, Launch, Output, Plugin, Program, aligned, literal
from harness.support.errors import InputError
from harness.tasks.boxes.head import Head, Thresholds
from harness.tasks.boxes.levels import LevelHead, least_logit
from harness.tasks.boxes.ssd import DetectionPostProcess
from harness.tasks.boxes.table import Carried, Column, TableHead
from harness.tasks.preprocess import Preprocess

InputType = Literal["float32", "float16"]

# These mirror the constants of the same names in the CUDA sources.
_WARP, _SCAN_THREADS, _SELECT_THREADS, _SCORES_PER_THREAD, _ROWS_PER_WARP = 32, 256, 1024, 16, 4
_BLOCK_BOXES, _SHORTLIST, _SHORTLIST_BYTES = 128, 4096, 32
_RIVAL_BLOCKS, _SECOND_RIVAL_BLOCKS = 256, 128
_CROWDED_BELOW, _FEW_BOXES = 0.05, 4096
"""With a higher score threshold or fewer boxes, too few candidates overlap for thinning them out to pay."""
_MAX_SCORES = 2**31  # A candidate's index is half of its 64-bit sort key.
_C_TYPES = {
    "float32": "float",
    "float16": "Half",
    "int32": "int",
    "int64": "long long",
    "uint8": "unsigned char",
    "bool": "bool",
}


def preprocess_program(
    preprocess: Preprocess, dtype: str = "float32", channels_last: bool = False
) -> Program:
    channels, height, width = preprocess.shape
    constants: dict[str, Constant] = {
        "WIDTH": width,
        "HEIGHT": height,
        "CHANNELS": channels,
        "FILL": float(preprocess.fill),
        "INTERPOLATION": preprocess.interpolation.upper().replace("-", "_"),
        "BGR": preprocess.bgr,
        "OFFSETS": _listed(*map(float, preprocess.offsets)),
        "DIVISORS": _listed(*map(float, preprocess.divisors)),
        "TYPE": dtype.upper(),
        "CHANNELS_LAST": channels_last,
    }
    return Program("preprocess.cu", constants, (Launch("preprocess", math.ceil(width * height / 256), 256),))


def cast_program(count: int, dtype: str, swap: bool = False) -> Program:
    """From `count` values for each image to floats. `swap` exchanges each pair."""
    constants: dict[str, Constant] = {"COUNT": count, "SOURCE": _C_TYPES[dtype], "SWAP": swap}
    return Program("cast.cu", constants, (Launch("cast", math.ceil(count / 256), 256),))


def hold_program(milliseconds: float) -> Program:
    return Program("hold.cu", {"NANOSECONDS": round(milliseconds * 1e6)}, (Launch("hold", 1, 1),))


def yolo_plugin(head: Head, thresholds: Thresholds, dtype: InputType = "float32") -> Plugin:
    """From raw heads to detections."""
    constants, blocks = _yolo_constants(head, thresholds)
    program = Program("yolo.cu", {**constants, "ROWS_ONLY": False}, _launches(blocks, constants))
    return _plugin("YoloDecode", program, _yolo_inputs(head, dtype), _detection_outputs(thresholds))


def deepstream_plugin(head: Head, score: float = 0.0, dtype: InputType = "float32") -> Plugin:
    """From raw heads to DeepStream-Yolo's [batch, boxes, 6], with no NMS."""
    constants, blocks = _yolo_constants(head, Thresholds(score, multi_label=False))
    program = Program("yolo.cu", {**constants, "ROWS_ONLY": True}, (Launch("scan", blocks, _SCAN_THREADS),))
    return _plugin(
        "YoloDecode", program, _yolo_inputs(head, dtype), (Output("output", (head.boxes, 6), "float32"),)
    )


def table_plugin(head: TableHead, thresholds: Thresholds, dtype: InputType = "float32") -> Plugin:
    """From outputs with a row for each box to detections."""

    def place(column: Column | None) -> str:
        return _listed(*column, head.width(column.output)) if column else _listed(0, 0, 0)

    levels, first = [], 0
    for stride, rows, columns in head.levels or [(1, 1, 1)]:
        levels.append(f"{{{_listed(first, stride, columns)}}}")
        first += rows * columns
    thresholds = replace(thresholds, multi_label=False) if head.label else thresholds
    constants = {
        **_selection(head.boxes, head.label_limit, thresholds, None),
        "GEOMETRY_COLUMN": place(head.geometry),
        "SCORES_COLUMN": place(head.scores),
        "OBJECTNESS_COLUMN": place(head.objectness),
        "LABEL_COLUMN": place(head.label),
        "SCORE_COLUMNS": head.score_columns,
        "TRANSPOSED": head.transposed,
        "BOX_FORMAT": head.box_format.upper(),
        "ACTIVATION": head.activation.upper(),
        "UNIT_X": float(head.unit[0]),
        "UNIT_Y": float(head.unit[1]),
        "LEVEL_LIST": _listed(*levels),
    }
    blocks = math.ceil(head.boxes / (_SCAN_THREADS if head.objectness else _WARP))
    program = Program("table.cu", constants, _launches(blocks, constants))
    return _plugin(
        "TableDecode", program, (dtype,) * len(head.shapes), _detection_outputs(thresholds, head.carried)
    )


def level_plugin(head: LevelHead, thresholds: Thresholds) -> Plugin:
    """From an export's last convolutions to detections."""

    def source(column: Column) -> str:
        return f"{{{_listed(*column, head.shapes[column.output][0])}}}"

    planes, blocks, boxes, first = [], 0, 0, head.planes[0]
    for plane in head.planes:
        rows, columns = head.grid(plane)
        sources = map(source, (plane.geometry, plane.scores, plane.objectness or plane.scores))
        sizes = map(float, (plane.stride, *plane.anchor))
        planes.append(f"{{{_listed(blocks, boxes, rows * columns, columns, *sizes, *sources)}}}")
        blocks, boxes = blocks + math.ceil(rows * columns / _BLOCK_BOXES), boxes + rows * columns
    constants = {
        **_selection(boxes, head.classes, head.applied(thresholds), None, head.top),
        "PLANE_LIST": _listed(*planes),
        "CODING": head.coding.upper(),
        "BINS": head.bins,
        "BIN_LIST": _listed(*map(float, head.bin_values or range(head.bins))),
        "CELL_CENTRE": float(head.cell_centre),
        "OBJECTNESS": first.objectness is not None,
        "LEAST_LOGIT": float(least_logit(thresholds.score)),
        "PACKED": head.packed,
        "SKEW": first.scores.first % 8,
    }
    inputs = (PACKED_FP16 if head.packed else "float32",) * len(head.shapes)
    program = Program("levels.cu", constants, _launches(blocks, constants))
    return _plugin("LevelDecode", program, inputs, _detection_outputs(thresholds, head.carried))


def nms_plugin(
    boxes: int,
    classes: int,
    thresholds: Thresholds,
    diou_beta: float | None = None,
    dtype: InputType = "float32",
) -> Plugin:
    """From corners [batch, boxes, 4] and scores [batch, boxes, classes] to detections."""
    constants = {**_selection(boxes, classes, thresholds, diou_beta), "COLUMNS": classes}
    program = Program("nms.cu", constants, _launches(_table_blocks(boxes, classes, thresholds), constants))
    return _plugin("NMS", program, (dtype, dtype), _detection_outputs(thresholds))


def detection_postprocess_plugin(
    op: DetectionPostProcess, boxes: int, columns: int, encoding_size: int = 4, dtype: InputType = "float32"
) -> Plugin:
    """From encodings [batch, boxes, size], scores [batch, boxes, columns] and float32 anchors [boxes, 4]."""
    op.check_shapes(encoding_size, columns)
    constants = {
        **_selection(boxes, op.num_classes, op.thresholds, None),
        **{name.upper(): float(getattr(op, name)) for name in ("y_scale", "x_scale", "h_scale", "w_scale")},
        "CLASS_MAJOR": op.use_regular_nms,
        "CLASS_LIMIT": op.class_limit or 0,
        "CLASSES_PER_DETECTION": op.rows_per_detection,
        "COLUMNS": columns,
        "ENCODING_SIZE": encoding_size,
    }
    program = Program(
        "detection_postprocess.cu",
        constants,
        _launches(_table_blocks(boxes, columns, op.thresholds), constants),
    )
    shapes = {"boxes": (op.rows, 4), "classes": (op.rows,), "scores": (op.rows,), "num_detections": ()}
    outputs = tuple(Output(name, shape, "float32") for name, shape in shapes.items())
    return _plugin("DetectionPostProcess", program, (dtype, dtype, "float32"), outputs)


def _listed(*values: Constant) -> str:
    return ", ".join(map(literal, values))


def _yolo_inputs(head: Head, dtype: InputType) -> tuple[str, ...]:
    return (PACKED_FP16 if head.packed else dtype,) * len(head.grids)


def _yolo_constants(head: Head, thresholds: Thresholds) -> tuple[dict[str, Constant], int]:
    planes, blocks, boxes = [], 0, 0
    for index, grid in enumerate(head.grids):
        cells = grid.rows * grid.columns
        for slot, anchor in enumerate(grid.anchors):
            layout: tuple[Constant, ...] = (
                grid.kind.upper(),
                blocks,
                index,
                boxes,
                slot,
                len(grid.anchors),
                cells,
                grid.columns,
            )
            sizes = map(float, (grid.cell_width, grid.cell_height, *anchor, grid.scale_xy, grid.to_centre))
            planes.append(f"{{{_listed(*layout, *sizes)}}}")
            blocks += math.ceil(cells / _WARP)
        boxes += grid.boxes
    return {
        **_selection(boxes, head.classes, thresholds, head.diou_beta),
        "PLANE_LIST": ", ".join(planes),
        "PACKED": head.packed,
    }, blocks


def _selection(
    boxes: int, classes: int, thresholds: Thresholds, diou_beta: float | None, top: int | None = None
) -> dict[str, Constant]:
    if boxes * (classes + 1) > _MAX_SCORES:
        raise InputError(
            f"{boxes} boxes of {classes} classes are too many: an image may have {_MAX_SCORES} scores"
        )
    keys = boxes * (classes if thresholds.multi_label else 1)
    crowded = boxes > _FEW_BOXES and thresholds.score < _CROWDED_BELOW
    return {
        "WORKSPACE_BYTES": aligned(
            64 + _SHORTLIST * _SHORTLIST_BYTES + 16 * boxes + 24 * thresholds.max_detections + 8 * keys
        ),
        "BOXES": boxes,
        "CLASSES": classes,
        "MAX_DETECTIONS": thresholds.max_detections,
        "SCORE_THRESHOLD": float(thresholds.score),
        "IOU_THRESHOLD": float(thresholds.iou),
        "MULTI_LABEL": thresholds.multi_label,
        "CLASS_AGNOSTIC": thresholds.class_agnostic,
        "CLASS_MAJOR": False,
        "CLASS_LIMIT": 0,
        "CANDIDATE_LIMIT": top or 0,
        "SHORTLISTED": crowded and thresholds.iou < 1 and not top,
        "DIOU": diou_beta is not None,
        "DIOU_BETA": float(diou_beta or 0),
    }


def _table_blocks(boxes: int, columns: int, thresholds: Thresholds) -> int:
    if thresholds.multi_label:
        return math.ceil(boxes * columns / (_SCAN_THREADS * _SCORES_PER_THREAD))
    return math.ceil(boxes / (_SCAN_THREADS // _WARP * _ROWS_PER_WARP))


def _launches(scan_blocks: int, constants: Mapping[str, Constant]) -> tuple[Launch, ...]:
    thinning = (
        Launch("shortlist", 1, _SELECT_THREADS),
        Launch("find_rivals", _RIVAL_BLOCKS, _SCAN_THREADS),
        Launch("close_up", 1, _SELECT_THREADS),
        Launch("find_rivals", _SECOND_RIVAL_BLOCKS, _SCAN_THREADS),
    )
    return (
        Launch("reset", 1, 1),
        Launch("scan", scan_blocks, _SCAN_THREADS),
        *(thinning if constants["SHORTLISTED"] else ()),
        Launch("select_boxes", 1, _SELECT_THREADS),
    )


def _detection_outputs(thresholds: Thresholds, carried: Carried | None = None) -> tuple[Output, ...]:
    rows = thresholds.max_detections
    return (
        Output("counts", (1,), "int32"),
        Output("boxes", (rows, 4), "float32"),
        Output("scores", (rows,), "float32"),
        Output("classes", (rows,), "int32"),
        *([Output("rows", (rows,), "int32")] if carried else ()),
    )


def _plugin(name: str, program: Program, inputs: tuple[str, ...], outputs: tuple[Output, ...]) -> Plugin:
    element = "float" if inputs[0] == "float32" else "Half"
    constants = {**program.constants, "INPUTS": len(inputs), "OUTPUTS": len(outputs), "Input": element}
    complete = Program(program.file, constants, program.launches)
    return Plugin(name, complete, inputs, outputs, int(constants["WORKSPACE_BYTES"]))
