"""Engines on disk, keyed on graph content, settings, hardware and versions."""

import hashlib
import json
import time
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import onnx
from filelock import FileLock

from harness.backends.base import EngineSpec, Runtime
from harness.backends.table import load_runtime
from harness.graph.index import GraphIndex
from harness.graph.shapes import fix_sides
from harness.models.engine import read_engine
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from harness.passes.int8.shares import Shares, mismatch, shares_in_engine, shares_in_graph
from harness.support.cache_checksums import has_digest, is_intact, staged_entry
from harness.support.console import Reporter
from harness.support.errors import HarnessError
from harness.support.files import cache_dir, content_key, plugins_key, write_bytes, write_json
from harness.support.version import __version__


@dataclass(frozen=True)
class CachedEngine:
    path: Path
    build_s: float
    shares: Shares | None = None
    """What it really runs, if that is known."""
    mismatch: str | None = None

    @property
    def layers(self) -> Path:
        """The inspector's account of it. Only TensorRT's engines have one."""
        return self.path.with_name("layers.json")

    @property
    def nodes(self) -> Path:
        """The names of its graph's nodes, in order."""
        return self.path.with_name("nodes.json")


def engine_key(spec: EngineSpec) -> str:
    """It holds no path, so it is the same on every machine."""
    kernels = (plugins_key(), spec.platform.around.get("nvrtc")) if spec.embedded else None
    table = spec.calibrator and Path(spec.calibrator.table).name
    bare = replace(spec, platform=replace(spec.platform, around={}), calibrator=None)
    return content_key(bare, table, kernels, __version__)


def engine_log(spec: EngineSpec) -> Path:
    return _folder(spec).with_suffix(".log")


def find_engine(spec: EngineSpec) -> CachedEngine | None:
    """Return the cached engine, unless it is missing or damaged."""
    path = _folder(spec) / "engine.bin"
    if not is_intact(path.parent):
        return None
    record = json.loads(path.with_suffix(".json").read_bytes())
    shares = Shares(**record["shares"]) if record["shares"] else None
    return CachedEngine(path, record["build_s"], shares, record["mismatch"])


def build_engine(
    job: tuple[ModelFiles, EngineSpec], report: Reporter, runtimes: dict[str, Runtime] | None = None
) -> CachedEngine:
    """Build an engine into the cache, unless another process has just done so. Runs in a child.

    `runtimes` keeps the backends, and so their builders, from one build to the next.
    """
    files, spec = job
    folder = _folder(spec)
    with FileLock(folder.with_suffix(".lock")):
        if found := find_engine(spec):
            return found
        graph, name = engine_source(files, spec), spec.platform.backend
        runtimes = {} if runtimes is None else runtimes
        backend = runtimes[name] = runtimes.get(name) or load_runtime(name)
        start = time.perf_counter()
        engine = graph if spec.wiring else backend.build(graph, spec)
        built = CachedEngine(folder / "engine.bin", time.perf_counter() - start)
        network = onnx.load_model_from_string(b"" if spec.wiring else graph)
        if spec.sizes:
            fix_sides(network, *spec.sizes.opt)
        indexed, layers = GraphIndex(network), backend.layers(engine, spec)
        if not spec.wiring:
            asked = Shares(1.0, 0.0) if spec.calibrator else shares_in_graph(indexed)
            in_stem = spec.stem.nodes if spec.stem else ()
            ran = asked if layers is None else shares_in_engine(indexed, layers, in_stem)
            built = replace(built, shares=ran, mismatch=mismatch(asked, ran))
        with staged_entry(folder) as temporary:
            temporary.mkdir()
            record = {key: value for key, value in vars(built).items() if key != "path"}
            write_json(temporary / "engine.json", {**record, "model": files.path.name, **asdict(spec)})
            (temporary / "engine.bin").write_bytes(engine)
            write_json(temporary / built.nodes.name, [node.name for node in indexed.nodes])
            if layers is not None:
                write_json(temporary / built.layers.name, layers)
    return built


def store_graph(graph: bytes) -> str:
    """Keep a graph that a pass made, and return its SHA-256."""
    digest = hashlib.sha256(graph).hexdigest()
    write_bytes(_graph_file(digest), graph)
    return digest


def has_graph(digest: str) -> bool:
    return has_digest(_graph_file(digest), digest)


def stored_graph(digest: str) -> bytes | None:
    return _graph_file(digest).read_bytes() if has_graph(digest) else None


def engine_source(files: ModelFiles, spec: EngineSpec) -> bytes:
    """Return an engine's graph, without its plugin: what a pass stored, or else the model as imported."""
    if graph := stored_graph(spec.graph_sha256):
        return graph
    graph = read_engine(files.path).plan if spec.wiring else load_model(files).serialised()
    if hashlib.sha256(graph).hexdigest() != spec.graph_sha256:
        raise HarnessError(f"{files.path}, its weights or the cache changed during the run; run it again")
    return graph


def _graph_file(digest: str) -> Path:
    return cache_dir("graphs") / f"{digest}.onnx"


def _folder(spec: EngineSpec) -> Path:
    return cache_dir("engines") / engine_key(spec)
