"""ONNX to a serialised engine."""

from pathlib import Path
from typing import Any

from filelock import FileLock

from harness.backends.base import EngineSpec
from harness.backends.tensorrt.calibrator import entropy_calibrator
from harness.backends.tensorrt.library import Library
from harness.cuda.program import PACKED_FP16, TENSOR_TYPES
from harness.passes.precisions import PRECISIONS
from harness.support.cache_checksums import read_entry, write_entry
from harness.support.errors import HarnessError
from harness.support.files import cache_dir, content_key


def engine_from_onnx(library: Library, graph: bytes, spec: EngineSpec) -> bytes:
    trt, options = library.trt, spec.options
    builder, calibrated = library.builder, spec.calibrator is not None
    network = library.create_network(builder, calibrated)
    parser = trt.OnnxParser(network, library.logger)
    if not parser.parse(graph):
        errors = "; ".join(str(parser.get_error(index)) for index in range(parser.num_errors))
        raise HarnessError(f"TensorRT {library.version} could not parse the graph: {errors}")

    _set_packed_types(library, network, spec)
    config = library.create_config(builder, spec.precision, spec.platform.capability, calibrated)
    if PRECISIONS[spec.precision].builder_flags:
        library.hold_fp32(network, config, graph, calibrated)
    config.builder_optimization_level = options.optimization_level
    if options.workspace_mib is not None:
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, options.workspace_mib << 20)
    profile = builder.create_optimization_profile()
    batches = (spec.profile.min, spec.profile.opt, spec.profile.max)
    for tensor in map(network.get_input, range(network.num_inputs)):
        _, channels, *sides = tensor.shape
        pairs = zip(batches, [size[::-1] for size in spec.sizes] if spec.sizes else [sides] * 3, strict=True)
        profile.set_shape(tensor.name, *((batch, channels, *size) for batch, size in pairs))
    config.add_optimization_profile(profile)
    if spec.calibrator:
        calibrator = config.int8_calibrator = entropy_calibrator(trt, spec.calibrator, spec.profile.opt)
        config.set_calibration_profile(profile)

    # Tactics chosen at a low level, or on a busy GPU, must not find their way into a more careful build.
    path = cache_dir("timing") / f"{content_key(spec.platform, options)}.cache"
    timings = None
    if options.timing_cache and library.times_tactics:
        timings = library.timing_caches[path] = _attach_timings(config, path, library.timing_caches.get(path))
    plan = builder.build_serialized_network(network, config)
    if spec.calibrator and calibrator.failure:
        raise calibrator.failure
    if plan is None:
        raise library.failure("build the engine")
    if timings is not None:
        _save_timings(config, timings, path)
    return bytes(plan)


def _set_packed_types(library: Library, network: Any, spec: EngineSpec) -> None:
    """Have the tensors that meet our plugins lie as convolutions want them. Only packed heads are FP16."""
    for output in map(network.get_output, range(network.num_outputs)):
        if output.dtype == library.trt.float16:
            output.allowed_formats = 1 << TENSOR_TYPES[PACKED_FP16].format_code
    if spec.stem and not spec.embedded:
        network.get_input(0).allowed_formats = 1 << TENSOR_TYPES[spec.stem.output_type].format_code


def _stored_timings(config: Any, path: Path) -> Any:
    """Return None if there are none, if they are damaged, or if TensorRT rejects them."""
    return config.create_timing_cache(stored) if (stored := read_entry(path)) else None


def _attach_timings(config: Any, path: Path, live: Any) -> Any:
    timings = _stored_timings(config, path) if live is None else live
    if timings is None or not config.set_timing_cache(timings, False):
        timings = config.create_timing_cache(b"")
        config.set_timing_cache(timings, False)
    return timings


def _save_timings(config: Any, timings: Any, path: Path) -> None:
    """Keep what other builders have stored meanwhile, but out of the live cache."""
    with FileLock(path.with_suffix(".lock")):
        stored = _stored_timings(config, path)
        merged = stored if stored is not None and stored.combine(timings, False) else timings
        write_entry(path, bytes(merged.serialize()))
