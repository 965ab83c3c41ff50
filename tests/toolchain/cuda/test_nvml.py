"""The real NVML bindings, over a driver library that answers a few calls with made-up values."""

import shutil
import subprocess

import pytest

from harness.support.child import ChildOptions, run_in_child

pytest.importorskip("cuda.bindings", reason="needs cuda-bindings")
pynvml = pytest.importorskip("pynvml", reason="needs nvidia-ml-py")

DRIVER = """
#include <string.h>
int nvmlInitWithFlags(unsigned flags) { return 0; }
int nvmlDeviceGetHandleByPciBusId_v2(char* id, long* out) { *out = 1; return 0; }
int nvmlDeviceGetHandleByUUID(char* id, long* out) { *out = 2; return strcmp(id, "MIG-instance") ? 6 : 0; }
int nvmlDeviceGetMigMode(long gpu, unsigned* now, unsigned* next) { *now = *next = MIG; return 0; }
int nvmlDeviceGetTotalEnergyConsumption(long gpu, long* out) { *out = 5000; return 0; }
int nvmlDeviceGetPowerUsage(long gpu, unsigned* out) { *out = 300000; return 0; }
int nvmlDeviceGetComputeRunningProcesses_v3(long gpu, unsigned* count, void* list) {
    *count = gpu == 1 ? 3 : 1;
    return list ? 0 : 7;
}
#if OLD
int nvmlDeviceGetTemperature(long gpu, int sensor, unsigned* out) { *out = 61; return 0; }
int nvmlDeviceGetCurrentClocksThrottleReasons(long gpu, long* out) { *out = 4; return 0; }
#else
int nvmlDeviceGetTemperatureV(long gpu, int* out) { out[2] = 61; return 0; }
int nvmlDeviceGetCurrentClocksEventReasons(long gpu, long* out) { *out = 4; return 0; }
#endif
"""


def read(dropped, report):
    from harness.cuda import nvml

    nvml.bus_id, nvml.device_uuid = lambda: "0:1", lambda: "instance"
    for name in dropped:
        vars(pynvml).pop(f"nvmlDeviceGet{name}", None)
    return nvml.Sensor().read()


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(
    ("old", "mig", "dropped"),
    [
        (0, 0, ["Temperature", "CurrentClocksThrottleReasons"]),
        (1, 0, []),
        (1, 0, ["TemperatureV", "CurrentClocksEventReasons"]),
        (0, 1, []),
    ],
)
def test_old_and_new_calls_and_mig(old, mig, dropped, tmp_path):
    options = [f"-DOLD={old}", f"-DMIG={mig}", "-shared", "-fPIC", "-o", tmp_path / "libnvidia-ml.so.1"]
    subprocess.run(["cc", *options, "-xc", "-"], input=DRIVER, text=True, check=True)
    found = run_in_child(read, dropped, options=ChildOptions(environment={"LD_LIBRARY_PATH": str(tmp_path)}))
    assert (found.celsius, found.throttles) == (61, ("power limit",))
    assert (found.joules, found.watts, found.other_processes) == ((None, None, 0) if mig else (5, 300, 2))
