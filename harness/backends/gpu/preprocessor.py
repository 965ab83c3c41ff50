"""From images to a network's input tensor on the GPU."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import accumulate

import numpy as np

from harness.cuda.launcher import load_program
from harness.cuda.memory import MirroredBuffer
from harness.cuda.program import aligned
from harness.cuda.streams import Stream
from harness.support.arrays import Image
from harness.tasks.boxes.kernels import preprocess_program
from harness.tasks.preprocess import Preprocess

_SOURCE = np.dtype([("pixels", "u8"), ("geometry", "i4", 6)])
"""`Source` in `plugins/preprocess.cu`."""


@dataclass(frozen=True)
class DeviceImage:
    """Rows of RGB triples on the GPU, with no padding."""

    pointer: int
    shape: tuple[int, ...]
    owner: object
    """Keeps the memory alive."""


class GpuPreprocessor:
    def __init__(self, preprocess: Preprocess, batch: int, stream: Stream) -> None:
        self._preprocess, self._batch, self._stream = preprocess, batch, stream
        self._kernels = load_program(preprocess_program(preprocess))
        self._table_size = aligned(batch * _SOURCE.itemsize)
        self._staging = MirroredBuffer(self._table_size)
        self._copiers = ThreadPoolExecutor(7)

    def feed(self, images: Sequence[Image | DeviceImage], tensor: int) -> None:
        """Enqueue the upload and preprocessing of images."""
        self.stage(images)
        self.upload()
        self.preprocess(tensor)

    def stage(self, images: Sequence[Image | DeviceImage]) -> None:
        """Copy images to pinned memory. The last one fills up a short batch.

        The staging memory grows to the largest batch seen, and after that nothing is allocated.
        """
        self._stream.synchronize()  # The last upload may still be reading the staging memory.
        sizes = (0 if isinstance(image, DeviceImage) else image.size for image in images)
        *offsets, total = accumulate(sizes, initial=self._table_size)
        if total > self._staging.size:
            self._staging = MirroredBuffer(total + total // 4)
        host = self._staging.host
        table, copies = host[: self._batch * _SOURCE.itemsize].view(_SOURCE), []
        for slot, (image, offset) in enumerate(zip(images, offsets, strict=True)):
            if isinstance(image, DeviceImage):
                pointer = image.pointer
            else:
                pointer = self._staging.pointer + offset
                copies.append((host[offset : offset + image.size].reshape(image.shape), image))
            height, width, _ = image.shape
            table[slot] = pointer, (width, height, *self._preprocess.place(width, height))
        table[len(images) :] = table[len(images) - 1]
        # One core copies into pinned memory more slowly than the GPU does all the rest.
        shared = [self._copiers.submit(np.copyto, *copy) for copy in copies[1:]]
        if copies:
            np.copyto(*copies[0])
        for copy in shared:
            copy.result()
        self._staged = total

    def upload(self) -> None:
        self._staging.upload(self._stream, self._staged)

    def preprocess(self, tensor: int) -> None:
        self._kernels.enqueue([self._staging.pointer, tensor], self._batch, self._stream)
