"""From images to a network's input tensor on the GPU."""

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from harness.arrays import Image
from harness.detect.kernels import preprocess_program
from harness.detect.preprocess import Preprocess
from harness.gpu.launcher import Kernels
from harness.gpu.memory import MirroredBuffer
from harness.gpu.program import aligned
from harness.gpu.streams import Stream

_SOURCE = np.dtype([("pixels", "u8"), ("geometry", "i4", 6)])
"""`Source` in `plugins/preprocess.cu`."""


class Feeder:
    def __init__(self, preprocess: Preprocess, batch: int, stream: Stream) -> None:
        self._preprocess, self._batch, self._stream = preprocess, batch, stream
        self._kernels = Kernels(preprocess_program(preprocess))
        self._table_size = aligned(batch * _SOURCE.itemsize)
        self._staging = MirroredBuffer(self._table_size)

    def feed(self, images: Sequence[Image], tensor: int) -> None:
        """Enqueue the upload and preprocessing of images. The last one fills up a short batch.

        The staging memory grows to the largest batch seen, and after that nothing is allocated.
        """
        self._stream.synchronize()  # The last upload may still be reading the staging memory.
        *offsets, total = accumulate((image.size for image in images), initial=self._table_size)
        if total > self._staging.size:
            self._staging = MirroredBuffer(total + total // 4)
        table = self._staging.host[: self._batch * _SOURCE.itemsize].view(_SOURCE)
        for slot, (image, offset) in enumerate(zip(images, offsets, strict=True)):
            height, width, _ = image.shape
            self._staging.host[offset : offset + image.size].reshape(image.shape)[:] = image
            table[slot] = (
                self._staging.pointer + offset,
                (width, height, *self._preprocess.place(width, height)),
            )
        table[len(images) :] = table[len(images) - 1]
        self._staging.upload(self._stream, total)
        self._kernels.enqueue([self._staging.pointer, tensor], self._batch, self._stream)
