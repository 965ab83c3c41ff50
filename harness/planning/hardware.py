"""What one machine, or one of its GPUs, offers a sweep."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from harness.backends.base import HostName, Platform
from harness.backends.probing import probe
from harness.backends.table import BACKENDS, FALLBACK, PREFERRED
from harness.backends.tensorrt.selftest import find_plugin_host
from harness.experiment.schema import Sweep
from harness.support.console import Reporter, say, warn
from harness.support.errors import HarnessError, InputError
from harness.support.files import content_key

Probe = Callable[[str], Platform]


@dataclass(frozen=True)
class Hardware:
    platforms: dict[str, Platform]
    host: HostName | None
    """For plugins inside TensorRT's engines."""
    remarks: list[str]
    """What `auto` came to, and why."""

    @cached_property
    def kind(self) -> str:
        """Workers of one kind give the same results, and share a plan."""
        return content_key(self.platforms, self.host)


def probe_hardware(sweep: Sweep, report: Reporter | None = None, probe: Probe = probe) -> Hardware:
    remarks: list[str] = []
    platforms = find_platforms(sweep.backend, tell=remarks.append, probe=probe)
    return Hardware(
        platforms, choose_host(sweep.plugins, _holding_plugins(platforms), remarks.append), remarks
    )


def _holding_plugins(platforms: dict[str, Platform]) -> Platform | None:
    return next((x for x in platforms.values() if BACKENDS[x.backend].holds_plugins), None)


def likely_host(entries: list[str], platforms: dict[str, Platform]) -> HostName | None:
    """Return what `choose_host` will, unless a self-test fails."""
    with suppress(InputError):
        if (platform := _holding_plugins(platforms)) and set(entries) != {"attached"}:
            return find_plugin_host(platform, test=False)
    return None


def find_platforms(
    entries: list[str], required: bool = True, tell: Callable[[str], None] = say, probe: Probe = probe
) -> dict[str, Platform]:
    """Probe the backends of a sweep. One that was asked for by name is never replaced by another."""
    platforms: dict[str, Platform] = {}
    for entry in entries:
        try:
            platforms[entry] = probe(PREFERRED if entry == "auto" else entry)
        except HarnessError as error:
            if entry == "auto":
                tell(f"TensorRT cannot run here: {error}")
                platforms[entry] = probe(FALLBACK)
            elif required:
                raise InputError(f"the backend {entry} cannot run here: {error}") from None
            else:
                warn(f"the backend {entry} cannot run here: {error}")
    if chosen := platforms.get("auto"):
        kind = "CPU" if chosen.timer == "wall_clock" else "GPU"
        tell(f"The backend auto is {chosen.backend}, on the {kind}: {chosen.device}")
    return platforms


def choose_host(
    entries: list[str], platform: Platform | None, tell: Callable[[str], None] = say
) -> HostName | None:
    """Return the host for plugins inside TensorRT's engines. If there is none, `auto` attaches them."""
    if platform is None or set(entries) == {"attached"}:
        return None
    try:
        return find_plugin_host(platform)
    except InputError as error:
        if "engine" in entries:
            raise
        tell(f"The plugins are attached behind the engine, since {error}")
        return None
