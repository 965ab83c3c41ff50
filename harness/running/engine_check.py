"""Comparing an engine's detections on a few images with those of its model in FP32 on the CPU."""

import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pydantic import TypeAdapter

from harness.backends.base import Pipeline
from harness.backends.cpu_detector import CpuDetector
from harness.data.dataset import Dataset
from harness.data.images import ImageFile, read_image
from harness.graph.index import GraphIndex
from harness.graph.names import INPUT
from harness.graph.sessions import Session
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.passes.int8.probes import peaks
from harness.passes.precisions import PRECISIONS
from harness.passes.suspects import suspect_layers
from harness.planning.plan import PlannedTrial
from harness.results.store import TrialRecord
from harness.running.check_images import take_detections
from harness.support.cache_checksums import read_entry, write_entry
from harness.support.child import ChildOptions, TimeLimit, run_in_child
from harness.support.console import Reporter, joined
from harness.support.errors import HarnessError
from harness.support.files import cache_dir, content_key
from harness.tasks.boxes import difference as differences
from harness.tasks.boxes.head import Detections
from harness.tasks.preprocess import input_batches

_ENOUGH_SECONDS = 2
"""After so long on the CPU, no further image is begun."""
_LIMIT = TimeLimit(300)


class _Verdict(NamedTuple):
    difference: float | None
    """None if too little was detected to tell."""
    layers: list[str] | None = None
    """The likeliest ones, if it is more than the precision explains."""
    overflow: bool = False


_VERDICT = TypeAdapter(_Verdict)


@dataclass(frozen=True)
class _Job:
    files: ModelFiles
    pipeline: Pipeline
    precision: str
    images: Sequence[ImageFile]
    found: Sequence[Detections]


def with_check(item: PlannedTrial, record: TrialRecord, folder: Path, dataset: Dataset) -> TrialRecord:
    """Add the verdict on what a trial left in its folder. It is cached for the engine, at this shape."""
    found = take_detections(folder)
    if not (found and item.on_cpu and record.status == "ok"):
        return record
    inputs = item.pipeline.batch, item.pipeline.preprocess, dataset.digests[: len(found)]
    path = cache_dir("tuning") / f"{content_key('check', record.engine, record.build_s, inputs)}.json"
    verdict = _VERDICT.validate_json(known) if (known := read_entry(path)) else None
    with suppress(HarnessError):  # The CPU cannot run every graph. The row's fields then stay null.
        job = _Job(item.files, item.on_cpu, record.precision, dataset.files[: len(found)], found)
        if not verdict:
            verdict = run_in_child(_judge, job, options=ChildOptions(_LIMIT))
            write_entry(path, _VERDICT.dump_json(verdict))
    if not verdict or verdict.difference is None:
        return record
    note = joined(record.note, _warning(record, verdict) if verdict.layers is not None else None)
    return replace(record, cpu_difference=verdict.difference, mismatch=verdict.layers is not None, note=note)


def _judge(job: _Job, report: Reporter) -> _Verdict:
    model, pipeline, precision = load_model(job.files), job.pipeline, PRECISIONS[job.precision]
    session, expected, start = Session(model.serialised()), list[Detections](), time.monotonic()
    detector = CpuDetector(lambda batch: session.run({INPUT: batch}), pipeline)
    for file in job.images:
        if not expected or time.monotonic() - start < _ENOUGH_SECONDS:
            expected += detector.detect([read_image(file)])
    with np.errstate(all="ignore"):
        similarity = partial(task.similarity, settings=pipeline.settings) if (task := pipeline.task) else None
        difference = differences.difference(expected, job.found, pipeline.thresholds, similarity)
    if difference is None or difference <= precision.tolerance:
        return _Verdict(difference)
    indexed = GraphIndex(model.graph)
    largest = peaks(indexed, input_batches(job.images[: len(expected)], pipeline.preprocess, pipeline.batch))
    return _Verdict(difference, *suspect_layers(indexed, largest, precision.has_halves))


def _warning(record: TrialRecord, verdict: _Verdict) -> str:
    precision, layers = PRECISIONS[record.precision], ", ".join(verdict.layers or ["unknown"])
    if verdict.overflow:
        advice = f"These layers overflow FP16: {layers}. The model's `fp32_layers` pins them."
    elif precision.quantised:
        advice = f"Its scales may not suit these images, or the fault may be in {layers}."
    elif precision.has_halves:
        advice = f"The likeliest layers are {layers}. The model's `fp32_layers` pins them."
    else:
        advice = f"The likeliest layers are {layers}. Try another optimization level or version."
    return (
        f"{record.model}, {record.precision}: its detections differ from those of FP32 on the CPU by "
        f"{verdict.difference:.2f}, of which the precision explains {precision.tolerance:g}. {advice}"
    )
