"""What the benchmarks share."""

import re
from pathlib import Path


def peak_memory_gb() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024 / 1e9
