"""Reading the GPU's state through NVML. No setting is changed."""

import time
from contextlib import suppress
from typing import Any

from harness.cuda.device import bus_id, device_uuid, open_nvml
from harness.cuda.reading import Reading

_THROTTLES = {
    0x04: "power limit",
    0x08: "hardware slowdown",
    0x10: "sync boost group",
    0x20: "temperature limit",
    0x40: "temperature limit",
    0x80: "power brake",
}
"""Idling and clocks that the user has set are reasons too, but do no harm."""
_FORMER_NAMES = {
    "CurrentClocksEventReasons": ["CurrentClocksThrottleReasons"],
    "TemperatureV": ["Temperature"],
}
"""Older drivers have only these, and CUDA 14 is to remove them."""


class Sensor:
    """The GPU that CUDA uses. Where there is no NVML, as on older Jetsons, every value is None.

    A MIG instance shares its card's clocks and heat. The card's energy and processes are not its own.
    """

    def __init__(self) -> None:
        self._nvml = open_nvml()
        # NVML's numbering ignores CUDA_VISIBLE_DEVICES.
        self._card = self._own = self._ask(bus_id(), "HandleByPciBusId")
        self._partitioned = bool((self._ask(self._card, "MigMode") or [0])[0])
        if self._partitioned:
            self._own = self._ask(f"MIG-{device_uuid()}", "HandleByUUID")

    def _ask(self, subject: Any, query: str, *arguments: int) -> Any:
        """A query may be missing from the Python package as well as from the driver."""
        for name in (query, *_FORMER_NAMES.get(query, ())) if self._nvml and subject is not None else ():
            if function := getattr(self._nvml, f"nvmlDeviceGet{name}", None):
                with suppress(self._nvml.NVMLError):
                    return function(subject, *arguments)
        return None

    def read(self) -> Reading:
        card, metered = self._card, None if self._partitioned else self._card
        millijoules, seconds = self._ask(metered, "TotalEnergyConsumption"), time.perf_counter()
        milliwatts = self._ask(metered, "PowerUsage")
        reasons = self._ask(card, "CurrentClocksEventReasons") or 0
        # In a container the ids are the host's, so this process is known only to be one of them.
        processes = self._ask(self._own, "ComputeRunningProcesses")
        return Reading(
            seconds,
            clock_mhz=self._ask(card, "ClockInfo", 1),
            memory_clock_mhz=self._ask(card, "ClockInfo", 2),
            watts=None if milliwatts is None else milliwatts / 1000,
            joules=None if millijoules is None else millijoules / 1000,
            celsius=self._ask(card, "TemperatureV", 0),
            throttles=tuple(dict.fromkeys(name for bit, name in _THROTTLES.items() if reasons & bit)),
            other_processes=len(processes) - 1 if processes else None,
        )

    def idle_utilisation(self) -> int | None:
        """Return the least in percent over a second, which is how long an earlier trial's work may linger."""
        seen: list[int] = []
        while len(seen) < 12 and 0 not in seen and (rates := self._ask(self._own, "UtilizationRates")):
            seen.append(rates.gpu)
            time.sleep(0.1 if rates.gpu else 0)
        return min(seen, default=None)

    def working_since(self, wall_seconds: float) -> int | None:
        samples = self._ask(self._own, "ProcessUtilization", int(wall_seconds * 1e6))
        return len({sample.pid for sample in samples if sample.smUtil}) if samples else None
