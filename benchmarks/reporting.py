"""The full report of a sweep of 60 trials, which calls for all six notebooks.

Target: under 60 s. The exit status is 1 on a miss. The sweep itself takes a few minutes on the CPU.
"""

import argparse
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import harness
from harness.support.files import write_json
from harness.support.machine import cpu_name, usable_cores

EXPERIMENT = {
    "models": ["shapes-tiny"],
    "dataset": {"name": "shapes", "limit": 100},
    "calibration": {"held_out": True, "count": 40},
    "sweep": {
        "backend": "onnxruntime",
        "size": [64, 96, 128, 160, 192],
        "precision": ["fp32", "int8"],
        "batch": [1, 2, 4],
        "profile": ["static", "dynamic"],
    },
    "timing": {"warmup_seconds": 0.1, "seconds": 0.5},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the results and their report")
    parser.add_argument("--out", type=Path, default=Path("results/reference/reporting.json"))
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        rows = harness.run(EXPERIMENT, folder, report=False)
        start = time.perf_counter()
        subprocess.run([sys.executable, "-m", "harness", "report", folder], check=True)
        seconds = time.perf_counter() - start
        made = {"notebooks": "*.ipynb", "figures": "figures/*.pdf"}
        counts = {name: len(list((folder / "report").glob(pattern))) for name, pattern in made.items()}
    trials = len(rows.filter(status="ok"))
    write_json(
        options.out,
        {"device": cpu_name(), "cores": usable_cores(), "trials": trials, **counts, "seconds": seconds},
    )
    print(options.out.read_text())
    sys.exit(seconds >= 60)


if __name__ == "__main__":
    main()
