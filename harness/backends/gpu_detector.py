"""Any GPU engine as a detector: preprocessing in front, and the plugin behind."""

from collections.abc import Iterator, Sequence

from harness.arrays import Image
from harness.backends.base import Task
from harness.backends.gpu_lane import Binding as Binding
from harness.backends.gpu_lane import GpuEngine as GpuEngine
from harness.backends.gpu_lane import Lane
from harness.backends.gpu_lane import output_bindings as output_bindings
from harness.backends.gpu_timer import GpuTimer
from harness.data.images import ImageFile, read_batches
from harness.detect.head import Detections
from harness.detect.postprocess import detections_from_plugin
from harness.gpu.feeder import DeviceImage, Feeder
from harness.gpu.jpeg import open_decoder
from harness.measure.layers import KernelTimes
from harness.measure.timing import Sampler


class GpuDetector:
    def __init__(self, engine: GpuEngine, task: Task, attach: bool, copies: Sequence[GpuEngine] = ()) -> None:
        """`attach` launches the plugin behind the engine. `copies` are timed beside it on other streams."""
        self._task, self.gpu_decoded = task, 0
        self._lanes = [Lane(item, task, attach) for item in (engine, *copies)]
        self._feeder = Feeder(task.preprocess, task.batch, self._lanes[0].stream)

    def detect_files(self, files: Sequence[ImageFile]) -> Iterator[list[Detections]]:
        decoder = open_decoder() if any(file.plain_jpeg for file in files) else None
        yield from map(
            self.detect, (decoder.read_batches if decoder else read_batches)(files, self._task.batch)
        )
        self.gpu_decoded += decoder.decoded if decoder else 0

    def detect(self, images: Sequence[Image | DeviceImage]) -> list[Detections]:
        task, lane = self._task, self._lanes[0]
        self._feeder.feed(images, lane.input.pointer)
        lane.launch()
        by_image = zip(*lane.outputs.read(lane.stream), strict=True)
        return [
            task.in_image(detections_from_plugin(outputs, task.head, task.thresholds), image)
            for image, outputs in zip(images, by_image, strict=False)
        ]

    def samplers(self, batches: Sequence[Sequence[Image]]) -> list[Sampler]:
        timer = self._timer = GpuTimer(self._lanes, self._feeder, self._task.load, batches)
        return [timer.latency(), timer.stages(), timer.transfers(), timer.end_to_end(self.detect)]

    def images_timed(self) -> int:
        return self._timer.launches * self._task.batch

    def kernel_times(self) -> KernelTimes:
        return self._timer.kernels()
