"""The files of a results folder. `docs/results.md` describes the format."""

import io
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Literal

import polars as pl
import yaml
from filelock import FileLock, Timeout
from pydantic import JsonValue, TypeAdapter

from harness.data.annotations import id_column
from harness.experiment.axes import AXES
from harness.measure.timing import Load, Samples
from harness.results.checksums import read_checked, write_checked
from harness.support.errors import InputError
from harness.support.files import (
    Parsed,
    json_bytes,
    read_bytes,
    read_json,
    read_optional,
    read_text,
    update_bytes,
)
from harness.support.version import __version__

FORMAT_VERSION = 1
MANIFEST, EXPERIMENT, ENVIRONMENT = "manifest.json", "experiment.yaml", "environment.json"
LOCK = ".lock"
RECORD, SAMPLES, DETECTIONS, LOG = "trial.json", "samples.parquet", "detections.parquet", "log.txt"


@dataclass(frozen=True)
class _Versioned:
    format_version: int


@dataclass(frozen=True)
class Manifest(_Versioned):
    name: str
    trials: list[str]
    """The ids of the latest run's trials, in order. Other folders in `trials/` are superseded."""
    dataset: str | None = None
    """What that run calls its data set. A trial that it kept may have run under another name."""


@dataclass(frozen=True)
class TrialRecord:
    """What is known of a trial apart from its samples and detections."""

    model: str
    backend: str
    precision: str
    batch: int
    profile: str
    plugins: str
    profile_min: int
    profile_opt: int
    profile_max: int
    status: Literal["ok", "failed", "skipped"]
    error: str | None
    note: str | None
    timer: str
    device: str
    platform: dict[str, str]
    dataset: str
    thresholds: dict[str, bool | int | float]
    build: dict[str, int | bool | None]
    engine: str | None
    build_s: float | None = None
    images: int | None = None
    gpu_decoded: int = 0
    scores: dict[str, float | None] = field(default_factory=dict)
    size: str | None = None
    preprocess: str | None = None
    calibration: str | None = None
    int8_mac_share: float | None = None
    fp16_mac_share: float | None = None
    load: Load = field(default_factory=Load)
    timing: dict[str, int | float | None] = field(default_factory=dict)
    data: str | None = None
    """Names the images and annotations by their content."""
    engine_mib: float | None = None
    worker: str | None = None
    finished: str | None = None
    task: str = "boxes"
    sweep: dict[str, JsonValue] = field(default_factory=dict)
    """The values of the axes in `sweep` that have no field above."""
    family: str | None = None
    params: int | None = None
    lifted: str | None = None
    """The parts of the network that plugins ran."""
    cpu_difference: float | None = None
    mismatch: bool | None = None
    """That difference is more than the precision explains."""
    gflops: float | None = None
    nms: bool | None = None
    """Whether it runs with one, ours or its own."""
    source: str | None = None
    """Names the model's files by their content."""


def axis_values(record: TrialRecord) -> dict[str, Any]:
    """Return each axis's value by its row field, or None where the axis did not apply."""
    sections: dict[str, Mapping[str, Any]] = {
        "postprocess": {**record.thresholds, **({"iou": None} if record.thresholds.get("iou") == 1 else {})},
        "build": record.build,
        "timing": vars(record.load),
    }
    plain, on_gpu = vars(record) | record.sweep, record.timer == "cuda_events"
    return {
        x.field: sections[x.section].get(x.name) if x.section in sections else plain.get(x.field, x.formerly)
        for x in AXES
        if on_gpu or not x.gpu_only
    }


class LostManifest(InputError):
    """It is damaged or gone, but the folder does hold results."""


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    try:
        if not path.exists():
            cause = f"it has no {MANIFEST}" if folder.is_dir() else "there is no such folder"
            raise InputError(f"{folder}: not a results folder: {cause}")
        found = read_json(path, TypeAdapter(_Versioned), "damaged").format_version
        if found <= FORMAT_VERSION:
            return read_json(path, TypeAdapter(Manifest), "damaged")
    except InputError as error:
        if _holds_results(folder):
            raise LostManifest(str(error) if path.exists() else f"{path}: it is missing") from None
        raise
    raise InputError(
        f"{path}: format version {found} is newer than the {FORMAT_VERSION} that harness {__version__} "
        "reads; upgrade harness"
    )


def _holds_results(folder: Path) -> bool:
    """Another program's folder may have a manifest.json too, which a run must not replace."""
    for name in trial_names(folder):
        with suppress(InputError):
            return bool(read_record(trial_folder(folder, name)))
    with suppress(InputError):
        return {"harness", "backends"} <= read_environment(folder).keys()
    return False


def trial_names(folder: Path) -> list[str]:
    """Return those of all stored trials, superseded or not."""
    return sorted(path.name for path in (folder / "trials").glob("[!.]*") if path.is_dir())


def read_experiment(folder: Path) -> dict[str, Any]:
    path, experiment = folder / EXPERIMENT, None
    with suppress(yaml.YAMLError, ValueError):
        experiment = yaml.safe_load(read_text(path)) if path.exists() else {}
    if not isinstance(experiment, dict):
        raise InputError(f"{path}: damaged: it is not a YAML mapping")
    return experiment


def read_environment(folder: Path) -> dict[str, object]:
    return read_optional(folder / ENVIRONMENT, TypeAdapter(dict[str, object])) or {}


def trial_folder(folder: Path, trial: str) -> Path:
    return folder / "trials" / trial


_RECORD = TypeAdapter(TrialRecord)


def read_stored(path: Path, shape: TypeAdapter[Parsed]) -> Parsed | None:
    """Read a JSON file of a trial, unless the trial never had it."""
    return None if (data := read_checked(path)) is None else read_json(path, shape, "damaged", data)


def read_record(trial: Path) -> TrialRecord:
    return read_json(trial / RECORD, _RECORD, "damaged", read_checked(trial / RECORD))


def read_samples(trial: Path) -> pl.DataFrame:
    samples = read_parquet(trial / SAMPLES, "stage", "ms")
    if not (samples["stage"] == "latency").any():
        raise InputError(f"{trial / SAMPLES}: damaged: it has no latency samples")
    return samples


def read_parquet(path: Path, *columns: str) -> pl.DataFrame:
    try:
        return pl.read_parquet(read_checked(path) or read_bytes(path), columns=list(columns) or None)
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{path}: damaged: {error}") from None


def check_writable(folder: Path) -> None:
    """Refuse a folder in which a run would overwrite something that is not an earlier run's."""
    if (folder / MANIFEST).exists() or _holds_results(folder):
        with suppress(LostManifest):
            read_manifest(folder)
        with locked(folder):  # A second run should not have to plan before it is refused.
            pass
    elif folder.is_file():
        raise InputError(f"{folder}: it is a file, so it cannot be the results folder")
    elif clashes := [
        name for name in (EXPERIMENT, ENVIRONMENT, "trials", "report") if (folder / name).exists()
    ]:
        raise InputError(
            f"{folder}: not a results folder, and a run would overwrite its {clashes[0]}; use another --out"
        )


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Hold a results folder for one run. The lock ends with its process, however that ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK).acquire(timeout=0)
    except Timeout:
        raise InputError(
            f"{folder}: another run is writing to this folder; wait, or use another --out"
        ) from None
    except OSError as error:
        raise InputError(f"{folder}: cannot write results there: {error.strerror}") from None
    with lock:
        yield


def write_manifest(folder: Path, name: str, trials: list[str], dataset: str | None = None) -> None:
    update_bytes(folder / MANIFEST, json_bytes(vars(Manifest(FORMAT_VERSION, name, trials, dataset))))


def write_experiment(folder: Path, experiment: Mapping[str, object]) -> None:
    update_bytes(
        folder / EXPERIMENT, yaml.safe_dump(experiment, sort_keys=False, allow_unicode=True).encode()
    )


def write_record(trial: Path, record: TrialRecord) -> None:
    write_checked(trial / RECORD, json_bytes(asdict(record)))


def write_samples(trial: Path, samples: Samples) -> None:
    rows = [(stage, index, ms) for stage, values in samples.items() for index, ms in enumerate(values)]
    frame = pl.DataFrame(rows, {"stage": pl.String, "sample": pl.Int32, "ms": pl.Float64}, orient="row")
    write_parquet(frame, trial / SAMPLES)


def detections_parquet(detections: pl.DataFrame, image_ids: Sequence[int | str]) -> bytes:
    """Return the file of detections whose `image` column holds positions in `image_ids`."""
    ids = id_column(image_ids).gather(detections["image"]).alias("image_id")
    return _parquet(detections.select(ids, pl.exclude("image")))


def write_parquet(frame: pl.DataFrame, path: Path) -> None:
    write_checked(path, _parquet(frame))


def _parquet(frame: pl.DataFrame) -> bytes:
    # Polars would interpret some characters of a path, and hide a full disk in an error of its own.
    frame.write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()
