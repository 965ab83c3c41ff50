import pytest

from harness import HarnessError
from harness.cuda.program import Program
from harness.tasks.boxes.kernels import cast_program, preprocess_program
from harness.tasks.preprocess import Preprocess
from tests.plugin_cases import CASES, SAMPLE
from tests.task_cases import TASK_CASES

pytest.importorskip("cuda.bindings", reason="needs cuda-bindings and NVRTC")
from harness.cuda.nvrtc import cubin_from_program

PROGRAMS = {
    "preprocess": preprocess_program(Preprocess(416, 416)),
    "fixed point": preprocess_program(Preprocess(interpolation="opencv-exact")),
    "grey": preprocess_program(Preprocess(33, 17, channels=1)),
    **{f"{x} input": preprocess_program(Preprocess(33, 17), x, True) for x in ("float16", "uint8")},
    **{f"{x} output": cast_program(1200, x, True) for x in ("float16", "int64", "bool")},
    **{name: CASES[name]().plugin.program for name in (*SAMPLE, "levels, yolov8", "stem, pooled, int8")},
    **{
        x: TASK_CASES[x]().pipeline.plugin.then.program
        for x in ("masks", "masks, packed", "keypoints, packed")
    },
}


@pytest.mark.parametrize("capability", [(7, 5), (9, 0), (12, 0)])
@pytest.mark.parametrize("name", PROGRAMS)
def test_kernels_compile(name, capability):
    cubin = cubin_from_program(PROGRAMS[name], capability)
    assert cubin.startswith(b"\x7fELF")
    assert all(f".text.{launch.kernel}".encode() in cubin for launch in PROGRAMS[name].launches)


@pytest.mark.parametrize("name", [name for name in CASES if name.startswith(("table", "levels", "stem"))])
def test_every_kind_of_table_head_and_stem_compiles(name):
    assert cubin_from_program(CASES[name]().plugin.program, (9, 0)).startswith(b"\x7fELF")


def test_a_compiler_error_is_reported():
    with pytest.raises(HarnessError, match='"WIDTH" is undefined'):
        cubin_from_program(Program("preprocess.cu", {}, ()), (9, 0))
