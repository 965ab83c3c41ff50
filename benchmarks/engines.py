"""Our FP16 and INT8 engines beside release 0.3.0's, and YOLOv5n's beside its export plus EfficientNMS.

All are built at level 1 and timed on the same 32 images, at score 0.001. Targets:
- FP16 is 1.6 times as fast as 0.3.0's for YOLOv5n, 1.25 times for the others, and no slower at batch 1;
- its AP is within 0.001 of 0.3.0's;
- INT8 is no slower than FP16, within 0.01 AP of FP32, and has 60% of the multiply-adds.
The exit status is 1 if one is missed. Both versions run in this Python, and 0.3.0 needs hotcoco in it.
"""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

from benchmarks.building import Build, build_all, plain_build, time_plain
from benchmarks.checkout import Checkout, checkout_path
from benchmarks.postprocess import IMAGES
from harness.backends.base import Platform
from harness.backends.engine_cache import find_engine
from harness.backends.probing import probe
from harness.experiment.loading import load_experiment
from harness.planning.hardware import Hardware
from harness.planning.plan import Planner
from harness.support.child import run_in_child
from harness.support.child_pool import children_mapping
from harness.support.files import write_json
from harness.support.waiting import map_in_threads

MODELS = {
    "yolov5n": ({"path": "modern/yolov5n.onnx", "layout": "yolov5"}, 16, 1.6),
    "yolov8n": ({"path": "modern/yolov8n.onnx", "layout": "yolov8"}, 16, 1.25),
    "yolov3-tiny": ({"path": "yolov3-tiny-mask123.cfg", "weights": "yolov3-tiny.weights"}, 8, 1.25),
}
"""Each one's entry, its batch, and its target in FP16."""
CASES = [f"{name}:{batch}" for name, (_, large, _) in MODELS.items() for batch in (large, 1)]


class Case:
    """A model at one batch size, in both versions."""

    def __init__(self, name: str, options: argparse.Namespace, folder: Path, caches: Path) -> None:
        self.model, self.batch = name.split(":")[0], int(name.split(":")[1])
        files = MODELS[self.model][0].items()
        entry = {key: x if key == "layout" else str(options.models.resolve() / x) for key, x in files}
        sweep = {"backend": "tensorrt", "precision": "fp16", "batch": self.batch, "plugins": "attached"}
        self._common = common = {
            "models": [{"name": self.model, **entry}],
            "dataset": {key: str(getattr(options, key).resolve()) for key in ("annotations", "images")},
            "sweep": sweep,
            "build": {"optimization_level": 1, "jobs": options.jobs},
            "timing": {"images": IMAGES},
        }
        self.variants: dict[str, dict[str, Any]] = {
            "fp16": {},
            "exported": {"sweep": {**sweep, "graph": "exported"}},
            "without_stem": {"sweep": {**sweep, "stem": "exported"}},
        }
        if self.batch > 1 and options.calibration:
            calibration = {"images": str(options.calibration.resolve())}
            self.variants["int8"] = {"sweep": {**sweep, "precision": "int8"}, "calibration": calibration}
        self._has_plain = name == CASES[0]
        self._now = Checkout(Path(__file__).parent.parent, folder / name / "now", caches / "now", common)
        self._before = Checkout(options.before, folder / name / "before", caches / "before", common)

    def plan(self, hardware: Hardware) -> list[list[Build]]:
        """Return the builds of each precision. They share a timing cache, and so their tactics."""
        plans = {
            key: Planner(load_experiment(self._common | x)).plan(hardware) for key, x in self.variants.items()
        }
        self._exported, groups = plans["exported"], dict[str, list[Build]]()
        for trial in (plan.trials[0] for plan in plans.values()):
            groups.setdefault(trial.engine.precision, []).append((trial.files, trial.engine))
        if self._has_plain:
            groups["fp16"].append(plain_build(self._exported.trials[0]))
        return list(groups.values())

    def fp32_ap(self) -> float | None:
        cpu = {"sweep": {"backend": "onnxruntime"}, "timing": {"samples": 1, "images": 1}}
        return self._now.run(**cpu).rows[0]["ap"] if "int8" in self.variants else None

    def adopt(self) -> None:
        engine = find_engine(self._exported.trials[0].engine)
        assert engine
        self._before.adopt(engine.path)

    def measure(self) -> dict[str, Any]:
        rows = {"before": self._before.run().rows[0], "int8": {}}
        rows |= {key: self._now.run(**changes).rows[0] for key, changes in self.variants.items()}
        return {
            "model": self.model,
            "batch": self.batch,
            **{f"{key}_ms": row.get("latency_p50_ms") for key, row in rows.items()},
            "plain_ms": run_in_child(time_plain, self._exported) if self._has_plain else None,
            **{f"{key}_ap": row.get("ap") for key, row in rows.items()},
            "int8_mac_share": rows["int8"].get("int8_mac_share"),
            "lifted": rows["fp16"]["lifted"],
            "disturbed": [key for key, row in rows.items() if row.get("disturbed")],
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


def record(out: Path, platform: Platform, row: dict[str, Any]) -> None:
    """The file keeps its other cases, if they are of the same GPU and versions."""
    where = {"device": platform.device, "versions": platform.facts}
    stored = json.loads(out.read_bytes()) if out.exists() else {}
    kept = stored["cases"] if where.items() <= stored.items() else []
    rows = [*{(x["model"], x["batch"]): x for x in (*kept, row)}.values()]
    write_json(out, {**where, "cases": rows, "missed": [text for x in rows for text in missed(x)]})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("models", type=Path, help="the folder with the files that MODELS names")
    parser.add_argument("annotations", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("calibration", type=Path, nargs="?", help="without these images, INT8 is left out")
    parser.add_argument("--before", type=checkout_path, required=True, help="a checkout of 0.3.0")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--jobs", type=int, default=1, help="how many builders work side by side")
    parser.add_argument("--cache", type=Path, help="keeps the engines for a later run")
    parser.add_argument("--out", type=Path, default=Path("results/reference/engines.json"))
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as folder:
        caches = (options.cache or Path(folder) / "caches").resolve()
        os.environ["HARNESS_CACHE"] = str(caches / "now")
        cases = [Case(name, options, Path(folder), caches) for name in options.cases]
        platform = probe("tensorrt")
        hardware = Hardware({"tensorrt": platform}, None, [])
        with children_mapping(partial(build_all, runtimes={}), options.jobs) as mapped:
            built = mapped(group for case in cases for group in case.plan(hardware))
            fp32_aps = [case.fp32_ap() for case in cases]  # While the engines are being built.
            for outcomes in built:
                print("builds:", ", ".join(outcomes), flush=True)
        list(map_in_threads(Case.adopt, cases))
        for case, fp32_ap in zip(cases, fp32_aps, strict=True):
            record(options.out, platform, {**case.measure(), "fp32_ap": fp32_ap, "build_jobs": options.jobs})
    print(text := options.out.read_text())
    sys.exit(bool(json.loads(text)["missed"]))


if __name__ == "__main__":
    main()
