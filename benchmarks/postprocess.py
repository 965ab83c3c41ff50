"""Our NMS plugin beside TensorRT's EfficientNMS and torchvision, on the same boxes and scores.

Targets, on the synthetic input at batch 1 and 32: at score 0.001, 20 times the faster of the two; at 0.25,
no slower than EfficientNMS. The exit status is 1 if one is missed.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
from onnx import TensorProto, helper

from harness.backends.base import BuildOptions, EngineSpec, Platform, Profile
from harness.backends.gpu.context import Binding, output_bindings
from harness.backends.probing import probe
from harness.backends.tensorrt.build import engine_from_onnx
from harness.backends.tensorrt.engine import Engine
from harness.backends.tensorrt.library import Library
from harness.cuda.device import open_gpu
from harness.cuda.launcher import AttachedPlugin, PluginOutputs
from harness.cuda.memory import upload
from harness.cuda.program import Plugin
from harness.cuda.streams import CudaGraph, Event, Stream
from harness.data.images import image_file, read_image
from harness.models import zoo
from harness.models.formats import load_model
from harness.support.arrays import Floats
from harness.support.files import write_json
from harness.tasks.boxes.head import Head, Thresholds
from harness.tasks.boxes.kernels import nms_plugin, yolo_plugin
from harness.tasks.boxes.nms import nms
from harness.tasks.boxes.yolo import decode_heads
from harness.tasks.preprocess import tensor_from_image

IMAGES, BATCHES, SCORES = 32, (1, 32), (0.001, 0.25)
SAMPLES = 64


@dataclass
class Input:
    name: str
    boxes: Floats
    scores: Floats
    head: Head | None = None
    raw: list[Floats] = field(default_factory=list)


def synthetic() -> Input:
    rng = np.random.default_rng(0)
    centre, half = rng.uniform(0, 640, (IMAGES, 25_200, 2)), rng.uniform(5, 100, (IMAGES, 25_200, 2))
    logits = rng.standard_normal((IMAGES, 25_200, 80), np.float32) * 2.6 - 14
    boxes = np.concatenate([centre - half, centre + half], axis=2).astype(np.float32)
    return Input("synthetic", boxes, 1 / (1 + np.exp(-logits)))


def from_model(name: str, folder: Path) -> Input:
    import onnxruntime

    model = load_model(zoo.MODELS[name].files())
    images = [read_image(image_file(path)) for path in sorted(folder.glob("*.jpg"))[:IMAGES]]
    tensor = np.stack([tensor_from_image(image, model.preprocess) for image in images])
    raw = onnxruntime.InferenceSession(model.graph.SerializeToString()).run(None, {"input": tensor})
    boxes, scores, _ = zip(
        *(decode_heads(heads, model.head, -1) for heads in zip(*raw, strict=True)), strict=True
    )
    return Input(name, np.stack(boxes), np.stack(scores), model.head, raw)


class OnDevice:
    """Arrays with a row for each image, on the GPU."""

    def __init__(self, arrays: Sequence[Floats], stream: Stream) -> None:
        self._buffers = [upload(array, stream) for array in arrays]

    def batches(self, batch: int) -> Iterator[list[int]]:
        for first in range(0, IMAGES, batch):
            yield [buffer.pointer + first * buffer.size // IMAGES for buffer in self._buffers]


def median_ms(enqueue: Callable[[list[int]], None], data: OnDevice, batch: int, stream: Stream) -> float:
    """Time CUDA graphs in turn over all the images, so that a batch of 1 is not read from the L2 cache."""
    enqueue(next(data.batches(batch)))
    graphs = [CudaGraph(stream, partial(enqueue, pointers)) for pointers in data.batches(batch)]
    graphs *= SAMPLES // len(graphs)
    events = [(Event(), Event()) for _ in graphs]
    for _ in range(2):  # The first pass warms up.
        for graph, (start, end) in zip(graphs, events, strict=True):
            start.record(stream)
            graph.launch()
            end.record(stream)
    return statistics.median(end.ms_since(start) for start, end in events)


def time_plugin(plugin: Plugin, data: OnDevice, batch: int, stream: Stream) -> tuple[float, list[Any]]:
    attached = AttachedPlugin(plugin, batch)
    ms = median_ms(partial(attached.enqueue, stream=stream), data, batch, stream)
    return ms, attached.outputs.read(stream)


def build_efficient_nms(library: Library, platform: Platform, case: Input, thresholds: Thresholds) -> Engine:
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *array.shape[1:]])
        for name, array in (("all_boxes", case.boxes), ("all_scores", case.scores))
    ]
    names = ["counts", "boxes", "scores", "classes"]
    node = helper.make_node(
        "EfficientNMS_TRT",
        [item.name for item in inputs],
        names,
        score_threshold=thresholds.score,
        iou_threshold=thresholds.iou,
        max_output_boxes=thresholds.max_detections,
        background_class=-1,
        score_activation=0,
        class_agnostic=0,
        box_coding=0,
    )
    types = (TensorProto.INT32, TensorProto.FLOAT, TensorProto.FLOAT, TensorProto.INT32)
    outputs = [
        helper.make_tensor_value_info(name, kind, None) for name, kind in zip(names, types, strict=True)
    ]
    graph = helper.make_graph([node], "efficient_nms", inputs, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    spec = EngineSpec(platform, "", "fp32", Profile(1, 1, IMAGES), BuildOptions(None, 0, timing_cache=False))
    return Engine(library, engine_from_onnx(library, model.SerializeToString(), spec))


def time_engine(
    engine: Engine, case: Input, plugin: Plugin, data: OnDevice, batch: int, stream: Stream
) -> float:
    outputs = PluginOutputs(plugin, batch)

    def enqueue(pointers: list[int]) -> None:
        boxes = Binding("all_boxes", (batch, *case.boxes.shape[1:]), "float32", pointers[0])
        scores = Binding("all_scores", (batch, *case.scores.shape[1:]), "float32", pointers[1])
        engine.bind([boxes, scores], output_bindings(plugin, outputs, batch))
        engine.enqueue(stream)

    return median_ms(enqueue, data, batch, stream)


def measure(case: Input, library: Library, platform: Platform, stream: Stream) -> Iterator[dict[str, Any]]:
    data, raw = OnDevice([case.boxes, case.scores], stream), OnDevice(case.raw, stream)
    for score in SCORES:
        thresholds = Thresholds(score)
        plugin, engine = (
            nms_plugin(*case.scores.shape[1:], thresholds),
            build_efficient_nms(library, platform, case, thresholds),
        )
        expected = nms(case.boxes[-1], case.scores[-1], thresholds)
        for batch in BATCHES:
            ms, (counts, boxes, _, _) = time_plugin(plugin, data, batch, stream)
            np.testing.assert_array_equal(boxes[-1, : counts[-1, 0]], expected.boxes)
            row = {"input": case.name, "batch": batch, "score": score, "harness_ms": ms}
            row["efficient_nms_ms"] = time_engine(engine, case, plugin, data, batch, stream)
            row["candidates"] = float(np.median((case.scores > score).sum(axis=(1, 2))))
            if case.head:
                row["yolo_decode_ms"] = time_plugin(yolo_plugin(case.head, thresholds), raw, batch, stream)[0]
            print(row, file=sys.stderr)
            yield row


def time_torchvision(python: str, inputs: list[Input]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        jobs = []
        for case in inputs:
            np.savez(path := Path(folder) / f"{case.name}.npz", boxes=case.boxes, scores=case.scores)
            jobs += [(str(path), batch, vars(Thresholds(score))) for score, batch in product(SCORES, BATCHES)]
        script = Path(__file__).with_name("torchvision_nms.py")
        timed: dict[str, Any] = json.loads(subprocess.check_output([python, script, json.dumps(jobs)]))
    return timed


def meets_target(row: dict[str, Any]) -> bool:
    if row["score"] == 0.25:
        return bool(row["harness_ms"] <= row["efficient_nms_ms"])
    return bool(20 * row["harness_ms"] <= min(row["efficient_nms_ms"], row["torchvision_ms"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True, help="a folder of at least 32 JPEG files")
    parser.add_argument("--models", nargs="*", default=["yolov3-tiny", "yolo-fastest-1.1"])
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has torchvision")
    parser.add_argument("--out", type=Path, default=Path("results/reference/postprocess.json"))
    options = parser.parse_args()

    platform, library = probe("tensorrt"), Library("tensorrt")
    open_gpu()
    library.trt.init_libnvinfer_plugins(library.logger, "")
    inputs = [synthetic(), *(from_model(name, options.images) for name in options.models)]
    stream = Stream()
    cases = [row for case in inputs for row in measure(case, library, platform, stream)]
    torchvision = time_torchvision(options.torch_python, inputs)
    for row, ms in zip(cases, torchvision.pop("ms"), strict=True):
        row["torchvision_ms"] = ms
    write_json(
        options.out,
        {"device": platform.device, "versions": {**platform.facts, **torchvision}, "cases": cases},
    )

    for row in cases:
        ratios = [row[name] / row["harness_ms"] for name in ("efficient_nms_ms", "torchvision_ms")]
        print("{input:<18} batch {batch:<3} score {score:<6} {harness_ms:.4f} ms".format(**row), end="")
        print("  {:.1f}x EfficientNMS  {:.1f}x torchvision".format(*ratios))
    sys.exit(not all(meets_target(row) for row in cases if row["input"] == "synthetic"))


if __name__ == "__main__":
    main()
