"""TensorRT's own entropy calibrator, which versions 8.6 and 10 have."""

from pathlib import Path
from typing import Any

import numpy as np

from harness.backends.base import Calibrator
from harness.cuda.device import open_gpu
from harness.cuda.memory import upload
from harness.cuda.streams import Stream
from harness.data.images import ImageFile
from harness.support.cache_checksums import is_intact, read_entry, write_entry
from harness.tasks.preprocess import MAPPING, input_batches


def entropy_calibrator(trt: Any, source: Calibrator, batch: int) -> Any:
    """The class derives from one of the given module's, so it is defined here."""
    open_gpu()
    stream, table = Stream(), Path(source.table)
    batches = input_batches([ImageFile(Path(name)) for name in source.images], source.preprocess, batch)

    class Entropy(trt.IInt8EntropyCalibrator2):  # type: ignore[misc]
        failure: Exception | None = None
        """TensorRT would take an exception for the end of the images."""

        def get_batch_size(self) -> int:
            return 1  # The calibration profile gives the real one.

        def get_batch(self, names: list[str]) -> list[int] | None:
            try:
                if (tensor := next(batches, None)) is None:
                    return None
                others = np.ones((batch, *MAPPING.shape), MAPPING.dtype)
                self.buffers = [upload(others if name == MAPPING.name else tensor, stream) for name in names]
                stream.synchronize()
            except Exception as error:
                self.failure = error
                return None
            return [buffer.pointer for buffer in self.buffers]

        def read_calibration_cache(self) -> bytes | None:
            return read_entry(table)

        def write_calibration_cache(self, cache: memoryview) -> None:
            if self.failure is None and not is_intact(table):
                write_entry(table, bytes(cache))

    return Entropy()
