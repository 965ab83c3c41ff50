import pytest

from harness import HarnessError
from harness.backends.probing import probe
from harness.backends.tensorrt.hosts import check_host


@pytest.fixture(scope="session")
def stream():
    try:
        from harness.cuda.device import open_gpu
        from harness.cuda.streams import Stream

        open_gpu()
    except (ImportError, RuntimeError, OSError, HarnessError):
        pytest.skip("needs an NVIDIA GPU and cuda-bindings")
    return Stream()


@pytest.fixture(scope="session")
def tensorrt():
    try:
        return probe("tensorrt")
    except HarnessError:
        pytest.skip("needs TensorRT and an NVIDIA GPU")


@pytest.fixture(scope="session")
def cpp_host(tensorrt):
    try:
        check_host("cpp", tensorrt)
    except HarnessError as error:
        pytest.skip(str(error))
    return tensorrt
