"""The sections that end a network. Each makes its input an output of the graph, and says how to decode it."""

from harness.models.darknet.cfg import Section
from harness.models.darknet.network import Network
from harness.support.limits import MAX_ANCHORS, MAX_CLASSES
from harness.tasks.boxes.head import GridKind, YoloGrid


def yolo(net: Network, section: Section) -> None:
    if net.dialect == "yolor":
        section.refuse("new_coords", "from")
    activated = section.integer("new_coords", 0) or net.dialect == "yolor"
    _add_head(net, section, "new_coords" if activated else "yolo")


def gaussian_yolo(net: Network, section: Section) -> None:
    points = {"center": 0, "left_top": 1, "right_bottom": -1}
    _add_head(net, section, "gaussian", points[section.choice("yolo_point", "center", points)])


def region(net: Network, section: Section) -> None:
    section.refuse("tree", "map", "classfix", "mask", "scale_x_y", "background")
    section.choice("coords", "4", ["4"])
    _add_head(net, section, "region_softmax" if section.integer("softmax", 0) else "region")


def _add_head(net: Network, section: Section, kind: GridKind, to_centre: int = 0) -> None:
    x, classes = net.previous(section), section.bounded("classes", 20, MAX_CLASSES, "classes")
    sizes, count = section.numbers("anchors"), section.bounded("num", 1, MAX_ANCHORS, "anchors")
    if len(sizes) < 2 * count:  # A published cfg has this slip, so it cannot be an error.
        fault = f"num={count} needs {2 * count} numbers in anchors, not {len(sizes)}"
        net.warnings.append(str(section.error(f"{fault}; as in Darknet, the rest are 0.5", "anchors")))
        sizes += [0.5] * (2 * count - len(sizes))
    mask = section.integers("mask") if "mask" in section.values else list(range(count))
    section.require_within("mask lists", len(mask), MAX_ANCHORS, "anchors", "mask")
    if not all(0 <= index < count for index in mask):
        raise section.error(f"mask must choose among anchors 0 to {count - 1}", "mask")

    channels, rows, columns = x.shape
    _, height, width = net.graph.input.shape
    cell = width / columns, height / rows
    unit = cell if section.name == "region" else (1, 1)
    anchors = tuple((sizes[2 * index] * unit[0], sizes[2 * index + 1] * unit[1]) for index in mask)
    scale_xy = section.number("scale_x_y", 1.0)
    if net.dialect == "yolor" and section.name == "yolo":  # Whatever the cfg says.
        x, scale_xy = net.graph.add("Sigmoid", x), 2.0
    grid = YoloGrid(rows, columns, *cell, anchors, kind, scale_xy, to_centre)
    if channels != (needed := len(mask) * (grid.box_entries + classes)):
        raise section.error(
            f"{len(mask)} anchors and classes={classes} need filters={needed} in the layer before, "
            f"which has {channels}",
            "classes",
        )
    net.heads.append((section, grid))
    net.graph.add_output(x)
