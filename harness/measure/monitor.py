"""Following the GPU's state while it is timed."""

import threading
import time
from collections.abc import Callable
from copy import copy
from dataclasses import replace

from harness.cuda.nvml import Sensor
from harness.cuda.reading import Reading
from harness.measure.conditions import Conditions, Neighbours, is_shared, summarise

_INTERVAL = 0.025


class GpuMonitor:
    """Takes readings on another thread while its block runs. Make it before the GPU is given any work."""

    def __init__(self) -> None:
        self._sensor = Sensor()
        self._busy_before = self._sensor.idle_utilisation()
        self.conditions = Conditions()
        self._images: Callable[[], int] = lambda: 0

    def counting(self, images: Callable[[], int]) -> "GpuMonitor":
        """Return a copy for one block. `images` tells how many the GPU has been given so far."""
        monitor = copy(self)
        monitor._images = images
        return monitor

    def __enter__(self) -> None:
        self.readings: list[Reading] = []
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._read, daemon=True)
        self._start = time.time(), time.perf_counter(), self._images()
        self._thread.start()

    def _read(self) -> None:
        self.readings.append(self._sensor.read())
        while not self._stop.wait(_INTERVAL):
            self.readings.append(self._sensor.read())

    def __exit__(self, *error: object) -> None:
        wall, start, images = self._start
        rate = (self._images() - images) / (time.perf_counter() - start)
        self._stop.set()
        self._thread.join()
        if rate:
            neighbours = Neighbours(self._busy_before, self._sensor.working_since(wall))
            self.conditions = summarise(self.readings, neighbours, rate)

    def check_again(self) -> None:
        """Notice a process that has come since the block ended. Call it after each later pass."""
        neighbours = Neighbours(working=self._sensor.working_since(self._start[0]))
        if is_shared(self._sensor.read().other_processes, neighbours):
            self.conditions = replace(self.conditions, shared=True)
