"""Engines on disk, keyed on graph content, settings, hardware and versions."""

import hashlib
import json
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from filelock import FileLock

from harness import __version__
from harness.backends import get_backend
from harness.backends.base import EngineSpec
from harness.console import Reporter
from harness.errors import HarnessError
from harness.files import cache_dir, content_key, file_digest, plugin_sources, staged_folder, write_json
from harness.models import load_model
from harness.models.model import ModelFiles
from harness.precision import graph_at_precision


@dataclass(frozen=True)
class CachedEngine:
    path: Path
    build_s: float


def engine_key(spec: EngineSpec) -> str:
    kernels = (plugin_sources(), spec.platform.around.get("nvrtc")) if spec.embedded else None
    return content_key(replace(spec, platform=replace(spec.platform, around={})), kernels, __version__)


def engine_log(spec: EngineSpec) -> Path:
    return _folder(spec).with_suffix(".log")


def find_engine(spec: EngineSpec) -> CachedEngine | None:
    """Return the cached engine, unless it is missing or damaged."""
    path = _folder(spec) / "engine.bin"
    try:
        record = json.loads(path.with_suffix(".json").read_bytes())
        return CachedEngine(path, record["build_s"]) if file_digest(path) == record["sha256"] else None
    except (OSError, ValueError, KeyError, TypeError):
        return None


def build_engine(job: tuple[ModelFiles, EngineSpec], report: Reporter) -> CachedEngine:
    """Build an engine into the cache, unless another process has just done so. Runs in a child."""
    files, spec = job
    folder = _folder(spec)
    with FileLock(folder.with_suffix(".lock")):
        if found := find_engine(spec):
            return found
        graph = graph_at_precision(load_model(files).graph, spec.precision)
        if hashlib.sha256(graph).hexdigest() != spec.graph_sha256:
            raise HarnessError(f"{files.path} or its weights changed during the run; run it again")
        backend = get_backend(spec.platform.backend)
        start = time.perf_counter()
        engine = backend.build(graph, spec)
        build_s = time.perf_counter() - start
        with staged_folder(folder) as temporary:
            record = {"build_s": build_s, "sha256": hashlib.sha256(engine).hexdigest(), **asdict(spec)}
            write_json(temporary / "engine.json", record)
            (temporary / "engine.bin").write_bytes(engine)
    return CachedEngine(folder / "engine.bin", build_s)


def _folder(spec: EngineSpec) -> Path:
    return cache_dir("engines") / engine_key(spec)
