import pytest

from harness import HarnessError
from harness.backends import probe


@pytest.fixture(scope="session")
def stream():
    try:
        from harness.gpu.device import open_gpu
        from harness.gpu.streams import Stream

        open_gpu()
    except (ImportError, RuntimeError, OSError, HarnessError):
        pytest.skip("needs an NVIDIA GPU and cuda-bindings")
    return Stream()


@pytest.fixture(scope="session")
def upload(stream):
    from harness.gpu.memory import MirroredBuffer

    def to_device(array):
        buffer = MirroredBuffer(array.nbytes)
        buffer.host[:] = array.reshape(-1).view("u1")
        buffer.upload(stream)
        return buffer

    return to_device


@pytest.fixture(scope="session")
def tensorrt():
    try:
        return probe("tensorrt")
    except HarnessError:
        pytest.skip("needs TensorRT and an NVIDIA GPU")
