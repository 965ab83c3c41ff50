"""Telling Darknet's own cfgs from those of PyTorch projects, which give the same syntax other meanings."""

from pathlib import Path

from harness.models.darknet.activations import NOT_IN_DARKNET
from harness.models.darknet.cfg import Section
from harness.models.darknet.weights import Weights
from harness.models.model import Dialect
from harness.support.console import warn
from harness.support.errors import InputError

_YOLOR_SECTIONS = {"implicit_add", "implicit_mul", "shift_channels", "control_channels"}


def infer_dialect(cfg: Path, sections: list[Section], weights: Weights) -> Dialect:
    """Return another dialect than Darknet's only where the cfg can have no other origin."""
    focus = any(section.name == "reorg" and "stride" not in section.values for section in sections)
    foreign = sorted({section.values.get("activation", "") for section in sections} & NOT_IN_DARKNET)
    # Every cfg written from a YOLOv5 model has new_coords, and YOLOR does not know the key.
    if any(section.integer("new_coords", 0) for section in sections):
        if focus or (foreign and weights.is_text):
            return "yolov5"
    elif focus or any(section.name in _YOLOR_SECTIONS for section in sections):
        return "yolor"

    advice = "set `dialect` to darknet, yolor or yolov5"
    if weights.first_name.startswith("module_list."):
        raise InputError(
            f"{cfg}: its weights come from PyTorch, but the cfg does not show from where; {advice}"
        )
    if foreign or weights.is_text:
        hint = f"Darknet has no activation {foreign[0]}" if foreign else ".wts files mostly come from PyTorch"
        warn(f"{cfg} is read as Darknet's own, although {hint}; {advice}")
    return "darknet"
