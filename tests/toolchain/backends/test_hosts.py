import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest

from harness import HarnessError
from harness.backends.base import Platform
from harness.backends.tensorrt import hosts
from harness.backends.tensorrt.fields import words_from_field
from harness.cuda.compiled_plugin import (
    PLUGIN_VERSION,
    compiled_from_plugin,
    compiled_from_words,
    words_from_compiled,
)
from harness.models import zoo
from harness.models.formats import load_model
from harness.support.child import run_in_child
from harness.support.files import shipped_dir
from harness.tasks.boxes.head import Thresholds
from harness.tasks.boxes.kernels import yolo_plugin
from tests.plugin_cases import SAMPLE

pytest.importorskip("cuda.bindings", reason="needs cuda-bindings and NVRTC")
from harness.backends.tensorrt.python_host import register_creators
from harness.cuda.nvrtc import cubin_from_program

needs_bindings = pytest.mark.skipif(
    not find_spec("tensorrt_lean_bindings"), reason="needs TensorRT's lean bindings"
)


@pytest.fixture(params=[10, 11])
def bindings(request, monkeypatch):
    """Make child processes import this version of them. `make test` installs 10 in a folder of its own."""
    if request.param == 10:
        if not (folder := Path(sys.prefix, "tensorrt10")).joinpath("tensorrt_lean_bindings").exists():
            pytest.skip(f"needs the packages of tests/toolchain/tensorrt10.txt in {folder}")
        monkeypatch.syspath_prepend(folder)
    return request.param


def reloaded_python_plugin(plugin, capability):
    """Return TensorRT's lean bindings, and a plugin that has been created, serialised and created again."""
    import_module("tensorrt_lean_libs")
    trt = import_module("tensorrt_lean_bindings")
    register_creators(trt)
    creator = trt.get_plugin_registry().get_creator(plugin.name, PLUGIN_VERSION, "")
    assert [field.name for field in creator.field_names] == ["recipe"]
    words = words_from_compiled(compiled_from_plugin(plugin, cubin_from_program(plugin.program, capability)))
    fields = trt.PluginFieldCollection([trt.PluginField("recipe", words, trt.PluginFieldType.INT32)])
    # Calling through the base class goes through TensorRT's C++ interface, as TensorRT itself would.
    built = trt.IPluginCreatorV3One.create_plugin(creator, "layer", fields, trt.TensorRTPhase.BUILD)
    stored = built.clone().get_fields_to_serialize()
    np.testing.assert_array_equal(words_from_field(trt, stored[0]), words)
    return trt, trt.IPluginCreatorV3One.create_plugin(creator, "layer", stored, trt.TensorRTPhase.RUNTIME)


def describe_python_plugins(_, report):
    described = {}
    for name, case in SAMPLE.items():
        trt, plugin = reloaded_python_plugin(case().plugin, (9, 0))
        names = {trt.float32: "float32", trt.int32: "int32"}
        types = [names[item] for item in plugin.get_output_data_types([])]
        described[name] = plugin.plugin_name, plugin.num_outputs, types, plugin.compiled.launches
    return trt.__version__, described


@needs_bindings
def test_the_python_host_serialises_through_the_real_bindings(bindings):
    version, plugins = run_in_child(describe_python_plugins, None)
    assert version.startswith(f"{bindings}.")
    for name, described in plugins.items():
        plugin = SAMPLE[name]().plugin
        types = [output.dtype for output in plugin.outputs]
        assert described == (plugin.name, len(types), types, plugin.program.launches)


@pytest.fixture(scope="module")
def compiled():
    return compiled_from_plugin(SAMPLE["ssd, regular"]().plugin, b"cubin")


def test_a_compiled_plugin_survives_and_a_damaged_one_is_refused(compiled):
    words = words_from_compiled(compiled)
    assert compiled_from_words(words) == compiled
    with pytest.raises(HarnessError, match="cut short"):
        compiled_from_words(words[:-1])
    with pytest.raises(HarnessError, match="another version"):
        compiled_from_words(words[1:])


def test_cpp_reads_the_same_words(compiled, tmp_path):
    try:
        compiler = hosts._compiler()
    except HarnessError as error:
        pytest.skip(str(error))
    (tmp_path / "read.cpp").write_text(
        """#include <iostream>
        #include <iterator>
        #include "compiled_plugin.h"
        int main() {
            const std::string data(std::istreambuf_iterator<char>(std::cin), {});
            const harness::CompiledPlugin compiled(data.data(), data.size());
            std::cout << compiled.workspace_bytes << " " << compiled.input_types.size();
            for (auto& output : compiled.outputs) for (int size : output.shape) std::cout << " " << size;
        }"""
    )
    include = f"-I{shipped_dir('plugins') / 'host'}"
    subprocess.run(
        [compiler, "-std=c++17", include, "read.cpp", "-ldl", "-o", "read"], cwd=tmp_path, check=True
    )
    printed = subprocess.check_output([tmp_path / "read"], input=words_from_compiled(compiled).tobytes())
    assert printed.decode() == f"{compiled.workspace_bytes} 3 100 4 100 100"


def test_the_graph_with_its_plugin_is_valid_onnx():
    model = load_model(zoo.MODELS["shapes-tiny"].files())
    platform = Platform("tensorrt", "cuda_events", "none", {"compute_capability": "8.7"})
    data = hosts.graph_with_plugin(
        model.graph.SerializeToString(), yolo_plugin(model.head, Thresholds()), platform
    )
    onnx.checker.check_model(graph := onnx.load_model_from_string(data))
    assert [output.name for output in graph.graph.output] == ["counts", "boxes", "scores", "classes"]
    assert list(graph.graph.node[-1].input) == ["head0", "head1"]
