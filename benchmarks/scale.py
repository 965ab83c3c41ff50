"""A report of 3,000 trials, and `harness score --interval` on 50,000 images with 100 detections each.

Targets: the report within 180 s, with no figure over 9 inches tall; the scoring under 2.5 GB. The exit status
is 1 if one is missed. The trials are copies of two real ones under other names, and the boxes are random.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import PIL.Image

import harness
from harness.results import store
from harness.support.files import write_json
from harness.support.machine import cpu_name, usable_cores

MODELS, BATCHES = 100, 15
IMAGES, OBJECTS, DETECTIONS, CLASSES = 50_000, 7, 100, 80


def measured(*arguments: object) -> dict[str, float]:
    """Return a command's time, and the peak memory of its largest process."""
    start = time.perf_counter()
    process = subprocess.Popen([sys.executable, "-m", "harness", *map(str, arguments)])
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"harness {arguments[0]} failed")
    return {"seconds": time.perf_counter() - start, "memory_gb": usage.ru_maxrss * 1024 / 1e9}


def report(folder: Path) -> dict[str, float]:
    experiment = {
        "models": "shapes-tiny",
        "dataset": {"name": "shapes", "limit": 100},
        "sweep": {"backend": "onnxruntime", "precision": ["fp32", "fp16"]},
    }
    real, names = harness.run(experiment, folder, report=False)["trial"], []
    for model, batch, source in product(range(MODELS), range(1, BATCHES + 1), real):
        names.append(f"{len(names):020}")
        trial = shutil.copytree(store.trial_folder(folder, source), store.trial_folder(folder, names[-1]))
        sizes = dict.fromkeys(("batch", "profile_min", "profile_opt", "profile_max"), batch)
        store.write_record(trial, replace(store.read_record(trial), model=f"model{model}", **sizes))
    store.write_manifest(folder, "scale", names)
    costs = measured("report", folder)
    pictures = [PIL.Image.open(path) for path in folder.glob("report/figures/*.png")]
    tallest = max(picture.height / picture.info["dpi"][1] for picture in pictures)
    return {"trials": len(names), **costs, "pages": len(pictures), "tallest_inches": tallest}


def score(folder: Path) -> dict[str, float]:
    """Half of the detections lie near an object of their class. Numbers have all their digits."""
    rng, boxes = np.random.default_rng(0), []
    with (found := folder / "found.json").open("w") as file:
        for image in range(IMAGES):
            objects, labels = rng.uniform(10, 300, (OBJECTS, 4)), rng.integers(1, CLASSES + 1, OBJECTS)
            boxes += [
                {"image_id": image, "category_id": label, "bbox": box}
                for label, box in zip(labels.tolist(), objects.tolist(), strict=True)
            ]
            near = rng.integers(0, OBJECTS, DETECTIONS)
            guesses = objects[near] * rng.uniform(0.85, 1.15, (DETECTIONS, 4))
            classes = np.where(rng.random(DETECTIONS) < 0.5, labels[near], rng.integers(1, CLASSES + 1))
            records = [
                {"image_id": image, "category_id": label, "bbox": box, "score": value}
                for label, box, value in zip(
                    classes.tolist(), guesses.tolist(), rng.random(DETECTIONS).tolist(), strict=True
                )
            ]
            file.write(("," if image else "[") + json.dumps(records)[1:-1])
        file.write("]")
    images, categories = ([{"id": n} for n in ids] for ids in (range(IMAGES), range(1, CLASSES + 1)))
    truth = folder / "truth.json"
    truth.write_text(json.dumps({"images": images, "annotations": boxes, "categories": categories}))
    size = {"images": IMAGES, "detections": IMAGES * DETECTIONS, "file_gb": found.stat().st_size / 1e9}
    return {**size, **measured("score", truth, found, "--interval")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("results/reference/scale.json"))
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as temporary:
        reported, scored = report(Path(temporary, "results")), score(Path(temporary))
    write_json(options.out, {"cpu": cpu_name(), "cores": usable_cores(), "report": reported, "score": scored})
    print(options.out.read_text())
    sys.exit(reported["seconds"] > 180 or reported["tallest_inches"] > 9.01 or scored["memory_gb"] >= 2.5)


if __name__ == "__main__":
    main()
