"""Opening an engine and timing it, with an eye on the GPU."""

import json
import math
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import cycle, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from harness.backends.base import Detector, EngineSpec, FileDetector, Pipeline
from harness.backends.engine_cache import CachedEngine
from harness.backends.own_shapes import OwnShapeDetector
from harness.backends.table import load_runtime
from harness.cuda.reading import Reading
from harness.measure.conditions import Conditions, disturbance
from harness.measure.layers import KernelTimes, LayerTime, layer_times
from harness.measure.timing import Sampler, Samples, StoppingRule, collect, warm_up
from harness.results.conditions import Observed, write_layer_times, write_observed
from harness.results.store import write_samples
from harness.running.check_images import detect_first, leave_detections
from harness.support.arrays import Image
from harness.support.console import Reporter
from harness.tasks.boxes.head import Detections
from harness.tasks.table import task_name

if TYPE_CHECKING:
    from harness.measure.monitor import GpuMonitor

_STAYS_WARM_SECONDS = 0.5


@dataclass(frozen=True)
class Timed:
    """What a trial stores of its times."""

    samples: Samples
    layers: Sequence[LayerTime]
    observed: Observed
    readings: Sequence[Reading]
    first_detections: Sequence[Detections]

    def write(self, folder: Path) -> None:
        leave_detections(folder, self.first_detections)
        write_layer_times(folder, self.layers)
        write_samples(folder, self.samples)
        write_observed(folder, self.observed, self.readings)


class EngineTimer:
    """Times one engine, for one trial or for each of a grid of thresholds in turn."""

    _detector: Detector
    """The last one that was timed."""

    def __init__(
        self,
        engine: Path,
        spec: EngineSpec,
        images: Sequence[Image],
        rule: StoppingRule,
        checked: bool = False,
    ) -> None:
        """If it is to be `checked`, it also keeps its first detections."""
        self._checked = checked
        self._engine, self._spec, self._images, self._rule = CachedEngine(engine, 0.0), spec, images, rule
        self._open_next = load_runtime(spec.platform.backend).opener(engine.read_bytes(), spec)
        self._monitor: GpuMonitor | None = None
        self._engine_bytes: int | None = None
        """The GPU memory of the first detector, less that of its plugins."""
        self._kernels: KernelTimes | None = None
        """No threshold changes them, so the first trial's serve the others."""
        self._ended = -math.inf
        if spec.platform.timer == "cuda_events":
            from harness.measure import monitor

            self._monitor = monitor.GpuMonitor()

    def compile(self, pipelines: Sequence[Pipeline]) -> None:
        """Compile a grid's plugins side by side, so that the GPU does not cool between its trials."""
        if self._monitor:
            from harness.cuda.launcher import compile_programs

            compile_programs(x.program for pipeline in pipelines for x in pipeline.plugin.chain)

    def measure(self, pipeline: Pipeline, report: Reporter) -> Timed:
        with suppress(AttributeError):
            del self._detector  # The GPU may not have room for two.
        detector, mib = self._open(pipeline)
        self._detector = detector
        monitor = self._monitor and self._monitor.counting(detector.images_timed)
        batch, upcoming, rule = pipeline.batch, cycle(self._images), self._rule
        batches = [list(islice(upcoming, batch)) for _ in range(math.ceil(len(self._images) / batch))]
        check_again = monitor.check_again if monitor else lambda: None
        samplers = detector.samplers(batches)
        first, *others = (_reporting(x, report, done, len(samplers) + 1) for done, x in enumerate(samplers))
        if monitor and time.monotonic() - self._ended < _STAYS_WARM_SECONDS:
            rule = rule.when_warm()
        warm_up(first, rule.warmup_seconds)
        samples = dict(collect(first, rule, monitor=monitor, inputs=len(batches)))
        for sampler in others:
            samples |= collect(sampler, rule.for_stages(), inputs=len(batches))
            check_again()
        if self._kernels is None:
            self._kernels = detector.kernel_times()
            check_again()
        self._ended = time.monotonic()

        plugins = [x.name for x in self._spec.embedded.plugin.chain] if self._spec.embedded else []
        stages, kernels = ["postprocess", task_name(pipeline.head)], self._kernels
        samples |= {stage: kernels[x] for stage, x in zip(stages, plugins, strict=False) if x in kernels}
        nodes, inspected = _listed(self._engine.nodes), _listed(self._engine.layers)
        layers = layer_times(kernels, nodes, inspected, plugins)

        gpu = monitor.conditions if monitor else Conditions()
        trouble = disturbance(gpu, samples["latency"], pipeline.load.pace_ms > 0)
        observed = Observed(gpu, None if gpu.shared else mib, trouble)
        found = detect_first(detector, self._images, batch) if self._checked else ()
        return Timed(samples, layers, observed, monitor.readings if monitor else (), found)

    def for_scoring(self, pipeline: Pipeline) -> FileDetector:
        """Return the last detector, or else one that gives each image its own shape on the same engine."""
        if not pipeline.own_shape:
            return self._detector
        del self._detector
        return OwnShapeDetector(self._open_next, pipeline.own_shape)

    def _open(self, pipeline: Pipeline) -> tuple[Detector, float | None]:
        """Return a detector and its GPU memory in MiB, which counts the kernels that only the first loads."""
        if not self._monitor:
            return self._open_next(pipeline), None
        from harness.cuda import device

        device.open_gpu()
        free, plugins = device.free_memory(), pipeline.load.streams * pipeline.batch * pipeline.plugin.memory
        detector = self._open_next(pipeline)
        if self._engine_bytes is None:
            self._engine_bytes = free - device.free_memory() - plugins
        return detector, (self._engine_bytes + plugins) / 2**20


def _reporting(sampler: Sampler, report: Reporter, done: int, total: int) -> Sampler:
    """Give a sign of life between samples, so that a long measurement is not taken for a hang."""
    due = 0.0

    def sample() -> Samples:
        nonlocal due
        if (now := time.monotonic()) >= due:
            report("timing", done, total)
            due = now + 1
        return sampler()

    return sample


def _listed(path: Path) -> list[Any]:
    return json.loads(path.read_bytes()) if path.exists() else []
