"""A paragraph for a paper's methods section, from what the trials recorded."""

from collections.abc import Iterable, Iterator

import polars as pl

from harness.measure.bootstrap import RESAMPLES
from harness.report.text import between
from harness.results.rows import with_distinct_names
from harness.results.store import TrialRecord, read_environment
from harness.results.trials import Results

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
    versions = _listed(
        str(read_environment(folder).get("harness", "")) for folder in results.folders.values()
    )
    sentences = [f"Measurements were made with harness {versions}."]
    for group in ran.partition_by("backend", "device", maintain_order=True):
        sentences += _machine(group, [results.record(row) for row in group.to_dicts()])
    sentences.append(
        "Latency is the median time for one batch, from the input tensor on the device to the final boxes "
        "on the device, so it includes decoding and NMS. Its 95% interval allows for correlated samples."
    )
    records = [results.record(row) for row in ran.to_dicts()]
    sentences += _for_models(records, map(_thresholds, records), "Post-processing")
    sentences += _for_models(records, (x.size and f"{x.size} pixels" for x in records), "The input")
    for group in ran.drop_nulls("ap").partition_by("data", "dataset", maintain_order=True):
        resampled = (
            f", with 95% intervals from {RESAMPLES} bootstrap resamples of the images, paired for differences"
        )
        sentences.append(
            f"AP is COCO's, averaged over IoU 0.50 to 0.95, from the engines that were timed, on "
            f"{group['images'][0]} images of {group['dataset'][0]}"
            f"{resampled if group['ap_low'].count() else ''}."
        )
    if calibrations := ran["calibration"].drop_nulls().to_list():
        sentences.append(f"INT8 was calibrated by {_listed(calibrations)}.")
    if disturbed := ran["disturbed"].sum():
        sentences.append(f"Of the {len(ran)} trials, {disturbed} were flagged as disturbed.")
    return " ".join(sentences)


def _listed(items: Iterable[object]) -> str:
    *most, last = dict.fromkeys(map(str, items))
    return f"{', '.join(most)} and {last}" if most else last


def _machine(rows: pl.DataFrame, records: list[TrialRecord]) -> Iterator[str]:
    first, on_gpu = records[0], records[0].timer == "cuda_events"
    versions = [
        text.format(x.platform[key]) for key, text in _VERSIONS.items() for x in records if key in x.platform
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
    if first.backend.startswith("tensorrt"):
        levels = _listed(x.build["optimization_level"] for x in records)
        together = ", several at a time" if any(x.build.get("side_by_side") for x in records) else ""
        yield f"Engines were built at optimization level {levels}{together}."
    if not on_gpu and {"fp16", "int8"} & set(rows["precision"]):
        yield "The CPU only emulates FP16 and INT8."


def _thresholds(record: TrialRecord) -> str:
    limits = record.thresholds
    scope = "across classes" if limits.get("class_agnostic") else "within each class"
    classes = "" if limits.get("multi_label", True) else ", one class a box"
    return (
        f"a score threshold of {limits['score']:g}, an NMS IoU threshold of {limits['iou']:g} "
        f"{scope}{classes} and at most {limits['max_detections']} detections an image"
    )


def _for_models(records: list[TrialRecord], values: Iterable[str | None], subject: str) -> Iterator[str]:
    models: dict[str, list[str]] = {}
    for record, value in zip(records, values, strict=True):
        if value:
            models.setdefault(value, []).append(record.model)
    parts = [f"{value} for {_listed(names)}" if len(models) > 1 else value for value, names in models.items()]
    if parts:
        yield f"{subject} had {'; '.join(parts)}."
