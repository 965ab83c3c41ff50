"""Our FP16 and INT8 engines beside release 0.3.0's, and YOLOv5n's beside its export plus EfficientNMS.

All are built at level 1 and timed on the same 32 images, at score 0.001. Targets:
- FP16 is 1.6 times as fast as 0.3.0's for YOLOv5n, 1.25 times for the others, and no slower at batch 1;
- its AP is within 0.001 of 0.3.0's;
- INT8 is no slower than FP16, within 0.01 AP of FP32, and has 60% of the multiply-adds.
The exit status is 1 if one is missed. Both versions run in this Python, and 0.3.0 needs hotcoco in it.
"""

import argparse
import os
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchmarks.building import build_all
from benchmarks.checkout import Checkout, checkout_path
from benchmarks.planning import make_plan
from benchmarks.postprocess import IMAGES
from harness.backends.probing import probe
from harness.experiment.loading import load_experiment
from harness.support.child import run_in_child
from harness.support.files import write_json

MODELS = {
    "yolov5n": ({"path": "modern/yolov5n.onnx", "layout": "yolov5"}, 16, 1.6),
    "yolov8n": ({"path": "modern/yolov8n.onnx", "layout": "yolov8"}, 16, 1.25),
    "yolov3-tiny": ({"path": "yolov3-tiny-mask123.cfg", "weights": "yolov3-tiny.weights"}, 8, 1.25),
}
"""Each one's entry, its batch, and its target in FP16."""
CASES = [f"{name}:{batch}" for name, (_, large, _) in MODELS.items() for batch in (large, 1)]


def measure(case: str, options: argparse.Namespace, folder: Path, caches: Path) -> dict[str, Any]:
    name, batch = case.split(":")[0], int(case.split(":")[1])
    entry = {
        key: x if key == "layout" else str(options.models.resolve() / x) for key, x in MODELS[name][0].items()
    }
    sweep = {"backend": "tensorrt", "precision": "fp16", "batch": batch, "plugins": "attached"}
    common = {
        "models": [{"name": name, **entry}],
        "dataset": {
            "annotations": str(options.annotations.resolve()),
            "images": str(options.images.resolve()),
        },
        "sweep": sweep,
        "build": {"optimization_level": 1},
        "timing": {"images": IMAGES},
    }
    runs = [
        {"sweep": {**sweep, "graph": ["optimised", "exported"]}},
        {"sweep": {**sweep, "stem": "exported"}},
    ]
    if batch > 1 and options.calibration:
        runs.append(
            {
                "sweep": {**sweep, "precision": "int8"},
                "calibration": {"images": str(options.calibration.resolve())},
            }
        )
    plain_ms = run_in_child(
        build_all, ([make_plan(load_experiment(common | x)) for x in runs], case == CASES[0])
    )

    now = Checkout(Path(__file__).parent.parent, folder / case / "now", caches / "now", common)
    before = Checkout(options.before, folder / case / "before", caches / "before", common)
    half, exported, without_stem, *int8 = (row for changes in runs for row in now.run(**changes).rows)
    before.adopt(caches / "now/engines" / exported["engine"] / "engine.bin")
    (earlier,) = before.run().rows
    rows = {
        "before": earlier,
        "exported": exported,
        "without_stem": without_stem,
        "fp16": half,
        "int8": int8[0] if int8 else {},
    }
    return {
        "model": name,
        "batch": batch,
        **{f"{key}_ms": row.get("latency_p50_ms") for key, row in rows.items()},
        "plain_ms": plain_ms,
        **{f"{key}_ap": row.get("ap") for key, row in rows.items()},
        "fp32_ap": now.run(sweep={"backend": "onnxruntime"}, timing={"samples": 1}).rows[0]["ap"]
        if int8
        else None,
        "int8_mac_share": rows["int8"].get("int8_mac_share"),
        "lifted": half["lifted"],
        "disturbed": any(row.get("disturbed") for row in rows.values()),
    }


def missed(x: dict[str, Any]) -> Iterator[str]:
    met = {
        "FP16's speed": x["before_ms"] >= x["fp16_ms"] * (MODELS[x["model"]][2] if x["batch"] > 1 else 1),
        "FP16's AP": abs(x["fp16_ap"] - x["before_ap"]) <= 0.001,
    }
    if x["int8_ms"]:
        met["INT8's speed"] = x["int8_ms"] <= x["fp16_ms"]
        met["INT8's AP"] = x["fp32_ap"] - x["int8_ap"] <= 0.01
        met["INT8's share"] = (x["int8_mac_share"] or 0) >= 0.6
    return (f"{x['model']} at batch {x['batch']}: {name}" for name, held in met.items() if not held)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, help="the folder with the files that MODELS names")
    parser.add_argument("annotations", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("calibration", type=Path, nargs="?", help="without these images, INT8 is left out")
    parser.add_argument("--before", type=checkout_path, required=True, help="a checkout of 0.3.0")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--cache", type=Path, help="keeps the engines for a later run")
    parser.add_argument("--out", type=Path, default=Path("results/reference/engines.json"))
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        caches = (options.cache or Path(folder) / "caches").resolve()
        os.environ["HARNESS_CACHE"] = str(caches / "now")
        cases = [measure(case, options, Path(folder), caches) for case in options.cases]
        platform = probe("tensorrt")
    misses = [text for case in cases for text in missed(case)]
    write_json(
        options.out, {"device": platform.device, "versions": platform.facts, "cases": cases, "missed": misses}
    )
    print(options.out.read_text())
    sys.exit(bool(misses))


if __name__ == "__main__":
    main()
