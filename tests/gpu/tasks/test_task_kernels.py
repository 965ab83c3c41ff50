"""The kernels for masks and keypoints must equal their references. Run these under compute-sanitizer too."""

import pytest

from harness import HarnessError
from tests.task_cases import TASK_CASES, case

pytest.importorskip("cuda.bindings", reason="needs cuda-bindings")
from harness.cuda.launcher import AttachedPlugin
from harness.cuda.memory import upload
from harness.cuda.streams import CudaGraph
from tests.gpu.device import spoil


def check(make, stream):
    attached = AttachedPlugin(make().pipeline.plugin, make().pipeline.batch)
    for made in map(make, range(2)):  # The second pass meets what the first left in the workspace.
        buffers = [[upload(array, stream) for array in arrays] for arrays in (made.inputs, made.further)]
        spoil(attached.outputs, stream)
        graph = CudaGraph(stream, *attached.steps(*([x.pointer for x in part] for part in buffers), stream))
        graph.launch()
        made.check(attached.outputs.read(stream))


@pytest.mark.parametrize("name", TASK_CASES)
def test_plugin(name, stream):
    check(TASK_CASES[name], stream)


def test_masks_that_do_not_fit_are_noticed(stream):
    with pytest.raises(HarnessError, match="mask_kib"):
        check(case("masks", (4,), kib=1), stream)
