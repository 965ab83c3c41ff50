"""Making masks from a model's real outputs: our kernel beside the same steps in plain PyTorch.

Both start from the kept boxes and FP32 outputs on the device. Ours ends in COCO's run lengths, and PyTorch
in a boolean image for each box. Target: 10 times as fast. The exit status is 1 if that is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from hotcoco import mask as rle

from harness.backends.base import Pipeline
from harness.backends.gpu.platform import gpu_platform
from harness.cuda.device import open_gpu
from harness.cuda.launcher import AttachedPlugin, load_program
from harness.cuda.memory import upload
from harness.cuda.streams import CudaGraph, Event, lasting_stream
from harness.data.images import image_file, read_image
from harness.graph.names import INPUT
from harness.graph.sessions import Session
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.support.files import write_json
from harness.tasks.boxes.head import Thresholds
from harness.tasks.boxes.kernels import hold_program
from harness.tasks.boxes.postprocess import detections_with_rows
from harness.tasks.carried import carried_values
from harness.tasks.preprocess import tensor_from_image

SCORES, BATCHES, IMAGES, TARGET = (0.001, 0.25), (1, 16), 192, 10


def ours(pipeline: Pipeline, outputs: list[Any], images: list[Any]) -> dict[str, float]:
    """The GPU is held while each sample is enqueued, as it is busy with the network in a trial."""
    stream, batch, hold = lasting_stream(0), pipeline.batch, load_program(hold_program(0.2))
    attached, start, end = AttachedPlugin(pipeline.plugin, batch), Event(), Event()
    samples, details = [], []
    for first in range(0, len(images), batch):
        mappings = pipeline.mappings(images[first : first + batch])
        given = [x[first : first + batch] for x in outputs] + [mappings[..., :2].swapaxes(0, 1).copy()]
        *heads, mapping = [upload(array, stream) for array in given]
        steps = attached.steps([x.pointer for x in heads], [mapping.pointer], stream)
        boxes, masks = (CudaGraph(stream, step) for step in steps)
        for turn in range(4):  # The first warms up.
            hold.enqueue([0], 1, stream)
            boxes.launch()
            start.record(stream)
            masks.launch()
            end.record(stream)
            samples += [end.ms_since(start)][:turn]
        arrays = attached.outputs.read(stream)
        details += [*pipeline.task.read_plugin(arrays[5:], arrays[0].ravel(), mappings)]
    return {
        "ms": statistics.median(samples),
        "masks_an_image": len(details) / len(images),
        "bytes_an_image": sum(len(x["counts"]) for x in details) / len(images),
        "pixels": sum(int(rle.area(pipeline.task.as_coco(x))) for x in details),
    }


def write_for_torch(pipeline: Pipeline, outputs: list[Any], images: list[Any], path: Path) -> None:
    head, arrays, places = pipeline.head, {}, []
    for n, (image, *raw) in enumerate(zip(images, *outputs, strict=True)):
        (found, rows), mapping = (
            detections_with_rows(raw, head, pipeline.thresholds),
            pipeline.mappings([image]),
        )
        arrays[f"prototypes{n}"], arrays[f"coefficients{n}"] = (
            raw[head.carried.maps],
            carried_values(raw, head, rows),
        )
        arrays[f"boxes{n}"] = (found.boxes - mapping[0]) * mapping[1]
        (height, width, _), cell = image.shape, pipeline.preprocess.width / raw[head.carried.maps].shape[2]
        left, top, across, down = pipeline.preprocess.place(width, height)
        places.append([*(round(x / cell) for x in (left, top, left + across, top + down)), width, height])
    np.savez(path, places=places, **arrays)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="an ONNX export with prototypes")
    parser.add_argument("images", type=Path, help=f"a folder of at least {IMAGES}")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has PyTorch for CUDA")
    parser.add_argument("--out", type=Path, default=Path("results/reference/masks.json"))
    options = parser.parse_args()

    model = load_model(ModelFiles(options.model))
    images = [read_image(image_file(path)) for path in sorted(options.images.iterdir())[:IMAGES]]
    session = Session(model.serialised())
    raw = [session.run({INPUT: tensor_from_image(image, model.preprocess)[None]}) for image in images]
    outputs, cases, jobs = [*map(np.concatenate, zip(*raw, strict=True))], [], []
    open_gpu()
    with tempfile.TemporaryDirectory() as folder:
        for score, batch in product(SCORES, BATCHES):
            pipeline = Pipeline(model.preprocess, model.head, Thresholds(score), batch)
            if not (path := Path(folder) / f"{score}.npz").exists():
                write_for_torch(pipeline, outputs, images, path)
            cases.append({"score": score, "batch": batch, **ours(pipeline, outputs, images)})
            jobs.append((str(path), batch))
        program = Path(__file__).with_name("torch_masks.py")
        theirs = json.loads(subprocess.check_output([options.torch_python, program, json.dumps(jobs)]))
    for case, other in zip(cases, theirs["cases"], strict=True):
        case |= {"torch_ms": other["ms"], "torch_pixels": other["pixels"], "times": other["ms"] / case["ms"]}
    platform = gpu_platform("", {"torch": theirs["torch"]})
    facts = {
        "device": platform.device,
        "versions": platform.facts,
        "model": options.model.name,
        "images": len(images),
    }
    write_json(options.out, {**facts, "cases": cases})
    print(options.out.read_text())
    sys.exit(any(case["times"] < TARGET for case in cases))


if __name__ == "__main__":
    main()
