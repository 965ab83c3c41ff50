"""What the harness itself costs: starting, rerunning a finished sweep, and ten times the images or trials.

Targets: `--help` under 0.3 s; a finished sweep of 100 trials in under 3 s; at most 11 times the time for ten
times the work; and no more memory for more trials, or for more images beyond 2 KiB for each record: a
detection kept, an annotated object or an image's entry.
The exit status is 1 if one is missed. It runs on the CPU, for about ten minutes.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import polars as pl

from harness.data.scenes import scene_files
from harness.support.files import write_json
from harness.support.machine import cpu_name, usable_cores

_BRIEF = {"images": 4, "warmup_seconds": 0, "samples": 20}
_PEAK = """
import atexit, re, resource, sys
from harness.cli import main

def tell():
    own = int(re.findall(r"VmHWM:\\s*(\\d+)", open("/proc/self/status").read())[0])
    print("peak", own, resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)

atexit.register(tell)
main()
"""


def timed(*arguments: object) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-m", "harness", *map(str, arguments)], check=True, capture_output=True)
    return time.perf_counter() - start


def median_time(*arguments: object) -> float:
    return statistics.median(timed(*arguments) for _ in range(7))


def sweep(folder: Path, name: str, dataset: dict[str, Any], trials: int = 1, **more: Any) -> dict[str, Any]:
    """Run one afresh, and return its time, the peak memory of the run and of its largest child."""
    axes = {"backend": "onnxruntime", "batch": [*range(1, min(trials, 10) + 1)]}
    axes["profile"] = [{"min": 1, "opt": opt + 1, "max": 10} for opt in range(max(trials // 10, 1))]
    experiment = {"models": "shapes-tiny", "dataset": dataset, "sweep": axes, "timing": _BRIEF, **more}
    write_json(file := folder / f"{name}.yaml", experiment)
    command, start = ["run", str(file), "--out", str(folder / name), "--no-report"], time.perf_counter()
    ended = subprocess.run(
        [sys.executable, "-c", _PEAK, *command], check=True, capture_output=True, text=True
    )
    seconds, (own, child) = time.perf_counter() - start, map(int, ended.stderr.split()[-2:])
    kept = sum(len(pl.read_parquet(path)) for path in (folder / name).glob("trials/*/detections.parquet"))
    return {"seconds": seconds, "run_mib": own / 1024, "child_mib": child / 1024, "detections": kept}


def repeated(folder: Path, count: int) -> dict[str, Any]:
    """The generated scenes, going round."""
    annotations, images = scene_files()
    truth, boxes = json.loads(annotations.read_bytes()), dict[int, list[dict[str, Any]]]()
    for box in truth["annotations"]:
        boxes.setdefault(box["image_id"], []).append(box)
    sources = [truth["images"][number % len(truth["images"])] for number in range(count)]
    truth["images"] = [{**image, "id": number} for number, image in enumerate(sources)]
    truth["annotations"] = [
        {**box, "image_id": n} for n, x in enumerate(sources) for box in boxes.get(x["id"], ())
    ]
    write_json(file := folder / f"{count}.json", truth)
    return {"annotations": str(file), "images": str(images)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/reference/sweeps.json"))
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        os.environ["HARNESS_CACHE"] = str(folder / "cache")
        scenes = repeated(folder, 200)
        trials = {count: sweep(folder, f"trials{count}", scenes, count) for count in (10, 100)}
        rerun = "run", folder / "trials100.yaml", "--out", folder / "trials100"
        timed(*rerun)  # It renders the report.
        starts = {"help_s": median_time("--help"), "rerun_s": median_time(*rerun)}
        images = {count: sweep(folder, f"images{count}", repeated(folder, count)) for count in (2000, 20_000)}
        for count, figures in images.items():
            objects = len(json.loads((folder / f"{count}.json").read_bytes())["annotations"])
            figures["records"] = figures["detections"] + objects + count

    (few, many), (small, large) = trials.values(), images.values()
    grown = {key: (large[key] - small[key]) * 2**20 for key in ("run_mib", "child_mib")}
    figures = {
        **starts,
        "trials_time_ratio": many["seconds"] / few["seconds"],
        "trials_memory_ratio": many["run_mib"] / few["run_mib"],
        "images_time_ratio": large["seconds"] / small["seconds"],
        "bytes_a_record": sum(grown.values()) / (large["records"] - small["records"]),
    }
    machine = {"cpu": cpu_name(), "cores": usable_cores()}
    write_json(options.out, {**machine, **figures, "trials": trials, "images": images})
    print(options.out.read_text())
    limits = (0.3, 3, 11, 1.1, 11, 2048)
    sys.exit(any(figure > limit for figure, limit in zip(figures.values(), limits, strict=True)))


if __name__ == "__main__":
    main()
