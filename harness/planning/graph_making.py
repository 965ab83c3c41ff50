"""Applying the passes to a model. It runs in a child process, since they may run the network."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import onnx

from harness.backends.base import Calibrator
from harness.backends.engine_cache import store_graph
from harness.data.calibration import CalibrationImages
from harness.graph.index import GraphIndex
from harness.models.formats import load_model
from harness.models.model import Model, ModelFiles
from harness.passes.fp16 import needing_fp32, pin
from harness.passes.int8 import quantise
from harness.passes.int8.calibration_table import Scales
from harness.passes.int8.record import Quantisation
from harness.passes.precisions import graph_at_precision
from harness.support.console import Reporter
from harness.support.errors import InputError
from harness.tasks.boxes.head import Thresholds
from harness.tasks.boxes.postprocess import AnyHead
from harness.tasks.preprocess import Preprocess


@dataclass(frozen=True)
class PreparedGraph:
    graph_sha256: str
    stored: bool = False
    """The graph is in the cache. Otherwise it is the imported one."""
    quantisation: Quantisation | None = None
    note: str | None = None
    calibrator: Calibrator | None = None


Maker = Callable[[Model, Reporter], PreparedGraph]


@dataclass(frozen=True)
class GraphRequest:
    files: ModelFiles
    fp32_sha256: str
    preprocess: Preprocess
    make: Maker


def make_graph(job: GraphRequest, report: Reporter) -> PreparedGraph:
    imported = replace(load_model(job.files), preprocess=job.preprocess)
    if hashlib.sha256(imported.serialised()).hexdigest() != job.fp32_sha256:
        raise InputError(f"{job.files.path} or its weights changed during the run; run it again")
    return job.make(imported, report)


def converted(
    precision: str, sample: CalibrationImages | None, model: Model, report: Reporter
) -> PreparedGraph:
    """With images, what would overflow on them stays in FP32."""
    wide = quantise.overflowing(model, sample) if sample else set()
    note = f"{len(wide)} tensors could overflow, so their layers stay in FP32." if wide else None
    return PreparedGraph(store_graph(graph_at_precision(model.graph, precision, wide)), True, note=note)


def calibrated(
    sample: CalibrationImages,
    options: quantise.Int8Options,
    head: AnyHead,
    thresholds: Thresholds,
    model: Model,
    report: Reporter,
) -> PreparedGraph:
    return _stored(*quantise.quantise(replace(model, head=head), thresholds, sample, options, report))


def from_scales(scales: Scales, spared: Sequence[str], model: Model, report: Reporter) -> PreparedGraph:
    return _stored(*quantise.quantise_from_scales(model, scales, spared))


def for_calibrator(model: Model, report: Reporter) -> PreparedGraph:
    pin(model.graph, needing_fp32(GraphIndex(model.graph)))
    return _stored(model.graph)


def _stored(graph: onnx.ModelProto, quantisation: Quantisation | None = None) -> PreparedGraph:
    return PreparedGraph(store_graph(graph.SerializeToString(deterministic=True)), True, quantisation)
