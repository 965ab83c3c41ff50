"""Building and timing an engine with none of our code. Both are work for child processes."""

import math
import time
from collections.abc import Mapping, Sequence
from itertools import pairwise
from pathlib import Path
from statistics import median

import numpy as np

from harness.backends.base import HostName
from harness.support.arrays import Floats
from harness.support.console import Reporter


def build_plainly(jobs: Mapping[Path, tuple[bytes, bool, Sequence[Sequence[int]]]], report: Reporter) -> None:
    """Each engine has its graph, whether it is FP16, and the batches of its profiles. It needs 8.6 or 10."""
    import tensorrt as trt

    logger = trt.Logger()
    trt.init_libnvinfer_plugins(logger, "")
    builder = trt.Builder(logger)
    for path, (graph, half, profiles) in jobs.items():
        network, config = builder.create_network(1), builder.create_builder_config()
        parser = trt.OnnxParser(network, logger)
        assert parser.parse(graph), parser.get_error(0)
        config.builder_optimization_level = 0
        config.set_tactic_sources(0)
        config.clear_flag(trt.BuilderFlag.TF32)
        source = network.get_input(0)
        if half:
            config.set_flag(trt.BuilderFlag.FP16)
            source.dtype = network.get_output(0).dtype = trt.float16
        for batches in profiles:
            profile = builder.create_optimization_profile()
            profile.set_shape(source.name, *((batch, *tuple(source.shape)[1:]) for batch in batches))
            config.add_optimization_profile(profile)
        path.write_bytes(builder.build_serialized_network(network, config))


def bare_loop(job: tuple[Path, HostName | None, Floats, int], report: Reporter) -> dict[str, float]:
    """Return the milliseconds of one of many launches: by the host's clock, and between events."""
    from cuda.bindings import driver

    from harness.backends.tensorrt.library import Library
    from harness.backends.tensorrt.ready import load_plugins
    from harness.cuda.device import call

    path, host, image, launches = job
    library = Library("tensorrt")
    load_plugins(library, (), host)
    runtime = library.trt.Runtime(library.logger)
    engine = runtime.deserialize_cuda_engine(path.read_bytes())
    context, stream = engine.create_execution_context(), call(driver.cuStreamCreate, 1)
    pixels = np.ascontiguousarray(image[None])
    names = [*map(engine.get_tensor_name, range(engine.num_io_tensors))]
    context.set_input_shape(names[0], pixels.shape)
    for name in names:
        pointer = call(driver.cuMemAlloc, 4 * math.prod(context.get_tensor_shape(name)))
        context.set_tensor_address(name, int(pointer))
        if name == names[0]:
            call(driver.cuMemcpyHtoD, pointer, pixels.ctypes.data, pixels.nbytes)
    context.execute_async_v3(int(stream))
    call(driver.cuStreamBeginCapture, stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_GLOBAL)
    context.execute_async_v3(int(stream))
    graph = call(driver.cuGraphInstantiate, call(driver.cuStreamEndCapture, stream), 0)
    for _ in ("warm-up", "timed"):
        start = time.perf_counter()
        for _ in range(launches):
            driver.cuGraphLaunch(graph, stream)
        call(driver.cuStreamSynchronize, stream)
    mean = (time.perf_counter() - start) * 1000 / launches
    events = [call(driver.cuEventCreate, 0) for _ in range(launches)]
    for event in events:
        driver.cuGraphLaunch(graph, stream)
        driver.cuEventRecord(event, stream)
    call(driver.cuStreamSynchronize, stream)
    return {
        "clock": mean,
        "events": median(call(driver.cuEventElapsedTime, *pair) for pair in pairwise(events)),
    }
