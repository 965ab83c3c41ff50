"""Our NMS plugin beside TensorRT's EfficientNMS and torchvision, on the same boxes and scores.

Targets, on the synthetic input at each batch: at score 0.001, 20 times the faster of the two; at 0.25,
no slower than EfficientNMS. On yolov5n.onnx, at batch 16 and score 0.001: a fifth
of the time that the checkout `--before` takes. The exit status is 1 if one is missed.
"""

import argparse
import json
import os
import pickle
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from onnx import NodeProto, TensorProto, ValueInfoProto, helper

from benchmarks.checkout import checkout_path
from harness.backends.base import BuildOptions, EngineSpec, Platform, Profile
from harness.backends.gpu.context import Binding, output_bindings
from harness.backends.probing import probe
from harness.backends.tensorrt.build import engine_from_onnx
from harness.backends.tensorrt.engine import Engine
from harness.backends.tensorrt.library import Library
from harness.cuda.device import open_gpu
from harness.cuda.launcher import AttachedPlugin, Kernels, PluginOutputs
from harness.cuda.memory import DeviceBuffer, upload
from harness.cuda.program import Plugin
from harness.cuda.streams import CudaGraph, Event, Stream
from harness.data.images import image_file, read_image
from harness.graph.names import INPUT
from harness.graph.sessions import Session
from harness.models import zoo
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.passes.optimise import Optimisations, Optimiser
from harness.support.arrays import Floats
from harness.support.files import write_json
from harness.tasks.boxes.head import Head, Thresholds
from harness.tasks.boxes.kernels import nms_plugin
from harness.tasks.boxes.nms import nms
from harness.tasks.boxes.postprocess import AnyHead, plugin_from_head
from harness.tasks.boxes.table import table_candidates
from harness.tasks.boxes.yolo import decode_heads
from harness.tasks.preprocess import tensor_from_image

IMAGES, BATCHES, SCORES = 32, (1, 16, 32), (0.001, 0.25)
SAMPLES = 64


OLD_PLUGIN = """
import pathlib, pickle, sys
from harness.detect import head, postprocess
from harness.gpu import device, nvrtc
from harness.models import load_model
from harness.models.model import ModelFiles

table = load_model(ModelFiles(pathlib.Path(sys.argv[1]))).head
plugin = postprocess.plugin_from_head(table, head.Thresholds(float(sys.argv[2])))
cubin = nvrtc.cubin_from_program(plugin.program, tuple(map(int, sys.argv[3].split("."))))
sys.stdout.buffer.write(pickle.dumps((cubin, list(map(tuple, plugin.program.launches)))))
"""
"""Has 0.3.0 compile its `TableDecode` for a model."""


class Recorded(NamedTuple):
    """A network's outputs, as a plugin takes them."""

    head: AnyHead
    arrays: list[NDArray[Any]]


@dataclass
class Input:
    name: str
    boxes: Floats
    scores: Floats
    recorded: dict[str, Recorded] = field(default_factory=dict)
    """By the row's field for their time."""
    export: Path | None = None


def synthetic() -> Input:
    rng = np.random.default_rng(0)
    centre, half = rng.uniform(0, 640, (IMAGES, 25_200, 2)), rng.uniform(5, 100, (IMAGES, 25_200, 2))
    logits = rng.standard_normal((IMAGES, 25_200, 80), np.float32) * 2.6 - 14
    boxes = np.concatenate([centre - half, centre + half], axis=2).astype(np.float32)
    return Input("synthetic", boxes, 1 / (1 + np.exp(-logits)))


def from_model(name: str, folder: Path) -> Input:
    """`name` is a Darknet model of the zoo, or an ONNX file with a row for each cell."""
    files = ModelFiles(Path(name).resolve()) if name.endswith(".onnx") else zoo.MODELS[name].files()
    model = load_model(files)
    images = [read_image(image_file(path)) for path in sorted(folder.glob("*.jpg"))[:IMAGES]]
    tensor = np.stack([tensor_from_image(image, model.preprocess) for image in images])
    head, raw = model.head, Session(model.serialised()).run({INPUT: tensor})
    if isinstance(head, Head):
        boxes, scores, _ = zip(*(decode_heads(x, head, -1) for x in zip(*raw, strict=True)), strict=True)
        return Input(name, np.stack(boxes), np.stack(scores), {"yolo_decode_ms": Recorded(head, raw)})

    lifted = Optimiser(model, Optimisations(decoding=True)).apply(model.graph)
    levels = Session(lifted.graph.SerializeToString()).run({INPUT: tensor})
    packed = [np.pad(x.transpose(0, 2, 3, 1), [(0, 0)] * 3 + [(0, -x.shape[1] % 8)]) for x in levels]
    recorded = {
        "table_decode_ms": Recorded(head, raw),
        "level_decode_ms": Recorded(
            replace(lifted.head, packed=True), [np.array(x, "f2", order="C") for x in packed]
        ),
    }
    every = (table_candidates(x, head, Thresholds(-1))[0] for x in zip(*raw, strict=True))
    boxes, scores = zip(
        *((x.boxes[:: head.classes].copy(), x.scores.reshape(head.boxes, -1)) for x in every), strict=True
    )
    return Input(files.path.stem, np.stack(boxes), np.stack(scores), recorded, files.path)


class OnDevice:
    """Arrays with a row for each image, on the GPU."""

    def __init__(self, arrays: Sequence[NDArray[Any]], stream: Stream) -> None:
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


def time_before(
    checkout: Path, case: Input, thresholds: Thresholds, platform: Platform, data: OnDevice, stream: Stream
) -> dict[int, float]:
    """Return the earlier release's time at each batch. Its results must be the same."""
    arguments = [str(case.export), str(thresholds.score), platform.details["compute_capability"]]
    environment = {**os.environ, "PYTHONPATH": str(checkout)}
    compiled = subprocess.check_output(
        [sys.executable, "-c", OLD_PLUGIN, *arguments], cwd=checkout, env=environment
    )
    kernels, plugin = (
        Kernels(*pickle.loads(compiled)),
        plugin_from_head(case.recorded["table_decode_ms"].head, thresholds),
    )

    def time(batch: int) -> float:
        outputs, workspace = PluginOutputs(plugin, batch), DeviceBuffer(batch * plugin.workspace_bytes)
        rest = [*outputs.pointers, workspace.pointer]
        ms = median_ms(lambda inputs: kernels.enqueue([*inputs, *rest], batch, stream), data, batch, stream)
        np.testing.assert_equal(outputs.read(stream), time_plugin(plugin, data, batch, stream)[1])
        return ms

    return {batch: time(batch) for batch in BATCHES}


def efficient_nms(
    inputs: list[str], thresholds: Thresholds, centres: bool = False
) -> tuple[NodeProto, list[ValueInfoProto]]:
    names = ["counts", "boxes", "scores", "classes"]
    node = helper.make_node(
        "EfficientNMS_TRT",
        inputs,
        names,
        score_threshold=thresholds.score,
        iou_threshold=thresholds.iou,
        max_output_boxes=thresholds.max_detections,
        background_class=-1,
        score_activation=0,
        class_agnostic=0,
        box_coding=int(centres),
    )
    types = (TensorProto.INT32, TensorProto.FLOAT, TensorProto.FLOAT, TensorProto.INT32)
    outputs = [
        helper.make_tensor_value_info(name, kind, None) for name, kind in zip(names, types, strict=True)
    ]
    return node, outputs


def build_efficient_nms(library: Library, platform: Platform, case: Input, thresholds: Thresholds) -> Engine:
    inputs = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", *array.shape[1:]])
        for name, array in (("all_boxes", case.boxes), ("all_scores", case.scores))
    ]
    node, outputs = efficient_nms([item.name for item in inputs], thresholds)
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


def measure(
    case: Input, library: Library, platform: Platform, before: Path | None, stream: Stream
) -> Iterator[dict[str, Any]]:
    data = OnDevice([case.boxes, case.scores], stream)
    raw = {key: OnDevice(x.arrays, stream) for key, x in case.recorded.items()}
    for score in SCORES:
        thresholds = Thresholds(score)
        plugin, engine = (
            nms_plugin(*case.scores.shape[1:], thresholds),
            build_efficient_nms(library, platform, case, thresholds),
        )
        expected = nms(case.boxes[-1], case.scores[-1], thresholds)
        earlier = (
            before
            and case.export
            and time_before(before, case, thresholds, platform, raw["table_decode_ms"], stream)
        )
        for batch in BATCHES:
            ms, (counts, boxes, _, _) = time_plugin(plugin, data, batch, stream)
            np.testing.assert_array_equal(boxes[-1, : counts[-1, 0]], expected.boxes)
            row = {"input": case.name, "batch": batch, "score": score, "harness_ms": ms}
            row["efficient_nms_ms"] = time_engine(engine, case, plugin, data, batch, stream)
            row["candidates"] = float(np.median((case.scores > score).sum(axis=(1, 2))))
            for key, (head, _) in case.recorded.items():
                row[key] = time_plugin(plugin_from_head(head, thresholds), raw[key], batch, stream)[0]
            if earlier:
                row["before_ms"] = earlier[batch]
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
    if row["input"] != "synthetic":
        aimed = (row["input"], row["batch"], row["score"]) == ("yolov5n", 16, 0.001) and "before_ms" in row
        return not aimed or 5 * row["table_decode_ms"] <= row["before_ms"]
    if row["score"] == 0.25:
        return bool(row["harness_ms"] <= row["efficient_nms_ms"])
    return bool(20 * row["harness_ms"] <= min(row["efficient_nms_ms"], row["torchvision_ms"]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, required=True, help="a folder of at least 32 JPEG files")
    parser.add_argument(
        "--models",
        nargs="*",
        default=["yolov3-tiny", "yolo-fastest-1.1"],
        help="Darknet models of the zoo, or ONNX files",
    )
    parser.add_argument("--before", type=checkout_path, help="a checkout of 0.3.0, to time on the ONNX files")
    parser.add_argument("--torch-python", default=sys.executable, help="a Python that has torchvision")
    parser.add_argument("--out", type=Path, default=Path("results/reference/postprocess.json"))
    options = parser.parse_args()

    platform, library = probe("tensorrt"), Library("tensorrt")
    open_gpu()
    inputs = [synthetic(), *(from_model(name, options.images) for name in options.models)]
    stream = Stream()
    cases = [row for case in inputs for row in measure(case, library, platform, options.before, stream)]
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
    sys.exit(not all(map(meets_target, cases)))


if __name__ == "__main__":
    main()
