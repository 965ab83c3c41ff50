"""What an ONNX graph shows of the meaning of its outputs, before it has run."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence, Set
from dataclasses import dataclass

from harness.graph.decoding import decoding_outputs
from harness.graph.folding import Dims, Node, StaticGraph
from harness.graph.names import INPUT
from harness.models.layout import Place
from harness.models.onnx.reader import Export
from harness.support.errors import InputError
from harness.support.limits import MAX_CLASSES, MAX_ELEMENTS, require_within
from harness.tasks.boxes.resized import grid_at
from harness.tasks.boxes.table import Level
from harness.tasks.preprocess import Size

_STRIDES = ((8, 16, 32), (8, 16, 32, 64), (4, 8, 16, 32), (16, 32))
MOST_QUERIES = 900
_SMALLEST_PATCH = 12
"""RF-DETR's. No convolutional network starts with a stride as large."""


@dataclass(frozen=True)
class Evidence:
    outputs: Mapping[str, Dims]
    """Their shapes for one image."""
    size: Size
    ending: Set[str]
    """The operators after the last weights."""
    metadata: Mapping[str, str]
    operators: Counter[str]
    inputs: Set[str]
    patches: bool
    """It starts as a vision transformer does, by cutting the image into patches."""
    choices: int | None
    """How many classes its last operators choose among, if they do so."""
    opaque: bool = False
    """It is an engine, whose operators cannot be seen."""

    @property
    def decodes(self) -> bool:
        return self.opaque or bool(self.ending & {"Add", "Mul", "Exp"})

    @property
    def selects(self) -> bool:
        """Whether it keeps only its best boxes."""
        return bool(self.ending & {"TopK", "NonMaxSuppression"})

    @property
    def has_queries(self) -> bool:
        """Deformable attention samples in each layer and level. A YOLO may do so twice, to upsample."""
        return self.operators["GridSample"] > (0 if self.patches else 2) or "orig_target_sizes" in self.inputs

    @property
    def task(self) -> str:
        """In Ultralytics' words."""
        return self.metadata.get("task", "segment" if self.prototypes or self.own_masks else "detect")

    @property
    def prototypes(self) -> str | None:
        """A YOLO that segments has a table, and maps that its masks share."""
        maps = [name for name, shape in self.outputs.items() if len(shape) == 3 and name != self.own_masks]
        usual = 32, self.size.height // 4, self.size.width // 4
        if len(maps) != 1 or len(self.outputs) != 2:
            return None
        said = self.metadata.get("task") == "segment" or "proto" in maps[0].lower()
        return maps[0] if said or self.outputs[maps[0]] == usual else None

    @property
    def own_masks(self) -> str | None:
        """RF-DETR has logits for each query, beside its boxes and scores."""
        rows = [shape[0] for shape in self.outputs.values() if len(shape) == 2]
        maps = (x for x, shape in self.outputs.items() if len(shape) == 3 and rows.count(shape[0]) > 1)
        return next((name for name in maps if "mask" in name.lower()), None)

    @property
    def has_boxes(self) -> bool:
        return self.task in ("detect", "segment", "pose")

    def require_detector(self) -> None:
        if not self.has_boxes:
            raise InputError(
                f"it was exported for the task '{self.task}', but only detect, segment and pose are supported"
            )

    def levels(self, boxes: int) -> tuple[Level, ...]:
        """Return the usual grids that have this many cells, if there are any."""
        for strides in _STRIDES:
            levels = levels_at(strides, self.size)
            if sum(level.rows * level.columns for level in levels) == boxes:
                return levels
        return ()

    def has_grids(self, boxes: int, anchors: tuple[int, ...] = (1, 3)) -> bool:
        return any(boxes % count == 0 and self.levels(boxes // count) for count in anchors)

    def is_dense(self, boxes: int) -> bool:
        """Whether these are the boxes of every cell or anchor, among which many find the same object."""
        many = boxes > MOST_QUERIES
        if self.has_queries:
            return many and self.has_grids(boxes)
        return not self.selects and (many or self.has_grids(boxes))

    def __str__(self) -> str:
        shapes = (", ".join(map(str, ("batch", *shape))) for shape in self.outputs.values())
        return ", ".join(f"'{name}' [{shape}]" for name, shape in zip(self.outputs, shapes, strict=True))


def levels_at(strides: Sequence[int], size: Size) -> tuple[Level, ...]:
    return tuple(Level(stride, *grid_at(size, stride)) for stride in strides)


def find_output(place: Place, outputs: Iterable[str]) -> str:
    key, names = place[0], list(outputs)
    if isinstance(key, int):
        found = names[key : key + 1]
    else:
        found = [key] if key in names else [name for name in names if key.lower() in name.lower()]
    if len(found) != 1:
        raise InputError(f"no single output is {key!r}")
    return found[0]


def evidence_from_graph(export: Export, graph: StaticGraph, outputs: Mapping[str, str]) -> Evidence:
    batch, _, height, width = graph.shape(INPUT)
    shapes: dict[str, Dims] = {}
    for name, tensor in outputs.items():
        shape = graph.known_shape(tensor)
        dims = shape or (batch, *(dim or 0 for dim in export.declared_shape(name)[1:]))
        if dims[0] == batch and 0 not in dims and shape != ():
            require_within(f"its output '{name}' has", math.prod(dims[1:]), MAX_ELEMENTS, "elements")
            shapes[name] = dims[1:]
    if not shapes:
        raise InputError("none of its outputs has a batch and a fixed shape; export it without NMS")
    nodes = graph.live_nodes(outputs.values())
    ending = ending_of(nodes)
    first = (node for node in nodes if node.operator == "Conv" and node.inputs[0] == INPUT)
    return Evidence(
        shapes,
        Size(width, height),
        {node.operator for node in ending},
        export.metadata,
        Counter(node.operator for node in nodes),
        export.input_names,
        any(min(node.attributes.get("strides") or [1]) >= _SMALLEST_PATCH for node in first),
        _choices(graph, ending),
    )


def ending_of(nodes: Sequence[Node]) -> list[Node]:
    """Return those after the last weights."""
    decoding = decoding_outputs([(node.operator, node.inputs, node.outputs) for node in nodes])
    return [node for node in nodes if node.outputs[0] in decoding]


def _choices(graph: StaticGraph, ending: Sequence[Node]) -> int | None:
    """A class is the best of a row, or what is left of an index into all the rows' scores."""
    counts, indices = set(), set[str]()
    for node in ending:
        if node.operator == "ArgMax" and (shape := graph.known_shape(node.inputs[0])):
            counts.add(shape[node.attributes.get("axis", 0)])
        elif node.operator == "TopK" or (node.operator == "Cast" and node.inputs[0] in indices):
            indices.add(node.outputs[-1])
        elif node.operator in ("Div", "Mod") and node.inputs[0] in indices and node.inputs[1] in graph.values:
            counts.update(graph.values[node.inputs[1]].ravel()[:2].tolist())
    return next((int(count) for count in counts if len(counts) == 1 and 0 < count <= MAX_CLASSES), None)
