"""From JPEG files to AP with a built FP16 engine at batch 32: harness beside a plain loop.

The data set is repeated under new ids up to 5,000 images. The plain loop is OpenCV, the same engine,
OpenCV's NMS and pycocotools. Targets: 10 times faster, AP within 0.002, and under 4 GB of host memory.
The exit status is 1 if one is missed.
"""

import argparse
import json
import math
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter
from typing import Any

import numpy as np

from benchmarks.memory import peak_memory_gb
from benchmarks.planning import make_plan
from harness.backends.engine_cache import build_engine
from harness.backends.table import load_runtime
from harness.data.dataset import load_dataset
from harness.experiment.loading import experiment_from_options
from harness.planning.plan import PlannedTrial
from harness.support.child import run_in_child
from harness.support.console import Reporter
from harness.support.files import write_json
from harness.support.machine import cpu_name, usable_cores
from harness.tasks.boxes.evaluation import rows_from_table, table_from_detections
from harness.tasks.boxes.matching import match
from harness.tasks.boxes.scores import scores_from_matches

BATCH = 32


@dataclass
class Job:
    trial: PlannedTrial
    engine: Path
    annotations: Path
    images: Path


def write_repeated(source: Path, count: int, target: Path) -> None:
    content, boxes = json.loads(source.read_bytes()), defaultdict(list)
    for box in content["annotations"]:
        boxes[box["image_id"]].append(box)
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    for index in range(count):
        image = content["images"][index % len(content["images"])]
        images.append({**image, "id": index + 1})
        for box in boxes[image["id"]]:
            annotations.append({**box, "id": len(annotations) + 1, "image_id": index + 1})
    target.write_text(json.dumps({"info": {}, **content, "images": images, "annotations": annotations}))


def with_harness(job: Job, report: Reporter) -> dict[str, float]:
    trial = job.trial
    detector = load_runtime("tensorrt").open(job.engine.read_bytes(), trial.engine, trial.pipeline)
    start = perf_counter()
    dataset = load_dataset(job.annotations, job.images)
    checked = perf_counter()
    found = [batch for (batch,) in detector.detect_files(dataset.files, [trial.pipeline])]
    detections = table_from_detections(found, trial.categories, 0)
    detected = perf_counter()
    ap = scores_from_matches(match(dataset.annotations, rows_from_table(dataset.annotations, detections)))[
        "ap"
    ]
    end = perf_counter()
    seconds = {
        "total_s": end - start,
        "check_s": checked - start,
        "detect_s": detected - checked,
        "score_s": end - detected,
    }
    return {
        **seconds,
        "ap": ap,
        "detections": len(detections),
        "gpu_decoded": detector.gpu_decoded,
        "memory_gb": peak_memory_gb(),
    }


def plain_detections(heads: list[Any], trial: PlannedTrial, width: int, height: int) -> list[list[float]]:
    import cv2

    head, limits, (_, net_height, net_width) = (
        trial.pipeline.head,
        trial.pipeline.thresholds,
        trial.pipeline.preprocess.shape,
    )
    boxes, scores, labels = [], [], []
    for raw, grid in zip(heads, head.grids, strict=True):
        raw = raw.reshape(len(grid.anchors), -1, grid.rows, grid.columns)
        anchor, row, column = np.nonzero(1 / (1 + np.exp(-raw[:, 4])) > limits.score)
        values = raw[anchor, :, row, column]
        active = 1 / (1 + np.exp(-values))
        size = np.exp(values[:, 2:4]) * np.array(grid.anchors)[anchor] / (net_width, net_height)
        centre = (np.stack([column, row], 1) + active[:, :2]) / (grid.columns, grid.rows)
        table = active[:, 4:5] * active[:, 5:]
        box, label = np.nonzero(table > limits.score)
        boxes.append(np.hstack([centre - size / 2, size])[box] * (width, height, width, height))
        scores.append(table[box, label])
        labels.append(label)
    box, score, label = map(np.concatenate, (boxes, scores, labels))
    kept = np.array(cv2.dnn.NMSBoxesBatched(box, score, label, limits.score, limits.iou), int)[
        : limits.max_detections
    ]
    low, high = (corner.clip(0, (width, height)) for corner in (box[kept, :2], box[kept, :2] + box[kept, 2:]))
    return np.column_stack([low, high - low, score[kept], np.array(trial.categories)[label[kept]]]).tolist()


def with_plain_loop(job: Job, report: Reporter) -> dict[str, float]:
    import cv2
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    from harness.backends.gpu.context import Binding
    from harness.backends.tensorrt.engine import Engine
    from harness.backends.tensorrt.library import Library
    from harness.cuda.device import open_gpu
    from harness.cuda.memory import MirroredBuffer
    from harness.cuda.streams import Stream

    open_gpu()
    task, stream, engine = job.trial.pipeline, Stream(), Engine(Library("tensorrt"), job.engine.read_bytes())
    shapes = [(BATCH, *shape) for shape in (task.preprocess.shape, *task.head.shapes)]
    buffers = [MirroredBuffer(4 * math.prod(shape)) for shape in shapes]
    names = ["input", *(f"head{index}" for index in range(len(shapes) - 1))]
    bindings = [
        Binding(name, shape, "float32", buffer.pointer)
        for name, shape, buffer in zip(names, shapes, buffers, strict=True)
    ]
    engine.bind(bindings[:1], bindings[1:])
    tensor, *heads = (
        buffer.host.view(np.float32).reshape(shape) for buffer, shape in zip(buffers, shapes, strict=True)
    )
    _, height, width = task.preprocess.shape

    start = perf_counter()
    truth, found = COCO(job.annotations), []
    for first in range(0, len(truth.imgs), BATCH):
        records = truth.dataset["images"][first : first + BATCH]
        for slot, record in enumerate(records):
            image = cv2.imread(str(job.images / record["file_name"]))
            # cv2.resize does not align corners, as Darknet does.
            scale = np.array(
                [[(width - 1) / (image.shape[1] - 1), 0, 0], [0, (height - 1) / (image.shape[0] - 1), 0]]
            )
            resized = cv2.warpAffine(image, scale, (width, height), borderMode=cv2.BORDER_REPLICATE)
            tensor[slot] = cv2.dnn.blobFromImage(resized, 1 / 255, swapRB=True)[0]
        buffers[0].upload(stream)
        engine.enqueue(stream)
        for buffer in buffers[1:]:
            buffer.download(stream)
        stream.synchronize()
        for slot, record in enumerate(records):
            rows = plain_detections(
                [raw[slot] for raw in heads], job.trial, record["width"], record["height"]
            )
            found += [
                {"image_id": record["id"], "bbox": row[:4], "score": row[4], "category_id": int(row[5])}
                for row in rows
            ]
    detected = perf_counter()
    report("pycocotools", 0, 0)
    evaluation = COCOeval(truth, truth.loadRes(found), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    end = perf_counter()
    seconds = {"total_s": end - start, "detect_s": detected - start, "score_s": end - detected}
    return {
        **seconds,
        "ap": float(evaluation.stats[0]),
        "detections": len(found),
        "memory_gb": peak_memory_gb(),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--set", action="append", default=[], metavar="a.b=v", help="as for `harness run`")
    parser.add_argument("--out", type=Path, default=Path("results/reference/scoring.json"))
    options = parser.parse_args()

    sweep = {"backend": "tensorrt", "precision": "fp16", "batch": BATCH, "plugins": "attached"}
    sweep["graph"] = "exported"  # The plain loop feeds the same engine, and has no stem to put before it.
    dataset = {"annotations": options.annotations, "images": options.images}
    (trial,) = make_plan(
        experiment_from_options("yolov3-tiny", {}, options.set, sweep=sweep, dataset=dataset)
    ).trials
    engine = run_in_child(build_engine, (trial.files, trial.engine))
    with tempfile.TemporaryDirectory() as folder:
        job = Job(trial, engine.path, Path(folder) / "repeated.json", options.images)
        write_repeated(options.annotations, options.count, job.annotations)
        ours = run_in_child(with_harness, job)
        print("harness:", ours, flush=True)
        plain = run_in_child(
            with_plain_loop, job, report=lambda step, *_: print(f"plain loop: {step}", flush=True)
        )
        print("plain loop:", plain)

    platform, speedup = trial.engine.platform, plain["total_s"] / ours["total_s"]
    machine = {
        "device": platform.device,
        "cpu": cpu_name(),
        "cores": usable_cores(),
        "versions": platform.facts,
    }
    settings = {
        "model": trial.trial.model,
        "images": options.count,
        "profile": trial.trial.profile,
        **trial.record.build,
    }
    write_json(options.out, {**machine, **settings, "harness": ours, "plain": plain, "speedup": speedup})
    print(f"{speedup:.1f} times faster")
    sys.exit(not (speedup >= 10 and abs(ours["ap"] - plain["ap"]) <= 0.002 and ours["memory_gb"] < 4))


if __name__ == "__main__":
    from benchmarks import scoring  # Child processes cannot import functions of __main__.

    scoring.main()
