"""Packages against GPUs and drivers, as NVIDIA's release notes have it."""

import re
from importlib.metadata import metadata

import pytest
from packaging.requirements import Requirement

from harness import HarnessError
from harness.backends.requirements import require_cuda, require_tensorrt
from harness.cuda.device import Gpu

CUDA13 = {"tensorrt", "tensorrt-cu13", "tensorrt-cu13-libs", "nvidia-cuda-nvrtc", "nvidia-nvimgcodec-cu13"}
CUDA12 = {"tensorrt-cu12", "tensorrt-cu12-libs", "nvidia-cuda-nvrtc-cu12"}
FOR_VOLTA = "pip install '.[tensorrt-cu12]' 'tensorrt-cu12<10.5'"


def check(capability, driver, tensorrt, packages, nvrtc):
    gpu = Gpu("card", capability, 80, driver)
    require_cuda("tensorrt", gpu, nvrtc, packages | {"numpy"})
    require_tensorrt(tensorrt, gpu, packages)


@pytest.mark.parametrize(
    ("machine", "cause", "advice"),
    [
        (((8, 0), "12.4", "11.4", CUDA13, "13.0"), "only CUDA 12.4", "pip install '.[tensorrt-cu12]'"),
        (((8, 0), "12.4", "8.6", {"tensorrt", "nvidia-cuda-nvrtc"}, "13.0"), "NVRTC is", "'.[cuda12]'"),
        (((7, 0), "13.0", "11.4", CUDA13, "13.0"), "does not run on the card", FOR_VOLTA),
        (((7, 0), "12.8", "10.5", CUDA12, "12.9"), "10.5 dropped", FOR_VOLTA),
        (((12, 0), "13.0", "10.4", CUDA12, "12.9"), "10.8 or later", "pip install '.[tensorrt]'"),
        (((6, 1), "12.4", "8.6", CUDA12, "12.9"), "capability 6.1", "7.0 or later"),
        (((8, 0), "11.8", "8.6", CUDA12, "12.9"), "CUDA 11.8", "for CUDA 12"),
    ],
)
def test_what_cannot_run_is_refused_with_the_command_that_fits(machine, cause, advice):
    with pytest.raises(HarnessError, match=cause) as caught:
        check(*machine)
    message = str(caught.value)
    assert message.endswith(advice) and "numpy" not in message
    assert set(re.findall(r"'\.\[(.*?)\]'", message)) <= set(metadata("harness").get_all("Provides-Extra"))
    if machine[3] == CUDA13:
        assert set(re.search("uninstall -y (.*) &&", message)[1].split()) == CUDA13


@pytest.mark.parametrize(
    "machine",
    [
        ((7, 5), "13.0", "11.4", CUDA13, "13.5"),
        ((9, 0), "13.0", "10.16", CUDA12, "12.9"),
        ((7, 0), "12.2", "10.4", CUDA12, "12.9"),
        ((9, 0), "13.0", "8.6", {"tensorrt"}, "13.0"),
    ],
)
def test_what_can_run_passes(machine):
    assert check(*machine) is None


@pytest.mark.parametrize(
    ("kernel", "variant"), [("5.15.148-tegra", "tegra-cu12"), ("6.8.0-45-generic", "cu12")]
)
def test_a_jetson_gets_its_own_decoder(kernel, variant):
    environment = {"extra": "cuda12", "platform_release": kernel}
    needs = [
        x for x in map(Requirement, metadata("harness").get_all("Requires-Dist")) if "imgcodec" in x.name
    ]
    assert [x.name for x in needs if x.marker.evaluate(environment)] == [f"nvidia-nvimgcodec-{variant}"]
