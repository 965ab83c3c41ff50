"""From command to answer: the time of whole `harness run` commands, beside an earlier release's.

The data set is copied up to 5,000 distinct files, each with a byte added. 0.3.0 decodes those on the CPU, so
both versions are also timed on clean copies, where their APs are compared. Engines are FP16 at batch 16 and
level 1, and timing is the default. Targets:
- with a cached engine, 3 times as fast as before, with the same AP and under 4 GB;
- a second engine with other weights in a fifth of the first's time, with its own AP and latency within 2%;
- a 5 by 5 grid of score and IoU in a quarter of the time of 25 single runs, each with the same AP;
- the same engine's time within 1% of the earlier release's, and a grid's latencies within 2% of single runs';
- end to end within the latency plus 1.5 times a bare copy of the pixels to the GPU.
The exit status is 1 if one is missed. Both versions run in this Python, and 0.3.0 needs hotcoco in it.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np
import onnx

from benchmarks.checkout import Checkout, Outcome, checkout_path
from benchmarks.planning import make_plan
from benchmarks.scoring import write_repeated
from harness.data.dataset import load_dataset
from harness.data.images import read_image
from harness.experiment.loading import load_experiment
from harness.experiment.schema import Timing
from harness.support.files import cache_dir, write_json
from harness.support.machine import cpu_name, usable_cores

BATCH, UNTIMED = 16, {"samples": 1}
SCORES, IOUS = [0.001, 0.005, 0.01, 0.05, 0.25], [0.45, 0.5, 0.6, 0.65, 0.7]


def distinct_copies(
    annotations: Path, images: Path, number: int, folder: Path, appended: bytes = b""
) -> dict[str, str]:
    """Each copy of a JPEG has its id as a comment."""
    folder.mkdir()
    write_repeated(annotations, number, file := folder / "copies.json")
    truth = json.loads(file.read_bytes())
    for image in truth["images"]:
        source = images / image["file_name"]
        image["file_name"] = f"{image['id']}{source.suffix}"
        data, comment = source.read_bytes(), b"\xff\xfe\x00\x0a%08d" % image["id"]
        (folder / image["file_name"]).write_bytes(data[:2] + comment + data[2:] + appended)
    write_json(file, truth)
    return {"annotations": str(file), "images": str(folder)}


def with_other_weights(source: Path, target: Path) -> Path:
    """Noise in the convolutions lowers the AP by enough to tell whose weights an engine has."""
    model, rng = onnx.load(source), np.random.default_rng(0)
    kernels = {node.input[1] for node in model.graph.node if node.op_type == "Conv"}
    for tensor in (x for x in model.graph.initializer if x.name in kernels):
        values = onnx.numpy_helper.to_array(tensor)
        noisy = (values * rng.uniform(0.9, 1.1, values.shape)).astype(values.dtype)
        tensor.CopyFrom(onnx.numpy_helper.from_array(noisy, tensor.name))
    onnx.save(model, target)
    return target


def bare_copy_ms(dataset: dict[str, str]) -> float:
    """Return the median time to copy one of the timed batches from pageable memory, in one piece."""
    from cuda.bindings import driver

    from harness.cuda.device import call, open_gpu
    from harness.cuda.memory import DeviceBuffer

    open_gpu()
    files, times = load_dataset(Path(dataset["annotations"]), Path(dataset["images"])).files, []
    images = [read_image(file).ravel() for file in files[: Timing().images]]
    batches = [np.concatenate(images[first : first + BATCH]) for first in range(0, len(images), BATCH)]
    buffer = DeviceBuffer(max(map(len, batches)))
    for pixels in batches * 50:
        start = perf_counter()
        call(driver.cuMemcpyHtoD, buffer.pointer, pixels.ctypes.data, len(pixels))
        call(driver.cuCtxSynchronize)
        times.append((perf_counter() - start) * 1e3)
    return statistics.median(times)


def prepare(
    now: Checkout, before: Checkout, pair: dict[str, Any], datasets: list[dict[str, str]]
) -> dict[str, Any]:
    """Fill both versions' caches, side by side, and return the AP that needs no GPU."""

    def share_exported_engine() -> None:
        sweep = {**now.common["sweep"], "graph": "exported"}
        (row,) = now.run(dataset=pair["dataset"], sweep=sweep, timing=UNTIMED).rows
        before.adopt(cache_dir("engines") / row["engine"] / "engine.bin")
        before.run(dataset={**pair["dataset"], "limit": 1}, timing=UNTIMED)  # It compiles its kernels.

    with ThreadPoolExecutor(2) as threads:
        built = threads.submit(now.run, **pair, timing=UNTIMED)
        exported = threads.submit(share_exported_engine)
        second = {**pair, "models": pair["models"][1:], "sweep": {"backend": "onnxruntime"}}
        (on_cpu,) = now.run(**second, timing=UNTIMED).rows
        for dataset in datasets:  # FP16's range is checked once for each.
            make_plan(load_experiment({**now.common, "dataset": dataset}))
            before.plan(dataset=dataset)
        built.result()
        exported.result()
    return {"second_ap_on_cpu": on_cpu["ap"]}


def measure_builds(checkout: Checkout, pair: dict[str, Any]) -> dict[str, Any]:
    first, second = checkout.run(**pair).rows
    return {
        "distinct_pictures": first["images"],
        "first_build_s": first["build_s"],
        "second_build_s": second["build_s"],
        "first_ap": first["ap"],
        "second_ap": second["ap"],
        "second_latency_ratio": second["latency_p50_ms"] / first["latency_p50_ms"],
        "second_network_ratio": second["network_ms"] / first["network_ms"],
    }


def measure_trial(now: Checkout, before: Checkout, clean: dict[str, str]) -> dict[str, Any]:
    _, trial, _ = sorted((now.run() for _ in range(3)), key=lambda x: x.seconds)
    earlier, on_clean, earlier_on_clean = before.run(), now.run(dataset=clean), before.run(dataset=clean)
    exported = now.run(sweep={**now.common["sweep"], "graph": "exported"})
    (row,), (old,), (same,) = trial.rows, earlier_on_clean.rows, exported.rows
    return {
        "device": row["device"],
        "timer": row["timer"],
        "environment": json.loads((trial.folder / "environment.json").read_bytes()),
        "gpu_decoded": row["gpu_decoded"],
        "gpu_decoded_before": earlier.rows[0]["gpu_decoded"],
        "clean_gpu_decoded_before": old["gpu_decoded"],
        "trial_s": trial.seconds,
        "trial_before_s": earlier.seconds,
        "clean_trial_s": on_clean.seconds,
        "clean_trial_before_s": earlier_on_clean.seconds,
        "ap": row["ap"],
        "exported_ap": same["ap"],
        "ap_before": old["ap"],
        "memory_gb": trial.memory_gb,
        "latency_ms": row["latency_p50_ms"],
        "latency_before_ms": old["latency_p50_ms"],
        "exported_network_ms": same["network_ms"],
        "network_before_ms": old["network_ms"],
        "end_to_end_ms": row["end_to_end_ms"],
        "end_to_end_before_ms": old["end_to_end_ms"],
    }


def measure_grid(checkout: Checkout, kernels: Path, number: int) -> dict[str, Any]:
    """Both ways compile the kernels for their thresholds. The first five single runs cover every value."""
    known = set(kernels.glob("*"))

    def run(**thresholds: Any) -> Outcome:
        outcome = checkout.run(postprocess=thresholds)
        for path in set(kernels.glob("*")) - known:
            path.unlink()
        return outcome

    grid = run(score=SCORES, iou=IOUS)
    singles = [run(score=SCORES[n % 5], iou=IOUS[(n + n // 5) % 5]) for n in range(number)]
    together = {row["trial"]: row for row in grid.rows}
    pairs = [(together[outcome.rows[0]["trial"]], outcome.rows[0]) for outcome in singles]
    return {
        "grid_s": grid.seconds,
        "grid_memory_gb": grid.memory_gb,
        "single_s": statistics.mean(outcome.seconds for outcome in singles),
        "singles": number,
        "grid_equals_singles": all(x["ap"] == y["ap"] for x, y in pairs),
        "grid_latency_gap": max(abs(x["latency_p50_ms"] / y["latency_p50_ms"] - 1) for x, y in pairs),
    }


def measure(options: argparse.Namespace, folder: Path) -> dict[str, Any]:
    originals = {"annotations": str(options.annotations.resolve()), "images": str(options.images.resolve())}
    copy = partial(distinct_copies, options.annotations, options.images, options.count)
    copies, clean = copy(folder / "images", b"\0"), copy(folder / "clean")
    models = [options.model.resolve(), with_other_weights(options.model, folder / "other.onnx")]
    models = [{"name": path.stem, "path": str(path), "layout": options.layout} for path in models]
    sweep = {"backend": options.backend, "precision": "fp16", "batch": BATCH, "plugins": "attached"}
    common = {"models": models[:1], "dataset": copies, "sweep": sweep, "build": {"optimization_level": 1}}
    source, caches = Path(__file__).parent.parent, (options.cache or folder / "caches").resolve()
    os.environ["HARNESS_CACHE"] = str(caches / "now")
    now = Checkout(source, folder / "now", caches / "now", common)
    before = Checkout(options.before, folder / "before", caches / "before", common)
    pair = {"models": models, "dataset": originals}
    figures = {
        "cpu": cpu_name(),
        "cores": usable_cores(),
        "model": options.model.name,
        "images": options.count,
        **prepare(now, before, pair, [copies, clean]),
        **measure_builds(now, pair),
        **measure_trial(now, before, clean),
        **measure_grid(now, caches / "now/kernels", options.singles),
    }
    # It comes last, since this process then stays on the GPU, and would disturb any trial.
    return {**figures, "bare_copy_ms": bare_copy_ms(copies) if figures["timer"] == "cuda_events" else None}


def targets(x: dict[str, Any]) -> dict[str, bool]:
    return {
        "trial": x["trial_s"] <= x["trial_before_s"] / 3,
        "trial on clean copies": x["clean_trial_s"] <= x["clean_trial_before_s"] / 3,
        "trial's AP": abs(x["exported_ap"] - x["ap_before"]) < 1e-9
        and abs(x["ap"] - x["ap_before"]) <= 0.001,
        "same engine's time": abs(x["exported_network_ms"] / x["network_before_ms"] - 1) <= 0.01,
        "memory": x["memory_gb"] < 4,
        "second build": x["second_build_s"] <= x["first_build_s"] / 5,
        "second AP": abs(x["second_ap"] - x["second_ap_on_cpu"])
        <= 0.003
        < abs(x["second_ap"] - x["first_ap"]),
        "second latency": max(x["second_latency_ratio"], x["second_network_ratio"]) <= 1.02,
        "grid": x["grid_s"] <= len(SCORES) * len(IOUS) * x["single_s"] / 4,
        "grid's AP": x["grid_equals_singles"],
        "grid's latency": x["grid_latency_gap"] <= 0.02,
        "end to end": bool(x["bare_copy_ms"])
        and x["end_to_end_ms"] <= x["latency_ms"] + 1.5 * x["bare_copy_ms"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model", type=Path, help="an ONNX file")
    parser.add_argument("annotations", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument(
        "--before", type=checkout_path, required=True, help="a checkout of the earlier release"
    )
    parser.add_argument("--layout", default="yolov5")
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--singles", type=int, default=25, help="how many of the grid's trials to run alone")
    parser.add_argument("--cache", type=Path, help="keeps the engines, whose build times a later run repeats")
    parser.add_argument("--backend", default="tensorrt")
    parser.add_argument("--out", type=Path, help="results/reference/answer.json, for TensorRT")
    options = parser.parse_args()
    if options.backend != "tensorrt" and not options.out:
        parser.error("another backend needs --out")

    with tempfile.TemporaryDirectory() as folder:
        figures = measure(options, Path(folder))
    missed = [name for name, met in targets(figures).items() if not met]
    write_json(out := options.out or Path("results/reference/answer.json"), {**figures, "missed": missed})
    print(out.read_text())
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
