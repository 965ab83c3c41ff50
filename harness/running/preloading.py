"""What a trial's process loads while the run is being planned. It imports little, so as to start early."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from importlib import import_module

from harness.cuda.starting import FAULTS


def load_libraries(backend: str) -> None:
    """The JPEG decoder starts beside the imports, and is ready before an engine's memory is measured."""
    with ThreadPoolExecutor(1) as thread:
        with suppress(*FAULTS):
            import_module("harness.backends.gpu.jpeg")  # Two threads must not import the same modules.
            thread.submit(_start_decoder)
        import_module("harness.running.trial")
        import_module("harness.backends.probing").preload(backend)


def _start_decoder() -> None:
    """It takes the GPU, so it is left for later where only one process at a time may do so."""
    from harness.backends.gpu.jpeg import shared_decoder
    from harness.cuda.device import is_shareable

    with suppress(*FAULTS):
        import_module("nvidia.nvimgcodec")  # While the driver starts.
        if is_shareable():
            shared_decoder()
