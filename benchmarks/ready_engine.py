"""An export as a ready-made engine, with and without Ultralytics' header, beside the export on the CPU.

Plain TensorRT calls build it in FP32. Targets: AP within 0.001 of the export's, and the network's time within
2% of a bare CUDA-graph loop's. The exit status is 1 if one is missed.
"""

import argparse
import json
import sys
import tempfile
from pathlib import Path

import harness
from benchmarks.plain_tensorrt import bare_loop, build_plainly
from harness.backends.probing import probe
from harness.data.images import image_file, read_image
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.support.child import run_in_child
from harness.support.files import write_json
from harness.tasks.preprocess import tensor_from_image

LAUNCHES = 1000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX export for one size and a batch of 1")
    parser.add_argument("annotations", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--out", type=Path, default=Path("results/reference/ready_engine.json"))
    options = parser.parse_args()

    preprocess = load_model(ModelFiles(options.model)).preprocess
    pixels = tensor_from_image(read_image(image_file(min(options.images.iterdir()))), preprocess)
    dataset = {"annotations": options.annotations, "images": options.images, "decoder": "cpu"}
    with tempfile.TemporaryDirectory() as name:
        plain, headed = Path(name) / "plain.engine", Path(name) / "header.engine"
        run_in_child(build_plainly, {plain: (options.model.read_bytes(), False, ())})
        header = json.dumps({"task": "detect", "batch": 1, "imgsz": preprocess.shape[1:]}).encode()
        headed.write_bytes(len(header).to_bytes(4, "little") + header + plain.read_bytes())
        on_cpu = {"models": [options.model], "sweep": {"backend": "onnxruntime"}, "timing": {"samples": 1}}
        (ap,) = harness.run({**on_cpu, "dataset": dataset}, Path(name) / "cpu", report=False)["ap"]
        models = [{"name": "plain", "path": plain}, {"name": "header", "path": headed}]
        on_gpu = {
            "models": models,
            "dataset": dataset,
            "sweep": {"backend": "tensorrt", "plugins": "attached"},
        }
        rows = harness.run(on_gpu, Path(name) / "gpu", report=False)
        bare = run_in_child(bare_loop, (plain, None, pixels, LAUNCHES))

    engines = rows.select("model", "ap", "network_ms", "latency_p50_ms", "disturbed").to_dicts()
    platform = probe("tensorrt")
    facts = {"device": platform.device, "versions": platform.facts, "model": options.model.name}
    write_json(options.out, {**facts, "onnx_ap": ap, "bare_loop_ms": bare, "engines": engines})
    print(options.out.read_text())
    late = any(abs(x["network_ms"] / ms - 1) > 0.02 for x in engines for ms in bare.values())
    sys.exit(late or any(abs(x["ap"] - ap) > 0.001 for x in engines))


if __name__ == "__main__":
    main()
