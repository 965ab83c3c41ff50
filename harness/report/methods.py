"""A paragraph for a paper's methods section, from what the trials recorded."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

import polars as pl

from harness.backends.table import WITH_BUILDER
from harness.passes.int8.record import FROM_FILE
from harness.passes.precisions import EMULATED_ON_CPU
from harness.report.text import between
from harness.results.recovery import unless_damaged
from harness.results.rows import with_distinct_names
from harness.results.store import TrialRecord, read_environment
from harness.results.trials import Results
from harness.tasks.boxes.bootstrap import RESAMPLES
from harness.tasks.boxes.head import Thresholds
from harness.tasks.sizes import OWN_SHAPE
from harness.tasks.table import TASKS

_VERSIONS = {
    "tensorrt": "TensorRT {}",
    "tensorrt-rtx": "TensorRT-RTX {}",
    "onnxruntime": "ONNX Runtime {}",
    "driver": "driver {}",
    "cuda_driver": "CUDA driver API {}",
    "cores": "{} cores",
}


def methods(results: Results) -> str:
    ran = with_distinct_names(results.rows).filter(status="ok")
    environments = (unless_damaged(read_environment, folder) or {} for folder in results.folders.values())
    versions = [environment["harness"] for environment in environments if "harness" in environment]
    sentences = [f"Measurements were made with harness{f' {_listed(versions)}' if versions else ''}."]
    records = [results.record(row) for row in ran.to_dicts()]
    with_nms = {record.thresholds.get("iou") != 1 for record in records}
    nms = " and NMS" if with_nms == {True} else " and any NMS" if True in with_nms else ""
    for group in ran.with_row_index("place").partition_by("backend", "device", maintain_order=True):
        sentences += _machine(group, [records[place] for place in group["place"]])
    sentences.append(
        "Latency is the median time for one batch, from the input tensor on the device to the final boxes "
        f"on the device, so it includes decoding{nms}. Its 95% interval allows for correlated samples."
    )
    for task in sorted({record.task for record in records} & TASKS.keys()):
        models = _listed(record.model for record in records if record.task == task)
        sentences.append(f"For {models} it runs on to the final {task} on the device.")
    sentences += _for_models(records, _graphs, "The backend")
    sentences += _for_models(records, _thresholds, "Post-processing")
    sentences += _for_models(records, _sizes, "The input")
    for group in ran.drop_nulls("ap").partition_by("data", "dataset", maintain_order=True):
        resampled = (
            f", with 95% intervals from {RESAMPLES} bootstrap resamples of the images, paired for differences"
        )
        sentences.append(
            f"AP is COCO's, averaged over IoU 0.50 to 0.95, from the engines that were timed, on "
            f"{group['images'][0]} images of {group['dataset'][0]}"
            f"{resampled if group['ap_low'].count() else ''}."
        )
    if calibrations := ran.filter(pl.col("calibration") != FROM_FILE)["calibration"].to_list():
        sentences.append(f"INT8 was calibrated by {_listed(calibrations)}.")
    if quantised := [record.model for record in records if record.calibration == FROM_FILE]:
        sentences.append(f"For {_listed(quantised)}, INT8 had the export's own scales.")
    if disturbed := ran["disturbed"].sum():
        sentences.append(f"Of the {len(ran)} trials, {disturbed} were flagged as disturbed.")
    return " ".join(sentences)


def _listed(items: Iterable[object]) -> str:
    *most, last = dict.fromkeys(map(str, items))
    return f"{', '.join(most)} and {last}" if most else last


def _machine(rows: pl.DataFrame, records: list[TrialRecord]) -> Iterator[str]:
    first, on_gpu = records[0], records[0].timer == "cuda_events"
    names = {first.backend: f"{first.backend} {{}}", **_VERSIONS}
    versions = [
        text.format(x.platform[key]) for key, text in names.items() for x in records if key in x.platform
    ]
    clock = "CUDA events" if on_gpu else "the wall clock"
    sentence = (
        f"The {first.backend} trials ran on {'one' if on_gpu else 'the CPU,'} {first.device} "
        f"({', '.join(dict.fromkeys(versions))}) at batch {_listed(sorted(rows['batch']))}, and were "
        f"timed by {clock} over {between(rows['samples'])} samples each"
    )
    if timings := [x.timing for x in records if x.timing]:
        warmup, images = (between([x[key] or 0 for x in timings]) for key in ("warmup_seconds", "images"))
        sentence += f", after {warmup} s of warm-up, going round {images} images"
    yield f"{sentence}."
    usual = "sustained, with CUDA graphs, a warm L2 cache and one stream" if on_gpu else "sustained"
    loads = rows["load"].drop_nulls().to_list()
    yield f"The load was {usual}" + (
        f", except in some trials ({'; '.join(dict.fromkeys(loads))})." if loads else "."
    )
    if clocks := rows["clock_mhz"].drop_nulls().to_list():
        yield f"The GPU's clock was not set by harness, and its median was {between(clocks)} MHz."
    if first.backend in WITH_BUILDER and (ready := [x.model for x in records if not x.build]):
        yield f"The engines of {_listed(ready)} were ready-made."
    if first.backend in WITH_BUILDER and any(x.build for x in records):
        levels = _listed(x.build["optimization_level"] for x in records if x.build)
        together = ", several at a time" if any(x.build.get("side_by_side") for x in records) else ""
        yield f"Engines were built at optimization level {levels}{together}."
    if not on_gpu and rows["precision"].is_in(EMULATED_ON_CPU).any():
        yield f"The CPU only emulates {_listed(map(str.upper, EMULATED_ON_CPU))}."


def _thresholds(records: list[TrialRecord]) -> str:
    """Describe one model's, with the values of a sweep as alternatives."""

    def values(key: str, among: list[TrialRecord] = records) -> list[float]:
        return sorted({record.thresholds.get(key, getattr(Thresholds, key)) for record in among})

    def either(key: str, among: list[TrialRecord] = records) -> str:
        return " or ".join(f"{value:.10g}" for value in values(key, among))

    with_nms, nms = [record for record in records if record.thresholds["iou"] < 1], []
    if with_nms:
        scopes = ("across classes" if x else "within each class" for x in values("class_agnostic", with_nms))
        nms.append(f"an NMS IoU threshold of {either('iou', with_nms)} {' or '.join(scopes)}")
    nms += ["no NMS"] * (len(with_nms) < len(records))
    classes = {(False,): ", one class a box", (False, True): ", one or every class a box"}
    return (
        f"a score threshold of {either('score')}, {' or '.join(nms)}"
        f"{classes.get(tuple(map(bool, values('multi_label'))), '')} "
        f"and at most {either('max_detections')} detections an image"
    )


def _graphs(records: list[TrialRecord]) -> str:
    def describe(record: TrialRecord) -> str:
        return (
            f"an optimised graph (its {record.lifted} moved into harness's plugins)"
            if record.lifted
            else "the graph as exported"
        )

    return " or ".join(dict.fromkeys(map(describe, records)))


def _sizes(records: list[TrialRecord]) -> str:
    sizes = dict.fromkeys(record.size for record in records if record.size)
    own = any(OWN_SHAPE in (record.preprocess or "") for record in records)
    scored = f" for the times, whereas AP has {OWN_SHAPE}" * own
    return f"{' or '.join(sizes)} pixels{scored}" if sizes else ""


def _for_models(
    records: list[TrialRecord], describe: Callable[[list[TrialRecord]], str], subject: str
) -> Iterator[str]:
    by_model, models = defaultdict[str, list[TrialRecord]](list), defaultdict[str, list[str]](list)
    for record in records:
        by_model[record.model].append(record)
    for model, own in by_model.items():
        if value := describe(own):
            models[value].append(model)
    parts = [f"{value} for {_listed(names)}" if len(models) > 1 else value for value, names in models.items()]
    if parts:
        yield f"{subject} had {'; '.join(parts)}."
