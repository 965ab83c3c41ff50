"""The machine and software that results were measured on."""

import platform
from collections.abc import Sequence
from dataclasses import asdict
from datetime import datetime, timezone
from importlib.metadata import version

from harness.backends.base import Platform
from harness.support.machine import cpu_name, usable_cores
from harness.support.version import __version__

_PACKAGES = ("numpy", "onnx", "pillow", "polars")


def describe_environment(platforms: Sequence[Platform]) -> dict[str, object]:
    return {
        "date": datetime.now(timezone.utc).isoformat(timespec="seconds"),
        "harness": __version__,
        **describe_machine(),
        "backends": [asdict(item) for item in platforms],
    }


def describe_machine() -> dict[str, object]:
    return {
        "python": platform.python_version(),
        "system": f"{platform.system()} {platform.machine()}",
        "cpu": cpu_name(),
        "cores": usable_cores(),
        "packages": {name: version(name) for name in _PACKAGES},
    }
