"""`harness doctor`."""

import os
import platform
from importlib.util import find_spec
from typing import get_args

from harness.support.version import __version__


def doctor() -> None:
    """Say what this machine can run, and how to get the rest."""
    from harness.backends.base import HostName
    from harness.backends.probing import count_gpus, probe
    from harness.backends.table import BACKENDS
    from harness.backends.tensorrt.hosts import check_host
    from harness.models import zoo
    from harness.support.errors import HarnessError
    from harness.support.files import cache_dir

    print(
        f"harness {__version__}, Python {platform.python_version()}, {platform.system()} {platform.machine()}"
    )
    print("\nBackends")
    for name in BACKENDS:
        try:
            found = probe(name)
        except HarnessError as error:
            print(f"  {name:<16} unavailable: {error}")
        else:
            details = ", ".join(f"{key} {value}" for key, value in found.facts.items())
            print(f"  {name:<16} ready on {found.device} ({details})")
            for host in get_args(HostName) if BACKENDS[name].holds_plugins else ():
                try:
                    check_host(host, found)
                    print(f"    {host} plugin host: has what it needs")
                except HarnessError as error:
                    print(f"    {host} plugin host: {error}")
    try:
        print(f"\nGPUs (--gpus): {count_gpus()} visible")
    except HarnessError as error:
        print(f"\nGPUs (--gpus): {error}")
    missing = "not installed; in a checkout of harness, run: pip install '.[ray]'"
    print(f"Ray (--ray): {'installed' if find_spec('ray') else missing}")
    print(f"Cache (HARNESS_CACHE): {cache_dir()}")
    print(f"Local copies (HARNESS_DATA): {os.environ.get('HARNESS_DATA') or 'not set'}")
    print(f"Zoo models: {', '.join(zoo.MODELS)}")
    print(f"Zoo data sets: {', '.join(zoo.DATASETS)}")
