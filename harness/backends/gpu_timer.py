"""The samplers that time a GPU detector on CUDA events."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import cycle, islice, pairwise

from harness.arrays import Image
from harness.backends.gpu_lane import Lane, Step
from harness.detect.kernels import hold_program
from harness.gpu.device import attribute
from harness.gpu.feeder import Feeder
from harness.gpu.launcher import load_program
from harness.gpu.memory import DeviceBuffer
from harness.gpu.streams import Event
from harness.measure.layers import PROFILED_RUNS, KernelTimes
from harness.measure.timing import Load, Pacer, Sampler, Samples, Stage

_QUEUE_DEPTH = 32
"""Samples enqueued before waiting. The host stays ahead, so launch overhead is not timed."""
_HOLD_MS = 1.0

Batches = Sequence[Sequence[Image]]


class GpuTimer:
    def __init__(self, lanes: Sequence[Lane], feeder: Feeder, load: Load, batches: Batches) -> None:
        """The feeder works on the first lane's stream."""
        self._lanes, self._feeder, self._load, self._batches = lanes, feeder, load, batches
        self.launches = 0
        self._tensors = [DeviceBuffer(lanes[0].input.size) for _ in batches]
        for images, tensor in zip(batches, self._tensors, strict=True):
            feeder.feed(images, tensor.pointer)
        lanes[0].stream.synchronize()
        # Writing twice the cache's size leaves nothing else in it.
        self._sweeper = DeviceBuffer(2 * attribute("L2_CACHE_SIZE")) if load.flush_l2 else None
        self._hold = partial(load_program(hold_program(_HOLD_MS)).enqueue, [0], 1, lanes[0].stream)

    def latency(self) -> Sampler:
        return self._rounds({lane: {"latency": lane.launch} for lane in self._lanes})

    def stages(self) -> Sampler:
        lane = self._lanes[0]
        return self._rounds({lane: {stage: lane.launcher(step) for stage, step in lane.steps.items()}})

    def _load_input(self, lane: Lane, tensor: DeviceBuffer) -> None:
        lane.input.copy_from(tensor, lane.stream)
        if self._sweeper:
            self._sweeper.clear(lane.stream)

    def _rounds(self, work: Mapping[Lane, Mapping[Stage, Step]]) -> Sampler:
        """A round gives every lane a queue of batches, or under a paced load just one, and waits for all."""
        paced, stages = self._load.pace_ms > 0, list(next(iter(work.values())))
        depth = 1 if paced else len(self._tensors) * math.ceil(_QUEUE_DEPTH / len(self._tensors))
        slots = [(lane, [Event() for _ in range(len(stages) + 1)]) for _ in range(depth) for lane in work]
        pacer, upcoming = Pacer(self._load.pace_ms), cycle(self._tensors)

        def sample() -> Samples:
            pacer.wait()
            for lane in () if paced else work:  # Untimed: the GPU is busy while the first sample is enqueued.
                lane.launch()
            for lane, (start, *ends) in slots:
                self._load_input(lane, next(upcoming))
                start.record(lane.stream)
                for step, end in zip(work[lane].values(), ends, strict=True):
                    step()
                    end.record(lane.stream)
            self.launches += len(slots) + (0 if paced else len(work))
            # Each is read as soon as it is there, so that little is left to do once the GPU has run dry.
            times = [[end.ms_since(start) for start, end in pairwise(events)] for _, events in slots]
            samples = dict(zip(stages, zip(*times, strict=True), strict=True))
            if len(work) > 1:
                firsts, lasts = slots[: len(work)], slots[-len(work) :]
                span = max(last[-1].ms_since(first[0]) for _, first in firsts for _, last in lasts)
                samples["period"] = (span / len(slots),)
            return samples

        return sample

    def transfers(self) -> Sampler:
        lane, feeder = self._lanes[0], self._feeder
        steps: dict[Stage, Step] = {
            "copy_in": feeder.upload,
            "preprocess": partial(feeder.preprocess, lane.input.pointer),
            "copy_out": partial(lane.outputs.buffer.download, lane.stream),
        }
        events = [Event() for _ in range(len(steps) + 1)]

        def time(images: Sequence[Image]) -> list[float]:
            feeder.stage(images)
            self._hold()
            events[0].record(lane.stream)
            for step, end in zip(steps.values(), events[1:], strict=True):
                step()
                end.record(lane.stream)
            return [end.ms_since(start) for start, end in pairwise(events)]

        return lambda: dict(zip(steps, zip(*map(time, self._batches), strict=True), strict=True))

    def end_to_end(self, detect: Callable[[Sequence[Image]], object]) -> Sampler:
        stream, start, end, pacer = self._lanes[0].stream, Event(), Event(), Pacer(self._load.pace_ms)
        upcoming = cycle(self._batches)

        def time(images: Sequence[Image]) -> float:
            pacer.wait()
            if self._sweeper:
                self._sweeper.clear(stream)
                stream.synchronize()
            start.record(stream)  # The stream is idle at both events, so the host's work counts.
            detect(images)
            end.record(stream)
            return end.ms_since(start)

        count = 1 if self._load.pace_ms else len(self._batches)
        return lambda: {"end_to_end": [time(images) for images in islice(upcoming, count)]}

    def kernels(self) -> KernelTimes:
        lane = self._lanes[0]

        def prepare(tensor: DeviceBuffer) -> None:
            self._load_input(lane, tensor)
            for _ in range(5):  # Enqueueing hundreds of layers and their events takes milliseconds.
                self._hold()

        tensors = islice(cycle(self._tensors), PROFILED_RUNS)
        return lane.engine.profile([partial(prepare, tensor) for tensor in tensors], lane.stream)
