"""What a trial's process loads while the run is being planned. It imports little, so as to start early."""

from contextlib import suppress
from importlib import import_module

from harness.cuda.starting import FAULTS


def load_libraries(backend: str) -> None:
    """The JPEG decoder is only imported. It must not start before the engine has been timed."""
    import_module("harness.running.trial")
    with suppress(*FAULTS):
        import_module("nvidia.nvimgcodec")
    import_module("harness.backends.probing").preload(backend)
