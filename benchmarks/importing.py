"""The time and memory that it takes to import a Darknet model, from starting Python to a serialised graph.

The weights file is generated, with as many values as the cfg needs. The targets are for YOLOv4: under 5 s
and 2 GB. The exit status is 1 if one is missed.
"""

import argparse
import statistics
import struct
import sys
import tempfile
from pathlib import Path
from time import perf_counter

import numpy as np
import onnx

from benchmarks.memory import peak_memory_gb
from harness.models.formats import format_of, load_model
from harness.models.model import ModelFiles
from harness.passes.precisions import graph_at_precision
from harness.support.child import run_in_child
from harness.support.console import Reporter
from harness.support.files import write_json
from harness.support.machine import cpu_name, usable_cores

REPEATS = 5


def import_once(files: ModelFiles, report: Reporter) -> float:
    graph_at_precision(load_model(files).graph, "fp32")
    return peak_memory_gb()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfg", type=Path)
    parser.add_argument("--out", type=Path, default=Path("results/reference/importing.json"))
    options = parser.parse_args()

    count = sum(layer.weights for layer in format_of(options.cfg).outline(ModelFiles(options.cfg)).layers)
    seconds, memory = [], []
    with tempfile.TemporaryDirectory() as folder:
        weights = Path(folder) / "generated.weights"
        values = np.random.default_rng(0).random(count, np.float32)
        size = weights.write_bytes(struct.pack("<3iQ", 0, 2, 5, 0) + values.tobytes())
        for _ in range(REPEATS):
            start = perf_counter()
            memory.append(run_in_child(import_once, ModelFiles(options.cfg, weights)))
            seconds.append(perf_counter() - start)

    result = {"weights_mb": size / 1e6, "median_s": statistics.median(seconds), "memory_gb": max(memory)}
    machine = {
        "cpu": cpu_name(),
        "cores": usable_cores(),
        "versions": {"onnx": onnx.__version__, "numpy": np.__version__},
    }
    write_json(options.out, {**machine, "cfg": options.cfg.name, **result, "seconds": seconds})
    print(result)
    sys.exit(not (result["median_s"] < 5 and result["memory_gb"] < 2))


if __name__ == "__main__":
    from benchmarks import importing  # Child processes cannot import functions of __main__.

    importing.main()
