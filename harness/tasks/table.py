"""The table of tasks. Backends and trials reach decoding and scoring only through it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from numpy.typing import NDArray

from harness.cuda.program import Plugin
from harness.data.annotations import Annotations
from harness.support.registry import Registry
from harness.tasks.boxes import evaluation, postprocess, scores
from harness.tasks.boxes.accuracy import Accuracy
from harness.tasks.boxes.head import Detections, Thresholds

Decoder = Callable[[Sequence[NDArray[Any]], postprocess.AnyHead, Thresholds], Detections]
"""From one image's part of some outputs to its detections, in network pixels."""


@dataclass(frozen=True)
class Task:
    figures: tuple[str, ...]
    """Its scores, as row fields."""
    reference: Decoder
    """Reads the network's outputs, and defines the plugin's result."""
    plugin: Callable[[postprocess.AnyHead, Thresholds], Plugin]
    read_plugin: Decoder
    tabulate: Callable[[Sequence[Detections], Sequence[int | None]], pl.DataFrame]
    """From each image's detections and each class's category to the table that is stored."""
    evaluate: Callable[[Annotations, pl.DataFrame], tuple[scores.Scores, Accuracy, pl.DataFrame]]


TASKS = Registry(
    "task",
    {
        "boxes": Task(
            scores.FIGURES,
            postprocess.detections_from_outputs,
            postprocess.plugin_from_head,
            postprocess.detections_from_plugin,
            evaluation.table_from_detections,
            evaluation.evaluate,
        )
    },
)
