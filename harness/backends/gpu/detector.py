"""Any GPU engine as a detector: preprocessing in front, and the plugin behind."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import Any

from numpy.typing import NDArray

from harness.backends.base import Pipeline, in_images
from harness.backends.gpu.context import GpuEngine, StreamContext
from harness.backends.gpu.jpeg import open_decoder
from harness.backends.gpu.preprocessor import DeviceImage, GpuPreprocessor
from harness.backends.gpu.ready import ReadyContext
from harness.backends.gpu.timer import GpuTimer
from harness.cuda.launcher import PluginOutputs
from harness.data.images import ImageFile, read_batches
from harness.measure.layers import KernelTimes
from harness.measure.timing import Sampler
from harness.models.engine import Wiring
from harness.support.arrays import Floats, Image
from harness.tasks.boxes.head import BatchDetections, Detections
from harness.tasks.boxes.postprocess import batch_from_plugin
from harness.tasks.stem import Stem

_BOX_OUTPUTS = 5
"""Those in front of a task's own."""


class GpuDetector:
    def __init__(
        self,
        engine: GpuEngine,
        pipeline: Pipeline,
        attach: bool,
        copies: Sequence[GpuEngine] = (),
        stem: Stem | None = None,
        wiring: Wiring | None = None,
    ) -> None:
        """`attach` launches the plugins around the engine. `copies` are timed beside it on other streams."""
        self._pipeline, self.gpu_decoded = pipeline, 0
        self._contexts = [
            ReadyContext(x, pipeline, wiring, n) if wiring else StreamContext(x, pipeline, attach, stem, n)
            for n, x in enumerate((engine, *copies))
        ]
        form = (wiring.image.dtype, wiring.channels_last) if wiring else ("float32", False)
        self._preprocessor = GpuPreprocessor(
            pipeline.preprocess, pipeline.batch, self._contexts[0].stream, *form
        )

    def detect_files(
        self, files: Sequence[ImageFile], pipelines: Sequence[Pipeline]
    ) -> Iterator[list[BatchDetections]]:
        """While the GPU runs one batch, the host reads the boxes of the one before and decodes later ones."""
        context, others = self._contexts[0], [pipeline.plugin for pipeline in pipelines[1:]]
        outputs, steps = context.attach(others) if others else ([], [])
        outputs = [context.outputs, *outputs]
        steps += [partial(item.buffer.download, context.stream) for item in outputs]
        finish = context.launcher(*steps)
        decoder = open_decoder() if any(file.plain_jpeg for file in files) else None
        running: Sequence[Image | DeviceImage] = ()  # The GPU may still be reading them.
        read = decoder.read_batches if decoder else read_batches
        batches: Iterator[Sequence[Image | DeviceImage]] = read(files, self._pipeline.batch)
        for images in chain(batches, [()]):
            context.stream.synchronize()
            done, running = running, images
            arrays = [[array.copy() for array in self._used(item, len(done))] for item in outputs]
            if images:
                self._feed(images)
                context.launch()
                finish()
                self.gpu_decoded += sum(isinstance(image, DeviceImage) for image in images)
            if done:
                mappings = self._pipeline.mappings(done)
                yield [_read(*pair, mappings) for pair in zip(pipelines, arrays, strict=True)]

    def detect(self, images: Sequence[Image]) -> list[Detections]:
        context = self._contexts[0]
        self._feed(images)
        context.launch()
        context.outputs.buffer.download(context.stream)
        mappings = self._pipeline.mappings(images)  # While the GPU works.
        arrays = [array[: len(images)] for array in context.outputs.arrays]
        context.stream.synchronize()
        return _read(self._pipeline, arrays, mappings).by_image()

    def _feed(self, images: Sequence[Image | DeviceImage]) -> None:
        self._preprocessor.feed(images, self._contexts[0].input.pointer)
        self._contexts[0].map_to(images)

    def _used(self, outputs: PluginOutputs, images: int) -> Sequence[NDArray[Any]]:
        arrays, task = [array[:images] for array in outputs.arrays], self._pipeline.task
        return [*arrays[:_BOX_OUTPUTS], *task.used(arrays[_BOX_OUTPUTS:])] if task else arrays

    def samplers(self, batches: Sequence[Sequence[Image]]) -> list[Sampler]:
        timer = self._timer = GpuTimer(self._contexts, self._preprocessor, self._pipeline.load, batches)
        return [timer.latency(), timer.stages(), timer.transfers(), timer.end_to_end(self.detect)]

    def images_timed(self) -> int:
        return self._timer.launches * self._pipeline.batch

    def kernel_times(self) -> KernelTimes:
        return self._timer.kernels()


def _read(pipeline: Pipeline, outputs: Sequence[NDArray[Any]], mappings: Floats) -> BatchDetections:
    found = in_images(batch_from_plugin(outputs, pipeline.head, pipeline.thresholds), mappings)
    if not (task := pipeline.task):
        return found
    return found._replace(details=task.read_plugin(outputs[_BOX_OUTPUTS:], found.counts, mappings))
