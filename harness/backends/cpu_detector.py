"""Any network on the CPU as a detector, between the NumPy references."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from time import perf_counter

import numpy as np

from harness.backends.base import Pipeline, in_images
from harness.data.images import ImageFile, read_batches
from harness.measure.layers import KernelTimes
from harness.measure.timing import Pacer, Sampler, Samples
from harness.support.arrays import Floats, Image
from harness.support.errors import HarnessError
from harness.tasks.boxes.head import BatchDetections, Detections, batch_from_detections
from harness.tasks.preprocess import tensor_from_image
from harness.tasks.table import TASKS


class CpuDetector:
    gpu_decoded = 0

    def __init__(self, network: Callable[[Floats], Sequence[Floats]], pipeline: Pipeline) -> None:
        """`network` takes a batch's input, and returns its raw heads."""
        self._network, self._pipeline, self._timed = network, pipeline, 0
        self._input = np.zeros((pipeline.batch, *pipeline.preprocess.shape), np.float32)

    def detect(self, images: Sequence[Image]) -> list[Detections]:
        return self._run(images)[0]

    def detect_files(
        self, files: Sequence[ImageFile], pipelines: Sequence[Pipeline]
    ) -> Iterator[list[BatchDetections]]:
        for images in read_batches(files, self._pipeline.batch):
            self._load(images)
            outputs, mappings = self._network(self._input), self._pipeline.mappings(images)
            yield [in_images(_select(x, outputs, len(images)), mappings) for x in pipelines]

    def samplers(self, batches: Sequence[Sequence[Image]]) -> list[Sampler]:
        upcoming, pacer = cycle(batches), Pacer(self._pipeline.load.pace_ms)

        def sample() -> Samples:
            pacer.wait()
            self._timed += self._pipeline.batch
            return self._run(next(upcoming))[1]

        return [sample]

    def images_timed(self) -> int:
        return self._timed

    def kernel_times(self) -> KernelTimes:
        return {}

    def _load(self, images: Sequence[Image]) -> None:
        for slot, image in enumerate(images):
            self._input[slot] = tensor_from_image(image, self._pipeline.preprocess)

    def _run(self, images: Sequence[Image]) -> tuple[list[Detections], Samples]:
        pipeline = self._pipeline
        start = perf_counter()
        self._load(images)
        prepared = perf_counter()
        outputs = self._network(self._input)
        inferred = perf_counter()
        found = _select(pipeline, outputs, len(images))
        selected = perf_counter()
        placed = in_images(found, pipeline.mappings(images)).by_image()
        end = perf_counter()
        return placed, {
            "latency": [(selected - prepared) * 1e3],
            "preprocess": [(prepared - start) * 1e3],
            "network": [(inferred - prepared) * 1e3],
            "postprocess": [(selected - inferred) * 1e3],
            "end_to_end": [(end - start) * 1e3],
        }


def _select(pipeline: Pipeline, outputs: Sequence[Floats], images: int) -> BatchDetections:
    if [raw[0].size for raw in outputs] != [*map(math.prod, pipeline.head.shapes)]:
        found, size = [raw.shape[1:] for raw in outputs], pipeline.preprocess.size
        raise HarnessError(f"at {size} the network's outputs are {found}, not {pipeline.head.shapes}")
    reference = TASKS[pipeline.task].reference
    return batch_from_detections(
        [reference([raw[i] for raw in outputs], pipeline.head, pipeline.thresholds) for i in range(images)]
    )
