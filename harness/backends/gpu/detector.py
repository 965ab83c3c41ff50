"""Any GPU engine as a detector: preprocessing in front, and the plugin behind."""

from collections.abc import Iterator, Sequence

from harness.backends.base import Pipeline
from harness.backends.gpu.context import GpuEngine, StreamContext
from harness.backends.gpu.jpeg import open_decoder
from harness.backends.gpu.preprocessor import DeviceImage, GpuPreprocessor
from harness.backends.gpu.timer import GpuTimer
from harness.data.images import ImageFile, read_batches
from harness.measure.layers import KernelTimes
from harness.measure.timing import Sampler
from harness.support.arrays import Image
from harness.tasks.boxes.head import Detections
from harness.tasks.table import TASKS


class GpuDetector:
    def __init__(
        self, engine: GpuEngine, pipeline: Pipeline, attach: bool, copies: Sequence[GpuEngine] = ()
    ) -> None:
        """`attach` launches the plugin behind the engine. `copies` are timed beside it on other streams."""
        self._pipeline, self.gpu_decoded = pipeline, 0
        self._contexts = [StreamContext(item, pipeline, attach) for item in (engine, *copies)]
        self._preprocessor = GpuPreprocessor(pipeline.preprocess, pipeline.batch, self._contexts[0].stream)

    def detect_files(self, files: Sequence[ImageFile]) -> Iterator[list[Detections]]:
        decoder = open_decoder() if any(file.plain_jpeg for file in files) else None
        yield from map(
            self.detect, (decoder.read_batches if decoder else read_batches)(files, self._pipeline.batch)
        )
        self.gpu_decoded += decoder.decoded if decoder else 0

    def detect(self, images: Sequence[Image | DeviceImage]) -> list[Detections]:
        pipeline, context = self._pipeline, self._contexts[0]
        self._preprocessor.feed(images, context.input.pointer)
        context.launch()
        by_image = zip(*context.outputs.read(context.stream), strict=True)
        return [
            pipeline.in_image(
                TASKS[pipeline.task].read_plugin(outputs, pipeline.head, pipeline.thresholds), image
            )
            for image, outputs in zip(images, by_image, strict=False)
        ]

    def samplers(self, batches: Sequence[Sequence[Image]]) -> list[Sampler]:
        timer = self._timer = GpuTimer(self._contexts, self._preprocessor, self._pipeline.load, batches)
        return [timer.latency(), timer.stages(), timer.transfers(), timer.end_to_end(self.detect)]

    def images_timed(self) -> int:
        return self._timer.launches * self._pipeline.batch

    def kernel_times(self) -> KernelTimes:
        return self._timer.kernels()
