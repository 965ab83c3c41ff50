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
from harness.cuda.memory import keep_freed_memory
from harness.cuda.streams import Stream
from harness.data.headers import has_jpeg_ending
from harness.data.images import ImageFile, read_image
from harness.support.arrays import Image
from harness.support.files import read_bytes

_GROUPS_AHEAD = 2
_FEWEST, _MOST, _GROUP_PIXELS = 32, 128, 1 << 26
"""The decoder is quick only on many images at once. Large ones go in smaller groups, to spare memory."""
_KEPT_BYTES = 1 << 29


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
        self._stream = Stream()

    def read_batches(self, files: Sequence[ImageFile], batch: int) -> Iterator[list[Image | DeviceImage]]:
        """Yield the images in order. The last batch may be short."""
        fitting = _GROUP_PIXELS // max([1, *(file.pixels for file in files)])
        step = batch * max(1, min(max(fitting, _FEWEST), _MOST) // batch)
        pending: deque[Future[list[Image | DeviceImage]]] = deque()
        with (
            ThreadPoolExecutor(1) as disk,
            ThreadPoolExecutor(4) as cpu,
            ThreadPoolExecutor(1, initializer=open_gpu) as gpu,
        ):
            for start in range(0, len(files) + _GROUPS_AHEAD * step, step):
                if group := files[start : start + step]:
                    pending.append(gpu.submit(self._decode, group, disk.submit(_whole_jpegs, group), cpu))
                if start >= _GROUPS_AHEAD * step:
                    images = pending.popleft().result()
                    yield from (images[first : first + batch] for first in range(0, len(images), batch))

    def _decode(
        self, files: Sequence[ImageFile], reading: Future[dict[int, bytes]], cpu: ThreadPoolExecutor
    ) -> list[Image | DeviceImage]:
        sources = reading.result()
        images: dict[int, Image | DeviceImage] = {}
        for index, image in zip(sources, self._on_gpu([*sources.values()]) if sources else (), strict=True):
            layout = image.__cuda_array_interface__ if image is not None else None
            if (
                layout
                and layout["shape"][2] == 3
                and layout["strides"] in (None, (3 * layout["shape"][1], 3, 1))
            ):
                images[index] = DeviceImage(layout["data"][0], tuple(layout["shape"]), image)
        others = [index for index in range(len(files)) if index not in images]
        images.update(zip(others, cpu.map(read_image, [files[index] for index in others]), strict=True))
        return [images[index] for index in range(len(files))]

    def _on_gpu(self, contents: list[bytes]) -> Any:
        decoded = self._decoder.decode(contents, params=self._parameters, cuda_stream=int(self._stream))
        self._stream.synchronize()
        return decoded


def _whole_jpegs(files: Sequence[ImageFile]) -> dict[int, bytes]:
    """Return by place what the GPU may decode. nvJPEG fills in a truncated file, which the CPU would name."""
    contents = {n: read_bytes(file.path) for n, file in enumerate(files) if file.plain_jpeg}
    return {n: data for n, data in contents.items() if has_jpeg_ending(data)}


@cache
def shared_decoder() -> JpegDecoder:
    """It lasts as long as the process, since freeing an image after its decoder's stream would crash."""
    open_gpu()
    keep_freed_memory(_KEPT_BYTES)
    return JpegDecoder(import_module("nvidia.nvimgcodec"))


def open_decoder() -> JpegDecoder | None:
    """Return None, and say why in the log, where nvImageCodec is missing or does not start."""
    try:
        return shared_decoder()
    except (ImportError, RuntimeError) as error:
        print(f"JPEG files are decoded on the CPU: {error}", file=sys.stderr)
        return None
