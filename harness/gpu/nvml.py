"""Reading the GPU's state through NVML. No setting is changed."""

import threading
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from harness.gpu.device import bus_id
from harness.measure.conditions import Conditions, Neighbours, Reading, is_shared, summarise

_THROTTLES = {
    0x04: "power limit",
    0x08: "hardware slowdown",
    0x10: "sync boost group",
    0x20: "temperature limit",
    0x40: "temperature limit",
    0x80: "power brake",
}
"""Idling and clocks that the user has set are reasons too, but do no harm."""
_INTERVAL = 0.025


class Sensor:
    """The GPU that CUDA uses. Where there is no NVML, as on older Jetsons, every value is None."""

    def __init__(self) -> None:
        self._nvml: Any = None
        try:
            import pynvml

            pynvml.nvmlInit()
            # NVML's numbering ignores CUDA_VISIBLE_DEVICES.
            self._nvml, self._gpu = pynvml, pynvml.nvmlDeviceGetHandleByPciBusId(bus_id())
        except Exception:
            return

    def _ask(self, query: str, *arguments: int) -> Any:
        if self._nvml is None:
            return None
        try:
            return getattr(self._nvml, f"nvmlDeviceGet{query}")(self._gpu, *arguments)
        except self._nvml.NVMLError:
            return None

    def read(self) -> Reading:
        millijoules, seconds = self._ask("TotalEnergyConsumption"), time.perf_counter()
        milliwatts, reasons = self._ask("PowerUsage"), self._ask("CurrentClocksThrottleReasons") or 0
        # In a container the ids are the host's, so this process is known only to be one of them.
        processes = self._ask("ComputeRunningProcesses")
        return Reading(
            seconds,
            clock_mhz=self._ask("ClockInfo", 1),
            memory_clock_mhz=self._ask("ClockInfo", 2),
            watts=None if milliwatts is None else milliwatts / 1000,
            joules=None if millijoules is None else millijoules / 1000,
            celsius=self._ask("Temperature", 0),
            throttles=tuple(dict.fromkeys(name for bit, name in _THROTTLES.items() if reasons & bit)),
            other_processes=len(processes) - 1 if processes else None,
        )

    def idle_utilisation(self) -> int | None:
        """Return the least in percent over a second, which is how long an earlier trial's work may linger."""
        seen: list[int] = []
        while len(seen) < 12 and 0 not in seen and (rates := self._ask("UtilizationRates")):
            seen.append(rates.gpu)
            time.sleep(0.1 if rates.gpu else 0)
        return min(seen, default=None)

    def working_since(self, wall_seconds: float) -> int | None:
        samples = self._ask("ProcessUtilization", int(wall_seconds * 1e6))
        return len({sample.pid for sample in samples if sample.smUtil}) if samples else None


class Watch:
    """Takes readings on another thread while its block runs. Make it before the GPU is given any work."""

    def __init__(self) -> None:
        self._sensor, self._stop = Sensor(), threading.Event()
        self._busy_before = self._sensor.idle_utilisation()
        self.readings: list[Reading] = []
        self.conditions = Conditions()

    def counting(self, images: Callable[[], int]) -> "Watch":
        """`images` tells how many the GPU has been given so far."""
        self._images = images
        return self

    def __enter__(self) -> None:
        self._thread = threading.Thread(target=self._read, daemon=True)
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

    def look_again(self) -> None:
        """Notice a process that has come since the block ended. Call it after each later pass."""
        neighbours = Neighbours(working=self._sensor.working_since(self._start[0]))
        if is_shared(self._sensor.read().other_processes, neighbours):
            self.conditions = replace(self.conditions, shared=True)
