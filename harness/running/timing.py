"""Opening an engine and timing it, with an eye on the GPU."""

import json
import math
import time
from collections.abc import Sequence
from itertools import cycle, islice
from pathlib import Path
from typing import Any

from harness.backends.base import EngineSpec, Pipeline
from harness.backends.engine_cache import CachedEngine
from harness.backends.table import load_runtime
from harness.measure.conditions import Conditions, disturbance
from harness.measure.layers import layer_times
from harness.measure.timing import Sampler, Samples, StoppingRule, collect
from harness.results.conditions import Observed, write_layer_times, write_observed
from harness.results.store import write_samples
from harness.support.arrays import Image
from harness.support.console import Reporter


class TimedDetector:
    def __init__(self, engine: Path, spec: EngineSpec, pipeline: Pipeline) -> None:
        self._engine, self._spec, self._pipeline = CachedEngine(engine, 0.0), spec, pipeline
        self._monitor = None
        self._mib: float | None = None
        backend = load_runtime(spec.platform.backend)
        if spec.platform.timer == "wall_clock":
            self.detector = backend.open(engine.read_bytes(), spec, pipeline)
            return
        from harness.cuda import device
        from harness.measure.monitor import GpuMonitor

        monitor = GpuMonitor()
        device.open_gpu()
        free = device.free_memory()
        self.detector = backend.open(engine.read_bytes(), spec, pipeline)
        self._mib = (free - device.free_memory()) / 2**20
        self._monitor = monitor.counting(self.detector.images_timed)

    def measure(self, images: Sequence[Image], rule: StoppingRule, folder: Path, report: Reporter) -> None:
        """Leave the samples, their conditions and the layers' times in a trial's folder."""
        batch, upcoming, monitor = self._pipeline.batch, cycle(images), self._monitor
        batches = [list(islice(upcoming, batch)) for _ in range(math.ceil(len(images) / batch))]
        check_again = monitor.check_again if monitor else lambda: None
        first, *others = self.detector.samplers(batches)
        samples = dict(collect(_reporting(first, report, 0, len(others) + 2), rule, monitor=monitor))
        for done, sampler in enumerate(others, start=1):
            samples |= collect(_reporting(sampler, report, done, len(others) + 2), rule.for_stages())
            check_again()
        kernels = self.detector.kernel_times()
        check_again()

        plugin = self._spec.embedded.plugin.name if self._spec.embedded else None
        if plugin and plugin in kernels:
            samples["postprocess"] = kernels[plugin]
        nodes, inspected = _listed(self._engine.nodes), _listed(self._engine.layers)
        write_layer_times(folder, layer_times(kernels, nodes, inspected, plugin))
        write_samples(folder, samples)

        gpu = monitor.conditions if monitor else Conditions()
        trouble = disturbance(gpu, samples["latency"], self._pipeline.load.pace_ms > 0)
        observed = Observed(gpu, None if gpu.shared else self._mib, trouble)
        write_observed(folder, observed, monitor.readings if monitor else ())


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
