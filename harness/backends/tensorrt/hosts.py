"""Putting a plugin inside an engine: its ONNX node, and the hosts that run it there."""

import ctypes
import os
import re
import shutil
import subprocess
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import onnx
from filelock import FileLock
from onnx import helper

from harness.backends.base import EngineSpec, HostName, Platform
from harness.cuda.compiled_plugin import (
    PLUGIN_VERSION,
    compiled_from_plugin,
    words_from_compiled,
)
from harness.cuda.program import Output, Plugin
from harness.graph.initializers import add_initializer
from harness.graph.names import INPUT
from harness.passes.stem import without_stem
from harness.support.cache_checksums import is_intact, staged_entry
from harness.support.errors import HarnessError
from harness.support.files import cache_dir, content_key, plugin_sources, shipped_dir, user_path
from harness.tasks.stem import stem_plugin

if TYPE_CHECKING:
    from harness.backends.tensorrt.library import Library

LIBRARY_NAME = "libharness_plugins.so"


def graph_for_builder(graph: bytes, spec: EngineSpec) -> bytes:
    """Return the graph as TensorRT gets it: with the plugins that run inside, and without the stem."""
    if stem := spec.stem:
        node = _node(stem_plugin(stem), stem.layer, [INPUT], spec.platform) if spec.embedded else None
        graph = without_stem(onnx.load_model_from_string(graph), stem, node).SerializeToString(
            deterministic=True
        )
    return graph_with_plugin(graph, spec.embedded.plugin, spec.platform) if spec.embedded else graph


def _node(plugin: Plugin, name: str, inputs: list[str], platform: Platform) -> onnx.NodeProto:
    from harness.cuda.nvrtc import cubin_from_program

    compiled = compiled_from_plugin(plugin, cubin_from_program(plugin.program, platform.capability))
    return helper.make_node(
        plugin.name,
        inputs,
        [output.name for output in plugin.outputs],
        name,
        domain="harness",
        plugin_version=PLUGIN_VERSION,
        recipe=words_from_compiled(compiled).tolist(),
    )


def graph_with_plugin(graph: bytes, plugin: Plugin, platform: Platform) -> bytes:
    """Feed a graph's outputs to a plugin, compiled for this GPU, whose outputs take their place."""
    model = onnx.load_model_from_string(graph)
    inputs = [output.name for output in model.graph.output]
    for data in plugin.constants:
        name = f"{plugin.name}/constant{len(inputs)}"
        add_initializer(model.graph, name, np.frombuffer(data, plugin.inputs[len(inputs)]))
        inputs.append(name)
    model.graph.node.append(_node(plugin, plugin.name, inputs, platform))
    if then := plugin.then:
        inputs += [item.name for item in (*plugin.outputs, *then.further)]
        model.graph.node.append(_node(then, then.name, inputs, platform))
        batch = model.graph.input[0].type.tensor_type.shape.dim[0]
        model.graph.input.extend(_declared(item, batch.dim_value or batch.dim_param) for item in then.further)
    model.opset_import.append(helper.make_opsetid("harness", 1))
    del model.graph.output[:]
    model.graph.output.extend(_declared(item, "batch") for item in plugin.all_outputs)
    serialised: bytes = model.SerializeToString(deterministic=True)
    return serialised


def _declared(tensor: Output, batch: int | str) -> onnx.ValueInfoProto:
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(tensor.dtype))
    return helper.make_tensor_value_info(tensor.name, kind, [batch, *tensor.shape])


def check_host(host: HostName, platform: Platform) -> None:
    """Raise if a host lacks something here. Whether it then works is for the self-test to say."""
    if host == "cpp":
        _headers()
        _compiler()
    elif int(platform.details["tensorrt"].split(".")[0]) < 10:
        raise HarnessError("plugins in Python need TensorRT 10 or newer")


def load_host(host: HostName, library: "Library") -> None:
    """Register the plugins with TensorRT, for the rest of this process."""
    if host == "cpp":
        ctypes.CDLL(str(build_host_library(library.version)))
    else:
        from harness.backends.tensorrt.python_host import register_creators

        register_creators(library.trt)


def build_host_library(version: str) -> Path:
    """Compile the C++ host against the user's headers and the TensorRT that this process has loaded."""
    loaded = re.search(r"/.*/libnvinfer\.so[.\d]*$", Path("/proc/self/maps").read_text(), re.MULTILINE)
    if not loaded:
        raise HarnessError("libnvinfer.so is not among the libraries that TensorRT's Python package loaded")
    target = cache_dir("hosts") / content_key(plugin_sources(), version) / LIBRARY_NAME
    with FileLock(target.parent.with_suffix(".lock")):
        if is_intact(target.parent):
            return target
        major, minor, *_ = version.split(".")
        folder = shipped_dir("plugins") / "host"
        flags = ["-std=c++17", "-O2", "-shared", "-fPIC", "-pthread", "-w", f"-I{folder}", f"-I{_headers()}"]
        flags += [f"-DEXPECTED_MAJOR={major}", f"-DEXPECTED_MINOR={minor}", f"-Wl,-soname,{LIBRARY_NAME}"]
        with staged_entry(target.parent) as temporary:
            temporary.mkdir()
            output = str(temporary / LIBRARY_NAME)
            command = [_compiler(), *flags, str(folder / "host.cpp"), loaded[0], "-ldl", "-o", output]
            result = subprocess.run(command, capture_output=True, text=True)
            if result.returncode:
                errors = [line for line in result.stderr.splitlines() if "error" in line]
                raise HarnessError(f"the C++ host did not compile: {(errors or [result.stderr])[0]}")
    return target


def _headers() -> Path:
    if chosen := os.environ.get("HARNESS_TENSORRT_INCLUDE"):
        folders = [user_path(chosen)]
    else:  # Where the Debian and RPM packages put them, and beside the libraries of an unpacked archive.
        folders = [
            *Path("/usr/include").glob("*-linux-gnu"),
            Path("/usr/include"),
            Path("/usr/local/include"),
        ]
        libraries = filter(None, os.environ.get("LD_LIBRARY_PATH", "").split(os.pathsep))
        folders = [Path(item).parent / "include" for item in libraries] + folders
    for folder in folders:
        if (folder / "NvInferRuntime.h").exists():
            return folder
    raise HarnessError(
        "TensorRT's headers were not found; set HARNESS_TENSORRT_INCLUDE to the folder with NvInfer.h"
    )


def _compiler() -> str:
    if compiler := shutil.which(os.environ.get("CXX") or "c++"):
        return compiler
    raise HarnessError("no C++ compiler was found; install g++ or set CXX")
