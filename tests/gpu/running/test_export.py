import subprocess
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import harness
from harness.backends.tensorrt import hosts
from harness.support.files import shipped_dir
from tests.support import cli, small_experiment

LOADER = """#include <dlfcn.h>
#include <NvInferRuntime.h>
#include <iostream>
#include <iterator>
struct Logger : nvinfer1::ILogger {
    void log(Severity, const char* text) noexcept override { std::cerr << text << "\\n"; }
} logger;
int main(int, char** arguments) {
    if (!dlopen(arguments[1], RTLD_NOW)) return 1;
    const std::string plan(std::istreambuf_iterator<char>(std::cin), {});
    auto* engine = nvinfer1::createInferRuntime(logger)->deserializeCudaEngine(plan.data(), plan.size());
    if (!engine) return 2;
    for (int i = 0; i < engine->getNbIOTensors(); ++i) {
        const auto shape = engine->getTensorShape(engine->getIOTensorName(i));
        std::cout << engine->getIOTensorName(i);
        for (int axis = 0; axis < shape.nbDims; ++axis) std::cout << " " << shape.d[axis];
        std::cout << std::endl;
    }
}"""


def test_exported_engines_load_in_a_cpp_program(cpp_host, tmp_path):
    options = ("--precision", "fp16", "--max-batch", 4, "--set", "build.optimization_level=0")
    with ThreadPoolExecutor() as pool:
        for output in ("detections", "deepstream"):
            done = pool.submit(
                cli, "export", "shapes-tiny", "--output", output, "--out", tmp_path / output, *options
            )
    done.result()

    library = tmp_path / "detections" / hosts.LIBRARY_NAME
    found = subprocess.check_output(["ldd", library], text=True).split()
    bundled = Path(find_spec("tensorrt").origin).parent.parent.glob("tensorrt*/libnvinfer.so.*")
    nvinfer = next((word for word in found if "/libnvinfer.so" in word), None) or str(next(bundled))
    (tmp_path / "load.cpp").write_text(LOADER)
    flags = [
        "-w",
        f"-I{shipped_dir('plugins') / 'host'}",
        f"-I{hosts._headers()}",
        f"-Wl,-rpath,{Path(nvinfer).parent}",
    ]
    subprocess.run(
        [hosts._compiler(), *flags, "load.cpp", nvinfer, "-ldl", "-o", "load"], cwd=tmp_path, check=True
    )

    expected = {
        "detections": {"counts -1 1", "boxes -1 300 4", "scores -1 300", "classes -1 300"},
        "deepstream": {"output -1 640 6"},
    }
    for output, tensors in expected.items():
        folder = tmp_path / output
        printed = subprocess.check_output(
            [tmp_path / "load", folder / library.name], input=(folder / "model.engine").read_bytes()
        )
        assert set(printed.decode().splitlines()) == {"input -1 3 128 128", *tensors}
        assert all(f"`{tensor.split()[0]}`" in (folder / "README.md").read_text() for tensor in tensors)
        assert (folder / "model.onnx").exists() and (folder / "network.onnx").exists()


def test_a_sweep_detects_the_same_with_plugins_inside(cpp_host, tmp_path):
    sweep = {"backend": "tensorrt", "batch": [1, 8], "profile": "dynamic", "plugins": ["auto", "attached"]}
    rows = harness.run(
        small_experiment(sweep=sweep, build={"optimization_level": 0, "jobs": 2}), tmp_path, report=False
    )
    assert rows.select("plugins", "status").rows() == [("engine", "ok")] * 2 + [("attached", "ok")] * 2, rows[
        "error"
    ]
    found = [pl.read_parquet(tmp_path / "trials" / trial / "detections.parquet") for trial in rows["trial"]]
    for inside, attached in zip(found[:2], found[2:], strict=True):
        # The two engines may use different convolution kernels, so the network's last bits can differ.
        strong = [
            frame.filter(pl.col("score") > 0.1).sort("image_id", "x").to_numpy()
            for frame in (inside, attached)
        ]
        assert len(strong[0]) > 20
        np.testing.assert_allclose(*strong, atol=1e-3)
    assert rows["ap"].to_list() == pytest.approx([rows["ap"][0]] * 4, abs=1e-4)
