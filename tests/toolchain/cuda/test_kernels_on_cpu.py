"""The kernels' source, compiled as C++, against the references. It tests logic, and nothing of a GPU."""

import ctypes
import platform
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from harness.cuda.program import tensor_bytes
from harness.support.files import shipped_dir
from tests.plugin_cases import CASES
from tests.task_cases import TASK_CASES

pytestmark = pytest.mark.skipif(
    not shutil.which("g++") or platform.system() != "Linux", reason="needs g++ 12 or later on Linux"
)


def run_on_cpu(plugin, inputs, folder):
    batch = len(inputs[0])
    shutil.copytree(shipped_dir("plugins"), folder, dirs_exist_ok=True)
    shutil.copy(Path(__file__).with_name("on_cpu") / "ptx.cuh", folder)
    launches = "".join(
        f"launch({x.kernel}, {x.blocks}, {batch}, {x.threads}, p);" for x in plugin.program.launches
    )
    (folder / "main.cpp").write_text(
        f'{plugin.program.source()}\nextern "C" void run(void* p) {{ {launches} }}'
    )
    flags = "-std=c++17 -O1 -w -shared -fPIC -ffp-contract=off -fno-strict-aliasing -fno-gnu-unique"
    flags += " -U_FORTIFY_SOURCE -include ptx.cuh"  # Fortified, longjmp refuses to change stacks.
    subprocess.run(["g++", *flags.split(), "main.cpp", "-o", "main.so"], cwd=folder, check=True)

    sizes = [*(tensor_bytes(x.shape, x.dtype) for x in plugin.outputs), plugin.workspace_bytes]
    buffers = [np.full(batch * size, 0xA5, np.uint8) for size in sizes]
    pointers = np.array([array.ctypes.data for array in (*inputs, *buffers)], np.uint64)
    ctypes.CDLL(str(folder / "main.so")).run(ctypes.c_void_p(pointers.ctypes.data))
    return [x.array(batch, data) for x, data in zip(plugin.outputs, buffers, strict=False)]


@pytest.mark.parametrize("name", CASES)
def test_plugin(name, tmp_path):
    case = CASES[name](2)
    case.check(run_on_cpu(case.plugin, case.inputs, tmp_path))


@pytest.mark.parametrize("name", TASK_CASES)
def test_plugin_of_a_task(name, tmp_path):
    case = TASK_CASES[name]()
    plugin, inputs = case.pipeline.plugin, case.inputs
    kept = run_on_cpu(plugin, inputs, tmp_path / "boxes")
    case.check([*kept, *run_on_cpu(plugin.then, [*inputs, *kept, *case.further], tmp_path / "task")])
