"""The time and memory that calibration and its search take for yolo-fastest-1.1-xl, with an empty cache.

The images are repeated up to 2,000. Targets, on two cores: 200 images in under 5 minutes, and 2,000 in no
more memory, give or take 5% for the allocator. The exit status is 1 if one is missed.
"""

import argparse
import os
import sys
import tempfile
from itertools import cycle, islice
from pathlib import Path
from time import perf_counter

import onnxruntime

from benchmarks.memory import children_peak_memory_gb
from benchmarks.planning import make_plan
from harness.experiment.loading import load_experiment
from harness.support.child import run_in_child
from harness.support.console import Reporter
from harness.support.files import write_json
from harness.support.machine import cpu_name, usable_cores

MODEL = "yolo-fastest-1.1-xl"


def calibrate(job: tuple[Path, int], report: Reporter) -> dict[str, float]:
    images, count = job
    with tempfile.TemporaryDirectory() as folder:
        os.environ["HARNESS_CACHE"], listed = folder, Path(folder) / "images.txt"
        listed.write_text("".join(f"{path}\n" for path in islice(cycle(sorted(images.iterdir())), count)))
        sweep, start = {"backend": "onnxruntime", "precision": "int8"}, perf_counter()
        make_plan(
            load_experiment(
                {"models": MODEL, "calibration": {"images": listed, "count": count}, "sweep": sweep}
            )
        )
        return {"images": count, "seconds": perf_counter() - start, "memory_gb": children_peak_memory_gb()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("images", type=Path)
    parser.add_argument("--out", type=Path, default=Path("results/reference/calibration.json"))
    options = parser.parse_args()

    few, many = runs = [run_in_child(calibrate, (options.images.absolute(), count)) for count in (200, 2000)]
    machine = {"cpu": cpu_name(), "cores": usable_cores(), "onnxruntime": onnxruntime.__version__}
    write_json(options.out, {**machine, "model": MODEL, "runs": runs})
    print(runs)
    sys.exit(not (few["seconds"] < 300 and many["memory_gb"] <= 1.05 * few["memory_gb"]))


if __name__ == "__main__":
    from benchmarks import calibration  # Child processes cannot import functions of __main__.

    calibration.main()
