"""The samplers that time a GPU detector on CUDA events."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import cycle, islice, pairwise

from harness.backends.gpu.context import Enqueue, StreamContext
from harness.backends.gpu.preprocessor import GpuPreprocessor
from harness.cuda.device import attribute
from harness.cuda.launcher import load_program
from harness.cuda.memory import DeviceBuffer
from harness.cuda.streams import Event
from harness.measure.layers import PROFILED_RUNS, KernelTimes
from harness.measure.timing import Load, Pacer, Sampler, Samples, Stage
from harness.support.arrays import Image
from harness.tasks.boxes.kernels import hold_program

_QUEUE_DEPTH = 32
"""Samples enqueued before waiting. The host stays ahead, so launch overhead is not timed."""
_HOLD_MS = 1.0

Batches = Sequence[Sequence[Image]]


class GpuTimer:
    def __init__(
        self, contexts: Sequence[StreamContext], preprocessor: GpuPreprocessor, load: Load, batches: Batches
    ) -> None:
        """The preprocessor works on the first context's stream."""
        self._contexts, self._preprocessor, self._load, self._batches = contexts, preprocessor, load, batches
        self.launches = 0
        self._tensors = [[DeviceBuffer(x.size) for x in contexts[0].inputs] for _ in batches]
        for images, (tensor, *mappings) in zip(batches, self._tensors, strict=True):
            preprocessor.feed(images, tensor.pointer)
            contexts[0].map_to(images)
            for copy, source in zip(mappings, contexts[0].mappings, strict=True):
                copy.copy_from(source, contexts[0].stream)
        contexts[0].stream.synchronize()
        # Writing twice the cache's size leaves nothing else in it.
        self._l2_filler = DeviceBuffer(2 * attribute("L2_CACHE_SIZE")) if load.flush_l2 else None
        self._hold = partial(load_program(hold_program(_HOLD_MS)).enqueue, [0], 1, contexts[0].stream)

    def latency(self) -> Sampler:
        return self._rounds({context: {"latency": context.launch} for context in self._contexts})

    def stages(self) -> Sampler:
        context = self._contexts[0]
        return self._rounds(
            {context: {stage: context.launcher(step) for stage, step in context.steps.items()}}
        )

    def _load_input(self, context: StreamContext, tensors: Sequence[DeviceBuffer]) -> None:
        for target, tensor in zip(context.inputs, tensors, strict=True):
            target.copy_from(tensor, context.stream)
        if self._l2_filler:
            self._l2_filler.clear(context.stream)

    def _rounds(self, work: Mapping[StreamContext, Mapping[Stage, Enqueue]]) -> Sampler:
        """A round gives each context a queue of batches, or under a paced load one, and waits for all."""
        paced, stages = self._load.pace_ms > 0, list(next(iter(work.values())))
        depth = 1 if paced else len(self._tensors) * math.ceil(_QUEUE_DEPTH / len(self._tensors))
        slots = [
            (context, [Event() for _ in range(len(stages) + 1)]) for _ in range(depth) for context in work
        ]
        pacer, upcoming = Pacer(self._load.pace_ms), cycle(self._tensors)

        def sample() -> Samples:
            pacer.wait()
            for context in (
                () if paced else work
            ):  # Untimed: the GPU is busy while the first sample is enqueued.
                context.launch()
            for context, (start, *ends) in slots:
                self._load_input(context, next(upcoming))
                start.record(context.stream)
                for step, end in zip(work[context].values(), ends, strict=True):
                    step()
                    end.record(context.stream)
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
        context, preprocessor = self._contexts[0], self._preprocessor
        steps: dict[Stage, Enqueue] = {
            "copy_in": preprocessor.upload,
            "preprocess": partial(preprocessor.preprocess, context.input.pointer),
            "copy_out": partial(context.outputs.buffer.download, context.stream),
        }
        events = [Event() for _ in range(len(steps) + 1)]

        def time(images: Sequence[Image]) -> list[float]:
            preprocessor.stage(images)
            self._hold()
            events[0].record(context.stream)
            for step, end in zip(steps.values(), events[1:], strict=True):
                step()
                end.record(context.stream)
            return [end.ms_since(start) for start, end in pairwise(events)]

        return lambda: dict(zip(steps, zip(*map(time, self._batches), strict=True), strict=True))

    def end_to_end(self, detect: Callable[[Sequence[Image]], object]) -> Sampler:
        stream, start, end, pacer = self._contexts[0].stream, Event(), Event(), Pacer(self._load.pace_ms)
        upcoming = cycle(self._batches)

        def time(images: Sequence[Image]) -> float:
            pacer.wait()
            if self._l2_filler:
                self._l2_filler.clear(stream)
                stream.synchronize()
            start.record(stream)  # The stream is idle at both events, so the host's work counts.
            detect(images)
            end.record(stream)
            return end.ms_since(start)

        count = 1 if self._load.pace_ms else len(self._batches)
        return lambda: {"end_to_end": [time(images) for images in islice(upcoming, count)]}

    def kernels(self) -> KernelTimes:
        context, marks = self._contexts[0], list[list[Event]]()

        def prepare(tensor: Sequence[DeviceBuffer]) -> None:
            self._load_input(context, tensor)
            for _ in range(5):  # Enqueueing hundreds of layers and their events takes milliseconds.
                self._hold()
            marks.append(events := [Event() for _ in range(len(context.in_front) + 1)])
            events[0].record(context.stream)
            for step, end in zip(context.in_front.values(), events[1:], strict=True):
                step()
                end.record(context.stream)

        tensors = islice(cycle(self._tensors), PROFILED_RUNS)
        inside = context.engine.profile([partial(prepare, tensor) for tensor in tensors], context.stream)
        in_front = {x: [run[n + 1].ms_since(run[n]) for run in marks] for n, x in enumerate(context.in_front)}
        return {**in_front, **inside}
