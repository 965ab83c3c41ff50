import subprocess
from importlib import import_module
from importlib.util import find_spec

import numpy as np
import onnx
import pytest

from harness import HarnessError, zoo
from harness.backends.base import Platform
from harness.backends.tensorrt import hosts
from harness.child import run_in_child
from harness.detect.head import Thresholds
from harness.detect.kernels import yolo_plugin
from harness.files import shipped_dir
from harness.gpu.recipe import recipe_from_plugin, recipe_from_words, words_from_recipe
from harness.models import load_model
from tests.plugin_cases import SAMPLE

pytest.importorskip("cuda.bindings", reason="needs cuda-bindings and NVRTC")
from harness.backends.tensorrt.python_host import register_creators
from harness.gpu.nvrtc import cubin_from_program

needs_bindings = pytest.mark.skipif(
    not find_spec("tensorrt_lean_bindings"), reason="needs TensorRT's lean bindings"
)


def reloaded_python_plugin(plugin, capability):
    """Return TensorRT 11's bindings, and a plugin that has been created, serialised and created again."""
    import_module("tensorrt_lean_libs")
    trt = import_module("tensorrt_lean_bindings")
    register_creators(trt)
    creator = trt.get_plugin_registry().get_creator(plugin.name, hosts.PLUGIN_VERSION, "")
    assert [field.name for field in creator.field_names] == ["recipe"]
    words = words_from_recipe(recipe_from_plugin(plugin, cubin_from_program(plugin.program, capability)))
    fields = trt.PluginFieldCollection([trt.PluginField("recipe", words, trt.PluginFieldType.INT32)])
    # Calling through the base class goes through TensorRT's C++ interface, as TensorRT itself would.
    built = trt.IPluginCreatorV3One.create_plugin(creator, "layer", fields, trt.TensorRTPhase.BUILD)
    stored = built.clone().get_fields_to_serialize()
    np.testing.assert_array_equal(stored[0].data, words)
    return trt, trt.IPluginCreatorV3One.create_plugin(creator, "layer", stored, trt.TensorRTPhase.RUNTIME)


def describe_python_plugins(_, report):
    described = {}
    for name, case in SAMPLE.items():
        trt, plugin = reloaded_python_plugin(case().plugin, (9, 0))
        names = {trt.float32: "float32", trt.int32: "int32"}
        types = [names[item] for item in plugin.get_output_data_types([])]
        described[name] = plugin.plugin_name, plugin.num_outputs, types, plugin.recipe.launches
    return described


@needs_bindings
def test_the_python_host_serialises_through_the_real_bindings():
    for name, described in run_in_child(describe_python_plugins, None).items():
        plugin = SAMPLE[name]().plugin
        types = [output.dtype for output in plugin.outputs]
        assert described == (plugin.name, len(types), types, plugin.program.launches)


@pytest.fixture(scope="module")
def recipe():
    return recipe_from_plugin(SAMPLE["ssd, regular"]().plugin, b"cubin")


def test_a_recipe_survives_and_a_damaged_one_is_refused(recipe):
    words = words_from_recipe(recipe)
    assert recipe_from_words(words) == recipe
    with pytest.raises(HarnessError, match="cut short"):
        recipe_from_words(words[:-1])
    with pytest.raises(HarnessError, match="another version"):
        recipe_from_words(words[1:])


def test_cpp_reads_the_same_recipe(recipe, tmp_path):
    try:
        compiler = hosts._compiler()
    except HarnessError as error:
        pytest.skip(str(error))
    (tmp_path / "read.cpp").write_text(
        """#include <iostream>
        #include <iterator>
        #include "recipe.h"
        int main() {
            const std::string data(std::istreambuf_iterator<char>(std::cin), {});
            const harness::Recipe recipe(data.data(), data.size());
            std::cout << recipe.workspace_bytes << " " << recipe.input_types.size();
            for (const auto& output : recipe.outputs) for (int size : output.shape) std::cout << " " << size;
        }"""
    )
    include = f"-I{shipped_dir('plugins') / 'host'}"
    subprocess.run(
        [compiler, "-std=c++17", include, "read.cpp", "-ldl", "-o", "read"], cwd=tmp_path, check=True
    )
    printed = subprocess.check_output([tmp_path / "read"], input=words_from_recipe(recipe).tobytes())
    assert printed.decode() == f"{recipe.workspace_bytes} 3 100 4 100 100"


def test_the_graph_with_its_plugin_is_valid_onnx():
    model = load_model(zoo.MODELS["shapes-tiny"].files())
    platform = Platform("tensorrt", "cuda_events", "none", {"compute_capability": "8.7"})
    data = hosts.graph_with_plugin(
        model.graph.SerializeToString(), yolo_plugin(model.head, Thresholds()), platform
    )
    onnx.checker.check_model(graph := onnx.load_model_from_string(data))
    assert [output.name for output in graph.graph.output] == ["counts", "boxes", "scores", "classes"]
    assert list(graph.graph.node[-1].input) == ["head0", "head1"]
