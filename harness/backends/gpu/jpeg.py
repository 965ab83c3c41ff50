"""JPEG decoding on the GPU with nvImageCodec, a few batches ahead of whoever uses the images."""

import sys
from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from importlib import import_module
from typing import Any

from harness.backends.gpu.preprocessor import DeviceImage
from harness.cuda.device import open_gpu
from harness.cuda.streams import Stream
from harness.data.headers import jpeg_to_its_end
from harness.data.images import ImageFile, read_image
from harness.support.arrays import Image
from harness.support.files import read_bytes

_BATCHES_AHEAD = 2


@cache
def _lasting_stream() -> Stream:
    """An image is freed on the stream that decoded it, and crashes the process if that is gone."""
    return Stream()


class JpegDecoder:
    def __init__(self, codec: Any) -> None:
        # The fixed-function decoder that some GPUs have is left out, so that every GPU gives the same
        # pixels, and chroma is interpolated as libjpeg does it, so that they are close to the CPU's.
        backends = [
            codec.Backend(codec.BackendKind.HYBRID_CPU_GPU),
            codec.Backend(codec.BackendKind.GPU_ONLY),
        ]
        self._decoder = codec.Decoder(backends=backends, options=":fancy_upsampling=1")
        self._parameters = codec.DecodeParams(apply_exif_orientation=False)
        self._stream = _lasting_stream()
        self.decoded = 0
        """How many images the GPU has decoded. The CPU did the rest."""

    def read_batches(self, files: Sequence[ImageFile], batch: int) -> Iterator[list[Image | DeviceImage]]:
        """Yield the images in order. The last batch may be short."""
        step = batch * max(1, 32 // batch)  # The decoder is quick only on many images at once.
        pending: deque[Future[list[Image | DeviceImage]]] = deque()
        with ThreadPoolExecutor(4) as cpu, ThreadPoolExecutor(1, initializer=open_gpu) as gpu:
            for start in range(0, len(files) + _BATCHES_AHEAD * step, step):
                if start < len(files):
                    pending.append(gpu.submit(self._decode, files[start : start + step], cpu))
                if start >= _BATCHES_AHEAD * step:
                    images = pending.popleft().result()
                    yield from (images[first : first + batch] for first in range(0, len(images), batch))

    def _decode(self, files: Sequence[ImageFile], cpu: ThreadPoolExecutor) -> list[Image | DeviceImage]:
        sources = {}
        for index, file in enumerate(files):
            # nvJPEG may fill in a truncated file, which the CPU's decoder would name.
            if file.plain_jpeg and (data := jpeg_to_its_end(read_bytes(file.path))):
                sources[index] = data
        decoded = (
            self._decoder.decode(
                list(sources.values()), params=self._parameters, cuda_stream=int(self._stream)
            )
            if sources
            else []
        )
        self._stream.synchronize()
        images: dict[int, Image | DeviceImage] = {}
        for index, image in zip(sources, decoded, strict=True):
            layout = image.__cuda_array_interface__ if image is not None else None
            if (
                layout
                and layout["shape"][2] == 3
                and layout["strides"] in (None, (3 * layout["shape"][1], 3, 1))
            ):
                images[index] = DeviceImage(layout["data"][0], tuple(layout["shape"]), (image, self))
        self.decoded += len(images)
        others = [index for index in range(len(files)) if index not in images]
        images.update(zip(others, cpu.map(read_image, [files[index] for index in others]), strict=True))
        return [images[index] for index in range(len(files))]


def open_decoder() -> JpegDecoder | None:
    """Return None, and say why in the log, where nvImageCodec is missing or does not start."""
    try:
        return JpegDecoder(import_module("nvidia.nvimgcodec"))
    except (ImportError, RuntimeError) as error:
        print(f"JPEG files are decoded on the CPU: {error}", file=sys.stderr)
        return None
