"""Applying the passes to a model. It runs in a child process, since they may run the network."""

import hashlib
from collections.abc import Callable, Sequence, Set
from dataclasses import dataclass, replace
from typing import NamedTuple

import onnx

from harness.backends.base import Calibrator, Platform
from harness.backends.engine_cache import store_graph, stored_graph
from harness.data.calibration import CalibrationImages
from harness.graph.index import GraphIndex
from harness.graph.shapes import fix_sides, free_sides, made_from_shapes
from harness.models.formats import load_model
from harness.models.model import Model, ModelFiles
from harness.passes.fp16 import kept_in_fp32, needing_fp32, pin
from harness.passes.int8 import quantise
from harness.passes.int8.calibration_table import Scales
from harness.passes.int8.from_file import with_own_scales, without_gate_scales
from harness.passes.int8.record import Quantisation
from harness.passes.optimise import Optimisations, Optimiser
from harness.passes.own_nms import with_own_nms
from harness.passes.pinning import pin_layers
from harness.passes.precisions import converted_graph
from harness.support.console import Reporter, joined
from harness.support.errors import InputError
from harness.tasks.boxes.head import Head, Thresholds
from harness.tasks.boxes.levels import LevelHead
from harness.tasks.boxes.postprocess import AnyHead
from harness.tasks.boxes.table import TableHead
from harness.tasks.preprocess import Preprocess
from harness.tasks.stem import Stem


@dataclass(frozen=True)
class PreparedGraph:
    graph_sha256: str
    stored: bool = False
    """The graph is in the cache. Otherwise it is the imported one."""
    quantisation: Quantisation | None = None
    note: str | None = None
    calibrator: Calibrator | None = None
    head: LevelHead | Head | None = None
    """It takes the place of the model's, if the decoding was lifted or the outputs are packed."""
    stem: Stem | None = None
    whole_sha256: str | None = None
    """The graph with its own outputs, if there is a `head`."""
    rows: TableHead | None = None
    """How to read the outputs, if the graph ends in the file's own NMS."""
    replaces_nms: bool = False

    @property
    def lifted(self) -> str | None:
        """What plugins do in place of the graph's operators."""
        parts = {"stem": self.stem, "decoding": isinstance(self.head, LevelHead), "NMS": self.replaces_nms}
        return " and ".join(name for name, moved in parts.items() if moved) or None

    def left_of(self, thresholds: Thresholds) -> Thresholds:
        """Return those for our plugin, which behind the file's own NMS only sorts the rows."""
        return replace(thresholds, iou=1.0) if self.rows else thresholds


class Converted(NamedTuple):
    graph: onnx.ModelProto
    quantisation: Quantisation | None = None
    note: str | None = None


Maker = Callable[[Model, Set[str], Reporter], Converted]
"""It is told which nodes will move into plugins."""


@dataclass(frozen=True)
class GraphRequest:
    files: ModelFiles
    fp32_sha256: str
    preprocess: Preprocess
    make: Maker
    optimisations: Optimisations
    fp32_layers: Sequence[str] = ()


def make_graph(job: GraphRequest, report: Reporter) -> PreparedGraph:
    imported = replace(load_model(job.files), preprocess=job.preprocess)
    if hashlib.sha256(imported.serialised()).hexdigest() != job.fp32_sha256:
        raise InputError(f"{job.files.path} or its weights changed during the run; run it again")
    pin_layers(imported.graph, job.fp32_layers)
    if free := job.files.free_size:
        _settle_size(imported)
    static = (
        load_model(replace(job.files, free_size=False)).graph if free and job.optimisations.decoding else None
    )
    optimiser = Optimiser(imported, job.optimisations, static)
    whole, quantisation, note = job.make(imported, optimiser.moving, report)
    result = optimiser.apply(whole)
    for graph in (whole, result.graph) if free else ():
        free_sides(graph)
    return PreparedGraph(
        _stored(result.graph),
        True,
        quantisation,
        note,
        head=result.head,
        stem=result.stem,
        whole_sha256=_stored(whole) if result.head else None,
    )


def _settle_size(model: Model) -> None:
    """Have the passes see a graph for any size at one."""
    fix_sides(model.graph, *model.preprocess.size)
    indexed = GraphIndex(model.graph)
    # A static graph has these as constants, which were worked out in FP32.
    geometry = made_from_shapes(indexed.nodes, list(indexed.constants)) & indexed.floats
    pin(model.graph, kept_in_fp32(model.graph) | geometry)


def _stored(graph: onnx.ModelProto) -> str:
    return store_graph(graph.SerializeToString(deterministic=True))


def converted(
    precision: str, sample: CalibrationImages | None, model: Model, moving: Set[str], report: Reporter
) -> Converted:
    """With images, what would overflow on them stays in FP32."""
    wide = quantise.overflowing(model, sample) if sample else set()
    return Converted(converted_graph(model.graph, precision, wide), note=_overflow_note(wide))


def from_file(
    platform: Platform, sample: CalibrationImages | None, model: Model, moving: Set[str], report: Reporter
) -> Converted:
    wide = quantise.overflowing(model, sample) if sample else set()
    graph, gates = without_gate_scales(model.graph) if platform.fails_on_gate_scales else (model.graph, 0)
    note = (
        f"TensorRT 8.6 cannot run the Q/DQ inside {gates} of its activations, so that is out."
        if gates
        else None
    )
    return Converted(*with_own_scales(graph, wide, platform.obeys_types), joined(note, _overflow_note(wide)))


def _overflow_note(wide: Set[str]) -> str | None:
    return f"{len(wide)} tensors could overflow, so their layers stay in FP32." if wide else None


def calibrated(
    sample: CalibrationImages,
    options: quantise.Int8Options,
    head: AnyHead,
    thresholds: Thresholds,
    model: Model,
    moving: Set[str],
    report: Reporter,
) -> Converted:
    options = replace(options, in_plugins=tuple(moving))
    return Converted(*quantise.quantise(replace(model, head=head), thresholds, sample, options, report))


def from_scales(
    scales: Scales, spared: Sequence[str], half_scales: bool, model: Model, moving: Set[str], report: Reporter
) -> Converted:
    return Converted(*quantise.quantise_from_scales(model, scales, spared, half_scales))


def ending_in_nms(network_sha256: str, model: Model, moving: Set[str], report: Reporter) -> Converted:
    stored = stored_graph(network_sha256)
    assert model.own_nms
    return Converted(
        with_own_nms(onnx.load_model_from_string(stored) if stored else model.graph, model.own_nms)
    )


def for_calibrator(model: Model, moving: Set[str], report: Reporter) -> Converted:
    pin(model.graph, needing_fp32(GraphIndex(model.graph)))
    return Converted(model.graph)
