"""Plugins inside engines. Every build and every load has a fresh process."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

from harness.backends.base import BuildOptions, Embedded, EngineSpec, Profile
from harness.backends.table import load_runtime
from harness.backends.tensorrt.hosts import load_host
from harness.support.child import run_in_child
from tests.plugin_cases import SAMPLE

pytest.importorskip("cuda.bindings", reason="needs cuda-bindings")
from harness.backends.gpu.context import Binding, output_bindings
from harness.backends.tensorrt.engine import Engine
from harness.backends.tensorrt.library import Library
from harness.cuda.device import open_gpu
from harness.cuda.launcher import AttachedPlugin, PluginOutputs
from harness.cuda.memory import DeviceBuffer, upload
from harness.cuda.streams import CudaGraph, Stream
from tests.gpu.device import spoil
from tests.toolchain.backends.test_hosts import bindings as bindings
from tests.toolchain.backends.test_hosts import needs_bindings, reloaded_python_plugin


def batched_inputs(case):
    """All but DetectionPostProcess's anchors, which are a constant of the graph."""
    return case.inputs[:2] if case.plugin.name == "DetectionPostProcess" else case.inputs


def build_all(platform, report):
    backend, engines = load_runtime("tensorrt"), {}
    for name, make in SAMPLE.items():
        case = make()
        count = len(batched_inputs(case))
        tensors = [
            helper.make_tensor_value_info(
                f"in{i}", helper.np_dtype_to_tensor_dtype(array.dtype), ["batch", *array.shape[1:]]
            )
            for i, array in enumerate(case.inputs)
        ]
        anchors = [numpy_helper.from_array(array, f"in{count}") for array in case.inputs[count:]]
        graph = helper.make_graph([], name, tensors[:count], tensors, anchors)
        model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
        precision = "fp16" if case.inputs[0].dtype == np.float16 else "fp32"
        options = BuildOptions(optimization_level=0, timing_cache=False)
        spec = EngineSpec(platform, "", precision, Profile(1, 4, 8), options, Embedded("cpp", case.plugin))
        engines[name] = backend.build(model.SerializeToString(), spec)
    return engines


def run_inside_and_attached(engines, report):
    open_gpu()
    library, stream, results = Library("tensorrt"), Stream(), {}
    load_host("cpp", library)
    for name, plan in engines.items():
        engine = Engine(library, plan)
        for batch in (1, 8):
            case = SAMPLE[name](batch)
            buffers, outputs = (
                [upload(array, stream) for array in case.inputs],
                PluginOutputs(case.plugin, batch),
            )
            inputs = [
                Binding(f"in{i}", array.shape, array.dtype.name, buffers[i].pointer)
                for i, array in enumerate(batched_inputs(case))
            ]
            engine.bind(inputs, output_bindings(case.plugin, outputs, batch))
            engine.enqueue(stream)
            spoil(outputs, stream)
            graph = CudaGraph(stream, lambda engine=engine: engine.enqueue(stream))
            graph.launch()
            attached = AttachedPlugin(case.plugin, batch)
            attached.enqueue([buffer.pointer for buffer in buffers], stream)
            results[name, batch] = outputs.read(stream), attached.outputs.read(stream)
    return results


def test_a_reloaded_engine_gives_what_attached_plugins_give(cpp_host, tmp_path):
    engines = run_in_child(build_all, cpp_host, tmp_path / "build.log")
    results = run_in_child(run_inside_and_attached, engines, tmp_path / "run.log")
    assert len(results) == 2 * len(SAMPLE)
    for (name, batch), (inside, attached) in results.items():
        assert all(map(np.array_equal, inside, attached)), (name, batch)
        SAMPLE[name](batch).check(inside)


def enqueue_in_python(_, report):
    gpu, stream, results = open_gpu(), Stream(), {}
    for name, make in SAMPLE.items():
        case = make(3)
        trt, plugin = reloaded_python_plugin(case.plugin, gpu.capability)
        plugin = plugin.attach_to_context(None)
        shape = trt.DynamicPluginTensorDesc()
        shape.max = shape.desc.dims = trt.Dims(case.inputs[0].shape)
        workspace = DeviceBuffer(plugin.get_workspace_size([shape], []))
        buffers, outputs = [upload(array, stream) for array in case.inputs], PluginOutputs(case.plugin, 3)
        spoil(outputs, stream)
        plugin.enqueue(
            [shape.desc],
            [],
            [buffer.pointer for buffer in buffers],
            outputs.pointers,
            workspace.pointer,
            int(stream),
        )
        results[name] = outputs.read(stream)
    return results


@needs_bindings
def test_the_python_host_enqueues_on_device_buffers(bindings, stream, tmp_path):
    results = run_in_child(enqueue_in_python, None, tmp_path / "log")
    for name, make in SAMPLE.items():
        make(3).check(results[name])
