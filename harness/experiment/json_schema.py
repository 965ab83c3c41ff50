"""A JSON Schema of the experiment file, for editors: pydantic's, widened to allow the shorthands."""

from typing import Any

from harness.experiment.axes import PROFILE_KEYS
from harness.experiment.schema import SHIPPED, Experiment
from harness.models import zoo
from harness.passes.precisions import SPELLINGS
from harness.tasks import preprocess_words

Schema = dict[str, Any]
_QUOTED = {"type": "string", "pattern": r"^\s*[-+]?[0-9_.]+([eE][-+]?[0-9]+)?\s*$"}
_SPELLINGS = {
    **SPELLINGS,
    **preprocess_words.SPELLINGS,
    "min-max": "minmax",
    "min_max": "minmax",
}
_SHORTHANDS: dict[str, list[Schema]] = {
    "ModelEntry": [{"type": "string", "examples": list(zoo.MODELS)}],
    "DatasetEntry": [{"enum": list(zoo.DATASETS)}, {"type": "string", "pattern": r"[./\\]"}],
    "NotebookEntry": [{"enum": ["default", *SHIPPED]}, {"type": "string", "pattern": r"\.ipynb$"}],
    "Timeout": [{"type": "number", "minimum": 0}, _QUOTED],
}
_MEANINGS = {
    "annotations": "A COCO file, a YOLO data.yaml, or a folder of YOLO or Pascal VOC labels.",
    "backend": "auto is TensorRT if it can run, and else the CPU.",
    "batch": "Images in a batch.",
    "budget": "The AP that INT8 may lose before layers are kept in FP16.",
    "build": "How TensorRT builds engines. A list is swept.",
    "build_seconds": "Limit on building one engine. 0 is none.",
    "calibration": "The images and method for INT8.",
    "calibration_table": "A table that TensorRT's calibrator wrote.",
    "category_ids": "The category id of each class.",
    "dataset": "What is scored. Without one, trials are only timed.",
    "decoder": "cpu keeps JPEG decoding off the GPU.",
    "fp32_layers": "Layers to hold in FP32 at every precision. Wildcards are allowed.",
    "graph": "optimised moves the first and last operators into plugins; exported keeps the file's own.",
    "held_out": "Calibrate on images that the data set's limit leaves out.",
    "iou": "Suppress overlaps above this.",
    "jobs": "Engines to build side by side. Use 1 for figures that you publish.",
    "layout": "How to read an ONNX model's outputs: a name, or the fields of harness.Layout.",
    "limit": "Use the first images, in id order.",
    "max_detections": "For each image.",
    "models": "Each is a zoo name, a file name or a mapping.",
    "module": "A function that returns a torch module, as in my_models.py:build.",
    "names": "Class names: a list, a mapping by index, or a file of them.",
    "optimization_level": "Lower builds sooner, but the engine may be slower.",
    "orientation": "Whether the images were labelled as their EXIF tag turns them, or as stored.",
    "own_shape": "Score each image at its own shape, as large as fits the model's size.",
    "path": "Relative to this file. A model's may be a glob, or hf: and a name on the Hugging Face Hub.",
    "plugin_library": "Shared libraries with the plugins that a ready-made engine needs.",
    "plugins": "Post-processing inside the engine, or attached behind it.",
    "postprocess": "Thresholds. They win over what a model brings. A list is swept.",
    "precision": "fp32 turns TF32 off.",
    "profile": "dynamic is min 1, and opt = max = the largest batch. A mapping may also have sizes.",
    "report": "The notebooks to render.",
    "score": "Keep scores above this.",
    "size": "The input's side, or width x height as in 640x384.",
    "split": "The part of a YOLO or Pascal VOC data set to use.",
    "stall_seconds": "Limit on a trial's time without progress. 0 is none.",
    "stem": "fused runs the first layers in a plugin. auto does so on TensorRT 8.6 on Hopper.",
    "stride": "The sides of an image's own shape are multiples of this.",
    "sweep": "Every combination is a trial. A single value needs no list.",
    "timeout": "Time limits. A number is trial_seconds.",
    "timing": "The load, and when sampling stops.",
    "trial_seconds": "Limit on timing and scoring one trial. 0 is none.",
    "weights": "For a cfg. random times without scoring.",
}


def experiment_schema() -> Schema:
    strict = Experiment.model_json_schema()
    definitions = {name: _mapping(schema) for name, schema in strict.pop("$defs").items()}
    for name, others in _SHORTHANDS.items():
        definitions[name] = {"anyOf": [*others, definitions[name]]}
    definitions["ProfileRange"]["anyOf"] = [{"required": keys} for keys in PROFILE_KEYS]
    head = {"$schema": "https://json-schema.org/draft/2020-12/schema", "title": "A harness experiment"}
    return {**head, **_mapping(strict), "$defs": definitions}


def _mapping(schema: Schema) -> Schema:
    if "properties" not in schema:
        return schema
    required, properties = schema.get("required", []), {}
    for key, value in schema["properties"].items():
        forms = _forms(value) + ([] if key in required else [{"type": "null"}])
        notes = {"description": _MEANINGS.get(key), "default": value.get("default")}
        if isinstance(notes["default"], dict) or key == "notebooks":  # Their own keys say it.
            del notes["default"]
        properties[key] = {**{name: x for name, x in notes.items() if x is not None}, "anyOf": forms}
    mapping = {"type": "object", "additionalProperties": False, "properties": properties}
    return {**mapping, "required": required} if required else mapping


def _forms(schema: Schema) -> list[Schema]:
    """Return the ways in which a value may be written."""
    if parts := schema.get("anyOf") or schema.get("allOf"):
        return [form for part in parts for form in _forms(part)]
    plain = {key: value for key, value in schema.items() if key not in ("title", "default", "format")}
    kind = plain.get("type")
    if words := plain.get("enum") or ("const" in plain and [plain["const"]]):
        spelt = [*words, *(other for other, word in _SPELLINGS.items() if word in words)]
        either_case = ("".join(f"[{x}{x.upper()}]" if x.isalpha() else x for x in word) for word in spelt)
        return [{"enum": words}, {"type": "string", "pattern": f"^({'|'.join(either_case)})$"}]
    if kind == "array" and "items" in plain:
        items = _forms(plain["items"])
        return [{**plain, "items": {"anyOf": items}}, *(items if "minItems" in plain else ())]
    if kind in ("integer", "number"):
        names = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}
        return [{names.get(key, key): value for key, value in plain.items()}, _QUOTED]
    return [] if kind == "null" else [{**plain, "type": ["string", "number"]} if kind == "string" else plain]
