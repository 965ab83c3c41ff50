"""Any network on the CPU as a detector, between the NumPy references."""

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from time import perf_counter
from typing import cast

import numpy as np

from harness.backends.base import Pipeline, in_images
from harness.data.images import ImageFile, read_batches
from harness.measure.layers import KernelTimes
from harness.measure.timing import Pacer, Sampler, Samples
from harness.support.arrays import Floats, Image, Indices
from harness.support.errors import HarnessError
from harness.tasks.boxes.head import BatchDetections, Detections, batch_from_detections
from harness.tasks.boxes.postprocess import detections_from_outputs, detections_with_rows
from harness.tasks.carried import CarryingHead
from harness.tasks.preprocess import tensor_from_image

Outputs = Sequence[Sequence[Floats]]
"""The network's, for each image."""
Kept = Sequence[tuple[Detections, Indices]]


class CpuDetector:
    gpu_decoded = 0

    def __init__(self, network: Callable[[Floats], Sequence[Floats]], pipeline: Pipeline) -> None:
        """`network` takes a batch's input, and returns its raw heads."""
        self._network, self._pipeline, self._timed = network, pipeline, 0
        self._shapes_are_checked = False
        self._input = np.zeros((pipeline.batch, *pipeline.preprocess.shape), np.float32)

    def detect(self, images: Sequence[Image]) -> list[Detections]:
        return self._run(images)[0]

    def detect_files(
        self, files: Sequence[ImageFile], pipelines: Sequence[Pipeline]
    ) -> Iterator[list[BatchDetections]]:
        for images in read_batches(files, self._pipeline.batch):
            self._load(images)
            outputs, mappings = self._network(self._input), self._pipeline.mappings(images)
            by_image = self._by_image(outputs, len(images))
            selected = ((x, _select(x, by_image)) for x in pipelines)
            yield [in_images(_finish(x, by_image, kept, mappings), mappings) for x, kept in selected]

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

    def _by_image(self, outputs: Sequence[Floats], images: int) -> Outputs:
        if not self._shapes_are_checked:
            head, found, size = (
                self._pipeline.head,
                [x.shape[1:] for x in outputs],
                self._pipeline.preprocess.size,
            )
            if [*map(math.prod, found)] != [*map(math.prod, head.shapes)]:
                raise HarnessError(f"at {size} the network's outputs are {found}, not {head.shapes}")
            self._shapes_are_checked = True
        return [[raw[image] for raw in outputs] for image in range(images)]

    def _run(self, images: Sequence[Image]) -> tuple[list[Detections], Samples]:
        pipeline = self._pipeline
        start = perf_counter()
        self._load(images)
        mappings = pipeline.mappings(images)
        prepared = perf_counter()
        outputs = self._network(self._input)
        inferred = perf_counter()
        kept = _select(pipeline, by_image := self._by_image(outputs, len(images)))
        selected = perf_counter()
        found = _finish(pipeline, by_image, kept, mappings)
        finished = perf_counter()
        placed = in_images(found, mappings).by_image()
        end = perf_counter()
        return placed, {
            "latency": [((finished if pipeline.task else selected) - prepared) * 1e3],
            "preprocess": [(prepared - start) * 1e3],
            "network": [(inferred - prepared) * 1e3],
            "postprocess": [(selected - inferred) * 1e3],
            **({pipeline.task.name: [(finished - selected) * 1e3]} if pipeline.task else {}),
            "end_to_end": [(end - start) * 1e3],
        }


def _select(pipeline: Pipeline, outputs: Outputs) -> Kept:
    if pipeline.task:
        return [
            detections_with_rows(x, cast(CarryingHead, pipeline.head), pipeline.thresholds) for x in outputs
        ]
    return [
        (detections_from_outputs(x, pipeline.head, pipeline.thresholds), np.zeros(0, np.intp))
        for x in outputs
    ]


def _finish(pipeline: Pipeline, outputs: Outputs, kept: Kept, mappings: Floats) -> BatchDetections:
    """Add the masks or keypoints, which are in their images' pixels."""
    batch, head = batch_from_detections([found for found, _ in kept]), cast(CarryingHead, pipeline.head)
    if not (task := pipeline.task):
        return batch
    details = [
        task.reference(outputs[n], head, x.boxes, rows, mappings[:, n]) for n, (x, rows) in enumerate(kept)
    ]
    return batch._replace(details=np.concatenate(details))
