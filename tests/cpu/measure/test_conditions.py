"""What is made of NVML's readings and of a profiler's names, on made-up ones."""

import re

import pytest

from harness.cuda.reading import Reading
from harness.measure.conditions import Neighbours, disturbance, summarise
from harness.measure.layers import layer_times

STEADY = [1.0] * 600


def readings(**last_half):
    """Two seconds at 300 W, on a counter that steps ten times a second, and a power reading that lags."""
    common = {"clock_mhz": 1980, "watts": 80, "celsius": 50, "other_processes": 0}
    return [Reading(n / 40, joules=n // 4 * 30, **common | (last_half if n >= 40 else {})) for n in range(80)]


def test_energy_comes_from_the_counter():
    conditions = summarise(readings(), Neighbours(0, 1), images_per_second=6000)
    assert (conditions.watts, conditions.joules_per_image) == pytest.approx((300, 0.05))
    assert disturbance(conditions, STEADY, paced=False) is None
    assert summarise(readings()[:12], Neighbours(), 6000).joules_per_image is None


def test_a_gpu_that_tells_nothing_is_not_disturbed():
    conditions = summarise([Reading(0), Reading(1)], Neighbours(), 100)
    assert (conditions.watts, conditions.clock_mhz, disturbance(conditions, STEADY, False)) == (None,) * 3


@pytest.mark.parametrize(
    ("changes", "neighbours", "latencies", "advice"),
    [
        ({"other_processes": 1}, Neighbours(0, 1), STEADY, "another process.*CUDA_VISIBLE_DEVICES"),
        ({}, Neighbours(80, None), STEADY, "another process"),
        ({}, Neighbours(0, 2), STEADY, "another process"),
        (
            {"throttles": ("power limit",), "clock_mhz": 1200},
            Neighbours(),
            STEADY,
            "power limit, down to 1200",
        ),
        ({"clock_mhz": 1500}, Neighbours(), STEADY, "between 1500 and 1980 MHz"),
        ({}, Neighbours(), [1.0] * 300 + [1.2] * 300, r"drifted by \+20%"),
    ],
)
def test_disturbances_are_named(changes, neighbours, latencies, advice):
    conditions = summarise(readings(**changes), neighbours, 6000)
    assert re.search(advice, disturbance(conditions, latencies, paced=False))
    assert (conditions.joules_per_image is None) == advice.startswith("another")


def test_a_paced_gpu_may_lower_its_clock():
    assert disturbance(summarise(readings(clock_mhz=345), Neighbours(), 30), STEADY, paced=True) is None


def test_kernels_get_the_source_models_names():
    nodes = [
        "input/int8",
        "1_conv/Conv2/kernel/int8",
        "1_conv/Conv2",
        "1_conv/Relu3",
        "11_conv/Conv21",
        "a/b/Add4",
    ]
    kernels = {
        "input/int8": [1],
        "1_conv/Conv2/kernel + 1_conv/Conv2/kernel/int8 + 1_conv/Conv2": [3, 2, 9],
        "PWN(a/b/Add4, PWN(1_conv/Relu3))": [1],
        "Reformatting CopyNode for Input Tensor 0 to 11_conv/Conv21": [1],
        "__myl_Con_0": [1],
        "YoloDecode": [1],
    }
    inspected = [{"Name": "__myl_Con_0", "Metadata": "[ONNX Layer: 11_conv/Conv21]"}]
    times = layer_times(kernels, nodes, inspected, "YoloDecode")
    assert [(item.layers, item.kind, item.ms) for item in times] == [
        ([], "reformat", 1),
        (["1_conv"], "compute", 3),
        (["1_conv", "a/b"], "compute", 1),
        (["11_conv"], "reformat", 1),
        (["11_conv"], "compute", 1),
        ([], "plugin", 1),
    ]
