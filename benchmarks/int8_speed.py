"""A dense network with random weights at batch 16: our INT8 beside FP16 and TensorRT's calibrator.

Targets: faster than FP16, and within 10% of the calibrator's engine. The exit status is 1 if one is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import harness
from harness.results import store
from harness.support.files import write_json


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cfg", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="a.b=v", help="as for `harness run`")
    parser.add_argument("--out", type=Path, default=Path("results/reference/int8_speed.json"))
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the results, with their layer times")
    options = parser.parse_args()

    experiment = {
        "models": [{"path": options.cfg, "weights": "random"}],
        "calibration": {"images": options.images, "count": 16, "method": ["entropy", "tensorrt"]},
        "sweep": {"backend": "tensorrt", "precision": ["fp16", "int8"], "batch": 16, "plugins": "attached"},
    }
    with tempfile.TemporaryDirectory() as temporary:
        folder = options.keep or Path(temporary)
        rows = harness.run(experiment, folder, overrides=options.set, report=False)
        record = store.read_record(store.trial_folder(folder, rows["trial"][0]))
    columns = rows.select(
        "precision", "calibration", "network_ms", "latency_p50_ms", "int8_mac_share", "disturbed", "error"
    )
    conditions = {"device": record.device, "versions": record.platform, "build": record.build}
    write_json(
        options.out, {**conditions, "model": record.model, "size": record.size, "rows": columns.to_dicts()}
    )
    print(columns)
    if errors := rows["error"].drop_nulls().to_list():
        sys.exit("\n".join(errors))
    half, ours, theirs = rows["network_ms"]  # Random weights make the post-processing unlike a real model's.
    print(f"{half / ours:.2f} times as fast as FP16; {ours / theirs:.2f} times the calibrator's time")
    sys.exit(not (ours < half and ours <= 1.1 * theirs))


if __name__ == "__main__":
    main()
