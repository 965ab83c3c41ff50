"""Finding a plugin host that works here, by building and running a tiny engine with it in a child."""

from typing import get_args

import numpy as np

from harness.backends.base import BuildOptions, Embedded, EngineSpec, HostName, Pipeline, Platform, Profile
from harness.backends.tensorrt.hosts import check_host
from harness.graph.builder import GraphBuilder
from harness.support.child import ChildOptions, TimeLimit, run_in_child
from harness.support.console import Reporter, progress
from harness.support.errors import HarnessError, InputError
from harness.support.files import cache_dir, content_key, plugin_sources
from harness.tasks.boxes.head import Head, Thresholds, YoloGrid
from harness.tasks.boxes.kernels import yolo_plugin
from harness.tasks.boxes.yolo import yolo_detections
from harness.tasks.preprocess import Preprocess, image_boxes, tensor_from_image

_LIMIT = TimeLimit(900)


def find_plugin_host(platform: Platform, test: bool = True) -> HostName:
    """Return the first host that passes, or raise with what is wrong with each. A pass is remembered.

    Without `test`, one that has what it needs counts as passing.
    """
    reasons = []
    for host in get_args(HostName):
        passed = cache_dir("hosts") / f"{content_key(platform, host, plugin_sources())}.passed"
        try:
            check_host(host, platform)
            if test and not passed.exists():
                with progress("Testing plugins inside an engine"):
                    run_in_child(
                        _self_test, (platform, host), passed.with_suffix(".log"), options=ChildOptions(_LIMIT)
                    )
            if test:
                passed.touch()
        except HarnessError as error:
            reasons.append(str(error))
        else:
            found: HostName = host
            return found
    raise InputError(f"plugins cannot run inside an engine here: {'; '.join(reasons)}")


def _self_test(job: tuple[Platform, HostName], report: Reporter) -> None:
    """The network only stacks two copies of its input, so the result must be the reference's exactly."""
    from harness.backends.tensorrt.backend import TensorRT

    platform, host = job
    head = Head((YoloGrid(8, 8, 1, 1, ((4, 4),)),), classes=1)
    pipeline = Pipeline(Preprocess(8, 8), head, Thresholds(max_detections=20), batch=2)
    graph = GraphBuilder(pipeline.preprocess.shape)
    graph.add_output(graph.concat(graph.input, graph.input))
    embedded = Embedded(host, yolo_plugin(head, pipeline.thresholds))
    options = BuildOptions(optimization_level=0, timing_cache=False)
    spec = EngineSpec(platform, "", "fp32", Profile(1, 2, 4), options, embedded)
    backend = TensorRT(platform.backend)
    detector = backend.open(backend.build(graph.model.SerializeToString(), spec), spec, pipeline)

    images = list(np.random.default_rng(0).integers(0, 256, (2, 8, 8, 3), np.uint8))
    for image, found in zip(images, detector.detect(images), strict=True):
        raw = np.concatenate([tensor_from_image(image, pipeline.preprocess)] * 2)
        corners, *rest = yolo_detections([raw], head, pipeline.thresholds)
        if not all(map(np.array_equal, found, (image_boxes(corners, pipeline.preprocess, 8, 8), *rest))):
            raise HarnessError(f"the {host} host's self-test gave wrong detections")
