"""A pass over images in which each has an input size of its own, on one engine."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import count, takewhile

import numpy as np

from harness.backends.base import Detector, Pipeline
from harness.data.images import ImageFile, image_sizes
from harness.tasks.boxes.head import BatchDetections, Detections, batch_from_detections
from harness.tasks.preprocess import Size
from harness.tasks.sizes import OwnShape

_NO_IMAGES = BatchDetections(
    np.zeros(0, np.int32), np.zeros((0, 4), np.float32), np.zeros(0, np.float32), np.zeros(0, np.int32)
)


class OwnShapeDetector:
    """Only images of one size share a batch, so no image's result depends on the others."""

    def __init__(self, open_next: Callable[[Pipeline], Detector], rule: OwnShape) -> None:
        self._open_next, self._rule, self.gpu_decoded = open_next, rule, 0

    def detect_files(
        self, files: Sequence[ImageFile], pipelines: Sequence[Pipeline]
    ) -> Iterator[list[BatchDetections]]:
        """After each batch, yield the images whose turn has come, which may be none."""
        groups, waiting, done = defaultdict[Size, list[int]](list), dict[int, Sequence[Detections]](), 0
        for place, image in enumerate(image_sizes(files)):
            groups[self._rule.size_for(Size(*image))].append(place)
        for size, places in groups.items():
            resized, upcoming = [pipeline.at(size) for pipeline in pipelines], iter(places)
            detector = self._open_next(resized[0])
            for batches in detector.detect_files([files[place] for place in places], resized):
                for found in zip(*(batch.by_image() for batch in batches), strict=True):
                    waiting[next(upcoming)] = found
                ready = [waiting.pop(place) for place in takewhile(waiting.__contains__, count(done))]
                done += len(ready)
                yield [*map(batch_from_detections, zip(*ready, strict=True))] or [_NO_IMAGES] * len(pipelines)
            self.gpu_decoded += detector.gpu_decoded
            del detector
