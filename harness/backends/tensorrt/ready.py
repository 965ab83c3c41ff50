"""Loading a ready-made engine, and finding out how it is fed and what it gives. Runs in a child process."""

import ctypes
import re
from collections.abc import Mapping, Sequence

import numpy as np

from harness.backends.base import HostName
from harness.backends.gpu.ready import EngineBuffers
from harness.backends.tensorrt.engine import Engine
from harness.backends.tensorrt.hosts import load_host
from harness.backends.tensorrt.library import Library
from harness.cuda.device import open_gpu
from harness.cuda.streams import lasting_stream
from harness.models.engine import Port, Wiring
from harness.models.inputs import has_channels_last, side_input
from harness.support.arrays import Floats
from harness.support.errors import HarnessError, InputError
from harness.tasks.preprocess import Size, stored_input
from harness.tasks.sizes import SizeRange

_ADVICE = {
    "plugin": "It needs a plugin that is not loaded; give its library as the model's `plugin_library`",
    "incompatible device|compute": "It was built for another kind of GPU; build it again on this one",
    "version|magic": "It is no engine of this version of TensorRT; build it again with this one",
    "": "The file may be cut short, or be of another version of TensorRT or another GPU",
}
"""By words in TensorRT's own message."""
_IMAGE_TYPES = ("float32", "float16", "uint8")


def load_plugins(library: Library, libraries: Sequence[tuple[str, str]], host: HostName | None) -> None:
    open_gpu()
    for path, _ in libraries:
        try:
            ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
        except OSError as error:
            raise InputError(f"its plugin_library cannot be loaded: {error}") from None
    if host:
        load_host(host, library)


class ExaminedEngine:
    def __init__(self, library: Library, plan: bytes) -> None:
        try:
            self._engine = engine = Engine(library, plan)
        except HarnessError as error:
            advice = next(text for words, text in _ADVICE.items() if re.search(words, str(error), re.I))
            raise InputError(f"{advice}. {error}") from None
        self._inputs, self._outputs = engine.tensors()
        images = [x for x in self._inputs if len(x.shape) == 4]
        if len(images) != 1:
            raise InputError(
                f"it should have one input with four dimensions, the image, but has {len(images)}; "
                "an engine with an implicit batch must be built again from ONNX"
            )
        self._image, dims = images[0], images[0].shape[1:]
        self._channels_last = has_channels_last(dims)
        self.channels = dims[2 if self._channels_last else 0]
        if self.channels not in (1, 3) or self._image.dtype not in _IMAGE_TYPES:
            raise InputError(
                f"its input '{self._image.name}' is {self._image.dtype} {list(self._image.shape)}, but "
                f"should have 1 or 3 channels of {', '.join(_IMAGE_TYPES)}"
            )
        self._ranges = engine.profiles(self._image.name)
        self.sizes = [SizeRange(*map(self._size, shapes)) for shapes in self._ranges]
        """The least, best and greatest of each profile."""
        self.layers = engine.layer_kinds()

    def _size(self, shape: Sequence[int]) -> Size:
        height, width = shape[1:3] if self._channels_last else shape[2:]
        return Size(width, height)

    def batches(self, size: Size) -> dict[int, tuple[int, int, int]]:
        """Return those of each profile that takes this size."""
        return {
            index: (low[0], best[0], high[0])
            for index, ((low, best, high), sizes) in enumerate(zip(self._ranges, self.sizes, strict=True))
            if sizes.holds(size)
        }

    def wiring(self, size: Size) -> Wiring:
        """The size must be in some profile. Later runs are at the least batch of the first such."""
        profile, (self._batch, *_) = next(iter(self.batches(size).items()))
        sides = size.height, size.width
        image = self._image._replace(
            shape=(*sides, self.channels) if self._channels_last else (self.channels, *sides)
        )
        constants = tuple(_side_input(x, size) for x in self._inputs if x is not self._image)
        self._engine.choose_profile(profile)
        shapes = self._engine.output_shapes(
            {x.name: (self._batch, *x.shape) for x in (image, *dict(constants))}
        )
        for name, shape in shapes.items():
            if min(shape, default=0) < 0:
                raise InputError(
                    f"the length of its output '{name}' depends on the image; give its ONNX file"
                )
            if shape[:1] != (self._batch,):
                raise InputError(f"its output '{name}' is {list(shape)}, which does not start with the batch")
        outputs = tuple(x._replace(shape=shapes[x.name][1:]) for x in self._outputs)
        return Wiring(image, self._channels_last, constants, outputs, profile=profile)

    def run(self, wiring: Wiring, tensors: Sequence[Floats]) -> Mapping[str, Floats]:
        """Return each output for these inputs, one after another."""
        stream, found = lasting_stream(0), {port.name: list[Floats]() for port in wiring.outputs}
        buffers = EngineBuffers(self._engine, wiring, self._batch, stream)
        for tensor in tensors:
            stored = stored_input(tensor, wiring.image.dtype, wiring.channels_last)
            buffers.input.host.view(stored.dtype).reshape(self._batch, *stored.shape)[:] = stored
            buffers.input.upload(stream)
            self._engine.enqueue(stream)
            for buffer in buffers.outputs.values():
                buffer.download(stream)
            stream.synchronize()
            for port, buffer in buffers.outputs.items():
                found[port.name].append(np.ndarray(port.shape, port.dtype, buffer.host).astype(np.float32))
        return {name: np.stack(values) for name, values in found.items()}


def _side_input(port: Port, size: Size) -> tuple[Port, tuple[int, ...]]:
    shape, values = side_input(port.name, port.shape[1:], size)
    return port._replace(shape=shape), values
