"""What every importer returns. Nothing downstream knows where a model came from."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple

import onnx

from harness.data.images import ImageFile
from harness.graph.names import INPUT
from harness.models.engine import ReadyEngine
from harness.models.layout import Layout
from harness.models.own_nms import OwnNms
from harness.tasks.boxes.postprocess import AnyHead, Choices
from harness.tasks.preprocess import Preprocess, Size

Dialect = Literal["darknet", "yolor", "yolov5"]


@dataclass(frozen=True)
class ModelFiles:
    """A model's files, and the settings that decide its graph. An importer infers those that are None."""

    path: Path
    weights: Path | None = None
    """None asks for random weights, where the format keeps them in a file of their own."""
    size: Size | None = None
    dialect: Dialect | None = None
    layout: str | Layout | None = None
    likely_layout: str | None = None
    """The layout to take if the evidence leaves it and others."""
    nms: bool | None = None
    """Whether its deployment applies NMS to the rows. Those of every cell get it anyway."""
    classes: int | None = None
    """How many it is said to have."""
    images: tuple[ImageFile, ...] | None = None
    """On which to check its layout. If empty, generated scenes serve; None checks only to choose one."""
    preprocess: Mapping[str, Any] = field(default_factory=dict)
    """The fields of `Preprocess` that the user has set, with which to feed those."""
    function: str | None = None
    """The one in a Python file that returns the model."""
    make: bool = True
    """Whether a checkpoint may be downloaded and exported."""
    exported: Path | None = None
    """The ONNX file that a checkpoint became."""
    keep_qdq: bool = False
    """Whether a quantised export keeps its Q/DQ. Otherwise it is imported as floats."""
    plugin_libraries: tuple[Path, ...] = ()
    free_size: bool = False
    """Whether the graph is to take any height and width. The head is still that of `size`."""


@dataclass(frozen=True)
class Layer:
    """A layer of the source model. Shapes and FLOPs are for one image."""

    name: str
    kind: str
    inputs: tuple[tuple[int, ...] | None, ...]
    output: tuple[int, ...] | None
    """None if it depends on the image."""
    weights: int
    flops: int
    """Two for each multiply-add of a convolution or a matrix product."""


@dataclass(frozen=True)
class Outline:
    """What `harness inspect` shows."""

    input: tuple[int, int, int]
    layers: tuple[Layer, ...]
    facts: Mapping[str, str | int | None]
    counted: bool = True
    """Whether the layers' weights and FLOPs are known."""


class FixedBatch(NamedTuple):
    batch: int
    reason: str


@dataclass(frozen=True)
class Model:
    graph: onnx.ModelProto
    """From the float32 tensor `INPUT` to the raw float32 heads. Its batch is dynamic unless `fixed_batch`."""
    preprocess: Preprocess
    head: AnyHead
    postprocess: Choices = field(default_factory=Choices)
    """The settings that come with the model, which take the place of the defaults."""
    names: tuple[str, ...] | None = None
    """The class names that its file holds."""
    fixed_batch: FixedBatch | None = None
    input_name: str = INPUT
    """What the source calls its input."""
    params: int | None = None
    """The learned parameters, without constants such as anchors."""
    settled: ModelFiles | None = field(default=None, compare=False)
    """Its files with all that was inferred, so that another process imports the same graph at once."""
    caveats: tuple[str, ...] = ()
    """Clauses for its trials' notes, on what makes the AP unlike its authors'."""
    usual_preprocess: bool = True
    """Whether `preprocess` is known to be how its authors evaluate it."""
    best_class_shown: bool = False
    """Its framework's own prediction gives a box only its best class."""
    choices: int | None = None
    """For rows with labels, the number of classes that the graph suggests."""
    without_qdq: str | None = None
    """For a quantised export, a clause on what it is with its Q/DQ taken out."""
    own_nms: OwnNms | None = None
    """The export's NMS, if `graph` ends in front of it. Its thresholds are in `postprocess`."""
    varying_shapes: bool = False
    """Some shapes inside `graph` depend on the image."""
    engine: ReadyEngine | None = None
    """A ready-made one. The graph is then empty."""
    own_shape: Size | None = None
    """If its authors evaluate each image at its own shape, the size within which that lies."""
    flops: int | None = None
    """For one image, as in `Layer`."""
    keeps_nms: bool = False
    """It has an NMS of its own, whose results the head reads."""
    source_digest: str | None = None
    """Of all that it was read from. None if that is just its `path` and `weights`."""

    def serialised(self) -> bytes:
        return bytes(self.graph.SerializeToString(deterministic=True))
