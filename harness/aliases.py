"""The import paths of the public API that are not where its code lives. Each is imported when first used."""

import sys
from collections.abc import Sequence
from functools import partial
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pkgutil import resolve_name
from types import ModuleType

ALIASES = {
    ":Backend": "backends.base",
    ":DataFormat": "data.formats",
    ":Layout": "models.layout",
    ":Preprocess": "tasks.preprocess",
    ":register_layout": "models.onnx.layouts",
    "detect": "tasks.boxes",
    "detect.preprocess": "tasks.preprocess",
    **{
        f"detect.{x}": f"tasks.boxes.{x}"
        for x in ("head", "kernels", "nms", "postprocess", "ssd", "table", "yolo")
    },
    "detect.preprocess:Placement": "tasks.preprocess:Region",
    "errors": "support.errors",
    "gpu": "cuda",
    **{f"gpu.{x}": f"cuda.{x}" for x in ("device", "launcher", "memory", "nvrtc", "program", "streams")},
    "gpu.streams:Graph": "cuda.streams:CudaGraph",
    "cli:app": "cli.commands",
    "data.coco:annotated_size": "data.annotations",
    "data.coco:read_annotations": "data.formats",
    "data.coco:read_detections": "data.coco_results",
    "measure.accuracy": "tasks.boxes.scores",
    "models:load_model": "models.formats",
    "precision": "passes.precisions",
    "report.figures:STYLE": "report.style",
    "report.figures:accuracy_against_latency": "report.main_figure",
    "report.figures:pareto_front": "report.main_figure",
    "report.figures:save_figure": "report.style",
    "report.looks": "report.trial_styles",
    "report.looks:Looks": "report.trial_styles:TrialStyles",
    "zoo": "models.zoo",
}
"""A `module` or `module:name` within harness, and where it is. The name stays unless another is given."""
_MODULES = {f"harness.{path.partition(':')[0]}" for path in ALIASES}


def resolve(module: str, name: str) -> object:
    """Serve as a module's `__getattr__`."""
    path = module.removeprefix("harness").removeprefix(".")
    if f"{path}.{name}".removeprefix(".") in ALIASES:
        return import_module(f"{module}.{name}")
    if name == "__all__" and path in ALIASES:
        return [x for x in vars(import_module(f"harness.{ALIASES[path]}")) if not x.startswith("_")]
    if name.startswith("__") or not (target := ALIASES.get(f"{path}:{name}") or ALIASES.get(path)):
        raise AttributeError(f"module '{module}' has no attribute '{name}'")
    return resolve_name(f"harness.{target}" + ("" if ":" in target else f":{name}"))


class _Finder:
    """Makes up the modules that are gone, and gives those that remain the names that have left them."""

    def find_spec(self, name: str, path: Sequence[str] | None, target: object = None) -> ModuleSpec | None:
        if name not in _MODULES:
            return None
        spec = PathFinder.find_spec(name, path)
        if not (spec and spec.origin):
            return ModuleSpec(name, self, is_package=True)  # type: ignore[arg-type]
        spec.loader = _SourceLoader(name, spec.origin)
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        """The usual kind of module will do."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = partial(resolve, module.__name__)


class _SourceLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        _Finder().exec_module(module)
        super().exec_module(module)


sys.meta_path.insert(0, _Finder())
