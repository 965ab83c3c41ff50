"""Files for deployment: an engine with its plugin inside, and what is needed to load and feed it."""

import shutil
from dataclasses import replace
from pathlib import Path

from harness.backends.base import Embedded, EngineSpec, Pipeline, Profile
from harness.backends.engine_cache import build_engine, engine_log, engine_source
from harness.backends.tensorrt.hosts import LIBRARY_NAME, build_host_library, graph_for_builder
from harness.backends.tensorrt.selftest import find_plugin_host
from harness.experiment.axes import AXES
from harness.experiment.schema import Experiment
from harness.graph.names import INPUT
from harness.models.engine import EXPORT_FACTS, ExportFacts, facts_path, read_engine
from harness.passes.int8.calibration_table import TABLE, copy_table
from harness.planning.graphs import GraphPreparer
from harness.planning.hardware import find_platforms
from harness.planning.inputs import CheckedModel, check_model
from harness.planning.sweep import expand
from harness.support.cache_checksums import is_intact
from harness.support.cache_locks import shared_lock
from harness.support.child import run_in_child
from harness.support.console import Reporter, progress, warn
from harness.support.errors import InputError
from harness.support.files import filled_folder, require_empty
from harness.tasks.boxes.head import Head, Thresholds, thresholds_in_use
from harness.tasks.boxes.kernels import deepstream_plugin
from harness.tasks.boxes.postprocess import DISPLAY
from harness.tasks.table import TASKS

_MEANINGS = {
    "counts": "How many rows are detections. They come best first, and the rest are zeros",
    "boxes": "x1, y1, x2, y2 in input pixels, not clipped",
    "scores": "The class's score, times the objectness where the model has one",
    "classes": "Class index, from 0",
    "rows": "Which of the network's boxes each detection is",
    "output": "x1, y1, x2, y2 in input pixels, score and index of the best class; zeros if no score passes. "
    "There is no NMS: in DeepStream use DeepStream-Yolo's `NvDsInferParseYolo` with `cluster-mode=2`",
}
_SSD_MEANINGS = {
    **_MEANINGS,
    "boxes": "ymin, xmin, ymax, xmax as fractions of the input, not clipped",
    "num_detections": "How many boxes were kept, as in TFLite. Unused rows are zeros",
}


def export(experiment: Experiment, folder: Path, deepstream: bool = False) -> None:
    """Write the engine of an experiment's first trial into a new folder."""
    require_empty(folder)
    with shared_lock():
        _export(experiment, folder, deepstream)


def _export(experiment: Experiment, folder: Path, deepstream: bool) -> None:
    if lists := [x.key for x in AXES if x.label and len(experiment.values(x, experiment.models[0])) > 1]:
        raise InputError(f"an export is one engine, so {lists[0]} cannot be a list")
    model = check_model(experiment.models[0])
    preparer = GraphPreparer(experiment)
    preparer.check(model)
    model.settle(experiment.postprocess, DISPLAY)  # A wrong key need not wait for the GPU.
    if deepstream and not isinstance(model.head, Head):
        raise InputError(f"{model.files.path}: DeepStream-Yolo's output is only for Darknet cfgs")
    platforms = find_platforms(["tensorrt"])
    fixed = {model.entry.label: model.fixed_values(experiment.sweep)}
    platform, trial = platforms["tensorrt"], expand(experiment, platforms, "engine", fixed)[0]
    if trial.sizes or trial.own_shape:
        raise InputError(
            "an exported engine holds plugins that are compiled for one input size; give a `size`"
        )
    if reason := model.reason_to_skip(trial, platform):
        raise InputError(reason)
    model.require_batches(trial.range.min, trial.range.max)
    host, prepared = find_plugin_host(platform), preparer.prepare(model, trial, platform)
    head, thresholds = model.settle(experiment.postprocess, DISPLAY, trial)
    head = prepared.rows or prepared.head or head
    if deepstream and isinstance(head, Head):
        embedded = Embedded(host, deepstream_plugin(head, thresholds.score))
    else:
        embedded = Embedded(
            host,
            Pipeline(model.preprocess, head, prepared.left_of(thresholds), 1, settings=model.settings).plugin,
        )
    options = replace(trial.build, side_by_side=False)
    spec = EngineSpec(
        platform,
        prepared.graph_sha256,
        trial.precision,
        trial.range,
        options,
        embedded,
        prepared.calibrator,
        prepared.stem,
    )
    job = model, spec, prepared.whole_sha256 or prepared.graph_sha256

    with filled_folder(folder) as temporary, progress("Building the engine"):
        mismatch = run_in_child(_write_files, (*job, temporary), engine_log(spec))
        (temporary / "README.md").write_text(describe_export(model, spec, embedded, thresholds), "utf-8")
        engine = temporary / "model.engine"
        facts = ExportFacts(
            read_engine(engine).sha256,
            spec.precision,
            host,
            vars(model.preprocess),
            model.names,
            thresholds.score,
            thresholds.iou < 1 or model.keeps_nms,
        )
        facts_path(engine).write_bytes(EXPORT_FACTS.dump_json(facts, indent=2))
    for note in filter(None, (prepared.note, mismatch)):
        warn(note)
    if embedded.host == "python":
        warn(f"without {LIBRARY_NAME} the engine loads only in Python; see `harness doctor`")


def _write_files(job: tuple[CheckedModel, EngineSpec, str, Path], report: Reporter) -> str | None:
    """Return a warning if the engine is not what was asked for."""
    from harness.backends.tensorrt.library import Library

    model, spec, whole_sha256, folder = job
    engine = build_engine((model.files, spec), report)
    shutil.copyfile(engine.path, folder / "model.engine")
    if spec.calibrator and is_intact(Path(spec.calibrator.table)):
        copy_table(
            Path(spec.calibrator.table), folder / TABLE, model.input_name, spec.platform.details["tensorrt"]
        )
    (folder / "network.onnx").write_bytes(
        engine_source(model.files, replace(spec, graph_sha256=whole_sha256))
    )
    (folder / "model.onnx").write_bytes(graph_for_builder(engine_source(model.files, spec), spec))
    if spec.embedded and spec.embedded.host == "cpp":
        shutil.copy(build_host_library(Library("tensorrt").version), folder)
    if model.names:
        (folder / "labels.txt").write_text("".join(f"{name}\n" for name in model.names), "utf-8")
    return engine.mismatch


def describe_export(model: CheckedModel, spec: EngineSpec, embedded: Embedded, thresholds: Thresholds) -> str:
    preprocess, platform, outputs = model.preprocess, spec.platform, embedded.plugin.all_outputs
    meanings = _SSD_MEANINGS if embedded.plugin.name == "DetectionPostProcess" else _MEANINGS
    meanings = {**meanings, **(TASKS[model.task].meanings if model.task in TASKS else {})}
    further = (item for plugin in embedded.plugin.chain for item in plugin.further)
    tensors = [
        (INPUT, preprocess.shape, "float32", str(preprocess)),
        *((*item, meanings[item.name]) for item in (*further, *outputs)),
    ]
    settings = thresholds_in_use(vars(thresholds)) if len(outputs) > 1 else {"score": thresholds.score}
    loading = {
        "cpp": f"Load `{LIBRARY_NAME}` before the engine: with `dlopen`, `ctypes.CDLL` or `LD_PRELOAD`.",
        "python": "Call `harness.register_plugins()` before loading the engine.",
    }
    return "\n".join(
        [
            f"# {model.entry.label}",
            "",
            f"`model.engine` is {spec.precision}, for TensorRT {platform.details['tensorrt']} "
            f"on the {platform.device}. It takes {_batches(spec.profile)}. {loading[embedded.host]}",
            "",
            "| Tensor | Type | Shape | Content |",
            "|---|---|---|---|",
            *(
                f"| `{name}` | {dtype} | {' x '.join(map(str, ('batch', *shape)))} | {text} |"
                for name, shape, dtype, text in tensors
            ),
            "",
            f"Built in: {', '.join(f'{key} {value}' for key, value in settings.items())}.",
            "",
            "`model.onnx` is the engine's source. Its plugin nodes hold kernels for compute "
            f"capability {platform.details['compute_capability']} only. "
            "`network.onnx` is the whole network with its own outputs, and needs no plugin. "
            "`model.json` tells `harness run` how to feed the engine.",
            "",
        ]
    )


def _batches(profile: Profile) -> str:
    if profile.min == profile.max:
        return f"a batch of {profile.max}"
    return f"batches of {profile.min} to {profile.max}, and is tuned for {profile.opt}"
