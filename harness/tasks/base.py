"""What the rest of harness needs to know of a task that finds something more for each box."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import PIL.Image
import polars as pl
from numpy.typing import NDArray

from harness.cuda.program import Plugin
from harness.data.annotations import Annotations, ImageRecord
from harness.data.images import ImageFile
from harness.support.arrays import Floats, Indices, Ints
from harness.tasks.boxes.head import Details, Instances, Thresholds
from harness.tasks.boxes.matching import Matches, Reals, Rules
from harness.tasks.boxes.scores import Scores
from harness.tasks.carried import CarryingHead, carried_values

Record = Mapping[str, Any]
"""One of `coco.full_records`, or of a results file."""


@dataclass(frozen=True)
class TaskSettings:
    """Keys of a model. `Task.settled` fills in those that follow from the data set."""

    sigmas: tuple[float, ...] | None = None
    mask_kib: int | None = None


class Task(ABC):
    """Its `Details` have one item for each detection."""

    name: ClassVar[str]
    """Also that of its stage."""
    singular: ClassVar[str]
    """As in the row field `mask_ap`, and in "mask AP"."""
    key: ClassVar[str]
    """Of its value in COCO's annotations and results."""
    column: ClassVar[str]
    """The first of its `columns`."""
    figures: ClassVar[tuple[str, ...]]
    """Its scores, without that prefix."""
    weight: ClassVar[int]
    """About how many boxes take the memory of one of its detections."""
    error_power: ClassVar[int]
    """Independent errors in `similarity` add up as these powers of them."""
    raw_codings: ClassVar[tuple[tuple[float, ...], ...]] = ((),)
    """The values of `Carried.coding` that exporters use."""
    meanings: ClassVar[Mapping[str, str]]
    """Of its plugin's tensors, for the README of an export."""

    def field(self, figure: str = "ap") -> str:
        return f"{self.singular}_{figure}"

    # From a network's outputs to details.

    def values(self, outputs: Sequence[Floats], head: CarryingHead, rows: Indices) -> Floats:
        """Return what these boxes carry, decoded as far as an export's own graph does it."""
        return carried_values(outputs, head, rows)

    @abstractmethod
    def reference(
        self, outputs: Sequence[Floats], head: CarryingHead, corners: Floats, rows: Indices, mapping: Floats
    ) -> Details:
        """For one image's kept boxes. It defines the result of the plugin and `read_plugin` together."""

    @abstractmethod
    def plugin(
        self, boxes: Plugin, head: CarryingHead, thresholds: Thresholds, settings: TaskSettings
    ) -> Plugin:
        """Return the one that runs behind the plugin for `boxes`."""

    def used(self, outputs: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        """Return as much of its plugin's outputs as `read_plugin` needs."""
        return outputs

    @abstractmethod
    def read_plugin(self, outputs: Sequence[NDArray[Any]], counts: Ints, mappings: Floats) -> Details:
        """For several images, in their pixels. The result shares no memory with the outputs."""

    # Scoring.

    @abstractmethod
    def read_objects(self, annotations: Annotations, records: Sequence[Record]) -> list[Any] | str:
        """Return what each object has, or else why they cannot be scored. Raise for one that is malformed."""

    @abstractmethod
    def read_result(self, record: Record, image: ImageRecord) -> tuple[Any, list[float], float]:
        """Return a COCO result's detail, with the box and area that stand for it. Raise `ValueError`."""

    @abstractmethod
    def joined(self, items: Sequence[Any]) -> Details:
        """Take details as `read_result` gives them."""

    @abstractmethod
    def settled(self, given: TaskSettings, shape: tuple[int, ...], objects: Sequence[Any]) -> TaskSettings:
        """Return the settings for scoring, or raise if details of this `shape` do not suit the objects."""

    def remark(self, settings: TaskSettings) -> str | None:
        """Return what a reader must know of unusual settings."""
        return None

    def for_images(self, settings: TaskSettings, files: Sequence[ImageFile], most: int) -> TaskSettings:
        """Return the settings for at `most` so many detections in each of these images."""
        return settings

    @abstractmethod
    def rules(
        self, details: Details, truth: Annotations, objects: Sequence[Any], settings: TaskSettings
    ) -> Rules:
        """Return how to match the detections that have these details."""

    @abstractmethod
    def scores(self, matches: Matches) -> Scores:
        """By the names in `figures`."""

    @abstractmethod
    def similarity(self, these: Instances, others: Instances, settings: TaskSettings) -> Reals:
        """Between the detections of two runs on one image, from 0 to 1."""

    # Showing and storing.

    @abstractmethod
    def columns(self, details: Details) -> pl.DataFrame:
        """Return those that `detections.parquet` gains."""

    @abstractmethod
    def as_coco(self, detail: Any) -> Any: ...

    def stored_as_coco(self, row: Record) -> Any:
        """Take a row with its `columns`."""
        return row[self.column]

    @abstractmethod
    def draw(self, canvas: PIL.Image.Image, detail: Any, colour: str) -> None: ...


def numbers(values: object, what: str) -> NDArray[np.float64]:
    with suppress(ValueError):
        array = np.array(values)
        if array.ndim == 1 and array.dtype.kind in "iuf" and np.abs(array).max(initial=0) < 1e9:
            return array.astype(np.float64, copy=False)
    raise ValueError(f"{what} should be a list of finite numbers")
