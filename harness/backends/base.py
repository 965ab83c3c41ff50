"""What a backend is asked, and what it answers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal, Protocol, cast

from harness.cuda.program import Plugin
from harness.data.images import ImageFile
from harness.measure.layers import KernelTimes
from harness.measure.timing import Load, Sampler
from harness.models.engine import Wiring
from harness.support.arrays import Floats, Image, Shaped
from harness.tasks.base import Task, TaskSettings
from harness.tasks.boxes.head import BatchDetections, Detections, Thresholds
from harness.tasks.boxes.postprocess import AnyHead, plugin_from_head
from harness.tasks.boxes.resized import resized_head
from harness.tasks.carried import CarryingHead
from harness.tasks.preprocess import Preprocess, Size, image_mappings, mapped_boxes
from harness.tasks.sizes import OwnShape, SizeRange
from harness.tasks.stem import Stem
from harness.tasks.table import TASKS, task_name

HostName = Literal["cpp", "python"]


@dataclass(frozen=True)
class Platform:
    """The hardware and software that a backend runs on here."""

    backend: str
    timer: Literal["cuda_events", "wall_clock"]
    device: str
    details: dict[str, str]
    """Versions and hardware that an engine depends on."""
    has_tf32: bool = False
    around: dict[str, str] = field(default_factory=dict)
    """Versions that can change a result, but after whose update an engine is still good."""

    @property
    def facts(self) -> dict[str, str]:
        return {**self.details, **self.around}

    @property
    def has_calibrator(self) -> bool:
        return "tensorrt" in self.details and int(self.details["tensorrt"].split(".")[0]) < 11

    @property
    def obeys_types(self) -> bool:
        """Its builder is strongly typed, so whatever the graph leaves in FP32 runs in FP32."""
        return "tensorrt-rtx" in self.details or int(self.details.get("tensorrt", "0").split(".")[0]) >= 10

    @property
    def takes_packed_tensors(self) -> bool:
        return "tensorrt" in self.details

    @property
    def fails_on_gate_scales(self) -> bool:
        return self.details.get("tensorrt", "").startswith("8.")

    @property
    def has_nms(self) -> bool:
        return "tensorrt-rtx" not in self.details

    @property
    def has_nms_plugins(self) -> bool:
        return "tensorrt" in self.details

    @property
    def fuses_int8_activations_slowly(self) -> bool:
        return self._has_been_timed

    @property
    def gains_from_our_rewrites(self) -> bool:
        return self._has_been_timed

    @property
    def gains_from_our_stem(self) -> bool:
        return self._has_been_timed

    @property
    def _has_been_timed(self) -> bool:
        """What is known of speed is known of TensorRT 8.6 on Hopper only."""
        return self.details.get("tensorrt", "").startswith("8.") and self.capability[0] == 9

    @property
    def capability(self) -> tuple[int, int]:
        major, minor = self.details["compute_capability"].split(".")
        return int(major), int(minor)


@dataclass(frozen=True)
class Profile:
    """The batch sizes that an engine accepts, and the one that it is tuned for."""

    min: int
    opt: int
    max: int


@dataclass(frozen=True)
class BuildOptions:
    workspace_mib: int | None = None
    optimization_level: int = 3
    timing_cache: bool = True
    side_by_side: bool = False
    """Other builds may be using the GPU, which disturbs the timing of tactics."""


@dataclass(frozen=True)
class Embedded:
    """A plugin that is a layer of the engine."""

    host: HostName
    plugin: Plugin


@dataclass(frozen=True)
class Calibrator:
    """What TensorRT's own INT8 calibrator works from."""

    table: str
    """A file in the cache, named after its content. It is read if it exists, and written otherwise."""
    images: tuple[str, ...]
    preprocess: Preprocess


@dataclass(frozen=True)
class EngineSpec:
    """Everything that decides what an engine is. The engine cache is keyed on it."""

    platform: Platform
    graph_sha256: str
    precision: str
    profile: Profile
    options: BuildOptions
    embedded: Embedded | None = None
    calibrator: Calibrator | None = None
    stem: Stem | None = None
    """A plugin replaces these first layers: inside the engine if one is `embedded`, else in front of it."""
    wiring: Wiring | None = None
    """For a ready-made engine, whose plan takes the place of the graph."""
    sizes: SizeRange | None = None
    """For a graph that takes any height and width."""


@dataclass(frozen=True)
class Pipeline:
    """What goes around an engine to make it a detector."""

    preprocess: Preprocess
    head: AnyHead
    thresholds: Thresholds
    batch: int
    load: Load = field(default_factory=Load)
    settings: TaskSettings = field(default_factory=TaskSettings)
    own_shape: OwnShape | None = None
    """It chooses the size at which each image is scored. The `preprocess` has the one that is timed."""
    zoom: tuple[float, float] = (1, 1)
    """Network pixels in one pixel of the head's boxes, across and down."""

    @property
    def task(self) -> Task | None:
        return TASKS.get(task_name(self.head))

    @property
    def plugin(self) -> Plugin:
        boxes = plugin_from_head(self.head, self.thresholds)
        if not (task := self.task):
            return boxes
        return replace(
            boxes, then=task.plugin(boxes, cast(CarryingHead, self.head), self.thresholds, self.settings)
        )

    def mappings(self, images: Sequence[Shaped]) -> Floats:
        return image_mappings(self.preprocess, [image.shape for image in images], self.zoom)

    def at(self, size: Size) -> "Pipeline":
        """Return it for one of the sizes that its `own_shape` chooses."""
        assert self.own_shape
        head, zoom = resized_head(self.head, self.preprocess.size, size, self.own_shape.dense)
        preprocess = replace(self.preprocess, **size._asdict())
        return replace(self, preprocess=preprocess, head=head, own_shape=None, zoom=zoom)


def in_images(found: BatchDetections, mappings: Floats) -> BatchDetections:
    """Take boxes from network pixels to those of their images."""
    return found._replace(boxes=mapped_boxes(found.boxes, mappings.repeat(found.counts, axis=1)))


class FileDetector(Protocol):
    gpu_decoded: int
    """How many files `detect_files` has decoded on the GPU."""

    def detect_files(
        self, files: Sequence[ImageFile], pipelines: Sequence[Pipeline]
    ) -> Iterator[list[BatchDetections]]:
        """Yield a batch at a time, for each pipeline. The network runs once, and memory is bounded.

        The first pipeline is the detector's own. Any others differ from it only in post-processing.
        """


class Detector(FileDetector, Protocol):
    def detect(self, images: Sequence[Image]) -> list[Detections]:
        """Return boxes in image pixels. Fewer images than a batch are padded, so the shape never changes."""

    def samplers(self, batches: Sequence[Sequence[Image]]) -> list[Sampler]:
        """Return samplers that between them time every stage, going round these full batches.

        The first one times the latency.
        """

    def images_timed(self) -> int:
        """Return how many images the samplers have put through the network."""

    def kernel_times(self) -> KernelTimes:
        """Time the layers on the samplers' batches. This comes last, as a profiler may slow down the rest."""


class Runtime(ABC):
    """A backend's library, loaded. A graph is serialised ONNX, from `input` to the raw heads."""

    def __init__(self, name: str) -> None:
        self.name = name

    @abstractmethod
    def probe(self) -> Platform:
        """Raise `HarnessError` if the backend cannot run here."""

    @abstractmethod
    def build(self, graph: bytes, spec: EngineSpec) -> bytes: ...

    @abstractmethod
    def open(self, engine: bytes, spec: EngineSpec, pipeline: Pipeline) -> Detector: ...

    def opener(self, engine: bytes, spec: EngineSpec) -> Callable[[Pipeline], Detector]:
        """Return `open` for several thresholds or sizes. Each detector is let go before the next is made."""
        return partial(self.open, engine, spec)

    def layers(self, engine: bytes, spec: EngineSpec) -> list[dict[str, Any]] | None:
        """Return what TensorRT's inspector says of each layer, or None if the engine is just its graph."""
        return None


@dataclass(frozen=True)
class Backend:
    """What is known of a backend without loading its library."""

    title: str
    runtime: str
    """Its `Runtime`, as `module:Class`."""
    on_gpu: bool = False
    require: Callable[[str], None] = lambda name: None
    """Raises if it is not installed, which is quicker to find out than by loading it."""
    has_builder: bool = False
    """Profiles and the `build` keys change its engines."""
    holds_plugins: bool = False
    cannot_quantise: str | None = None
    """The reason to skip quantised precisions."""
