"""Ultralytics' `.pt` files. Its exporter writes the names and the kind of head into the metadata."""

import copy
import hashlib
import shutil
from pathlib import Path

from harness.graph.builder import OPSET
from harness.models.checkpoints.framework import Facts, Framework, parameter_count
from harness.models.model import ModelFiles
from harness.models.reading import naming_file, read_model_file, rounded_up, size_advice
from harness.support.errors import InputError
from harness.tasks.preprocess import Size


def _identify(files: ModelFiles) -> str:
    return hashlib.sha256(read_model_file(files.path, "a PyTorch checkpoint", archive=True)).hexdigest()


def _export(files: ModelFiles, key: str | None, target: Path) -> Facts:
    from ultralytics import YOLO

    # It writes beside the checkpoint, and would download another in place of a file such as yolov5s.pt.
    source = Path(shutil.copyfile(files.path, target.with_suffix(".pt")))
    try:
        model = YOLO(source)
    except (KeyError, AttributeError, TypeError, ModuleNotFoundError, OSError, RuntimeError) as error:
        cause = str(error).replace(str(source), "it").partition("\n")[0][:300]
        raise InputError(
            f"{files.path}: Ultralytics cannot load it ({type(error).__name__}: {cause}). "
            "It may be cut short. For weights alone, give a `module` that loads them; export another "
            "project's checkpoint to ONNX with that project"
        ) from None
    side = model.overrides.get("imgsz", 640)
    trained = Size(side, side) if isinstance(side, int) else Size(side[-1], side[0])
    stride = int(max(getattr(model.model, "stride", [32])))
    if files.size and rounded_up(files.size, stride) != files.size:
        with naming_file(files.path):
            raise InputError(size_advice(files.size, stride))
    params = parameter_count(copy.deepcopy(model.model).fuse(verbose=False))
    width, height = files.size or trained
    model.export(
        format="onnx",
        imgsz=[height, width],
        opset=OPSET,
        simplify=False,
        device="cpu",
        dynamic=files.free_size,
    )
    source.unlink()
    return Facts(params, trained_size=trained if files.size else None)


ULTRALYTICS = Framework(
    "ultralytics",
    ("torch", "ultralytics"),
    _identify,
    _export,
    lambda scratch: {"YOLO_AUTOINSTALL": "false", "YOLO_OFFLINE": "true", "YOLO_CONFIG_DIR": str(scratch)},
)
