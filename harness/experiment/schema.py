"""The keys of an experiment file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Literal, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)
from pydantic_core import PydanticCustomError

from harness import zoo
from harness.backends.base import BackendName, BuildOptions
from harness.detect.head import Thresholds
from harness.errors import suggest
from harness.files import user_path
from harness.measure.timing import StoppingRule
from harness.precision import Precision

Item = TypeVar("Item")


def _located(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context or Path.cwd()
    return (folder / user_path(path)).absolute()


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) else [value]


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _lowered(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


Location = Annotated[Path, AfterValidator(_located)]
Several = Annotated[list[Item], BeforeValidator(_listed), Field(min_length=1)]
Word = Annotated[Item, BeforeValidator(_lowered)]
Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1)]
Fraction = Annotated[float, BeforeValidator(_not_boolean), Field(ge=0, le=1)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: object) -> object:
        for key in value if isinstance(value, Mapping) else ():
            if key not in cls.model_fields:
                context = {"key": key, "hint": suggest(str(key), cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key; {hint}", context)
        return value


class ModelEntry(Settings):
    name: Annotated[str, Field(min_length=1)] | None = None
    path: Location | None = None
    weights: Literal["random"] | Path | None = None
    layout: str | None = None
    names: list[str] | Path | None = None
    category_ids: list[int] | None = None

    @property
    def label(self) -> str:
        return self.name or Path(self.path or "").stem

    @field_validator("weights", "names", mode="before")
    @classmethod
    def _file_or_value(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, str | Path) and (info.field_name, value) != ("weights", "random"):
            return _located(Path(value), info)
        if info.field_name == "names" and isinstance(value, list | tuple):
            if not all(isinstance(name, str | int) and not isinstance(name, bool) for name in value):
                raise ValueError("should all be text; put quotes around a name such as no or on")
        elif value not in (None, "random"):
            raise ValueError(f"should be a file name, not {value!r}")
        return value

    @model_validator(mode="after")
    def _has_source(self) -> "ModelEntry":
        if self.path is None and self.name is None:
            raise ValueError("needs a `path`, or the `name` of a model in the zoo")
        if self.path is None and self.label not in zoo.MODELS:
            raise ValueError(
                f"'{self.name}' has no `path` and is not in the zoo; {suggest(self.label, zoo.MODELS)}"
            )
        return self


def model_shorthand(value: object) -> object:
    """Expand a bare zoo name or file name."""
    if isinstance(value, str | Path):
        is_file = value not in zoo.MODELS and Path(value).suffix[1:].isalpha()
        return {"path" if is_file else "name": value}
    return value


class DatasetEntry(Settings):
    name: str | None = None
    annotations: Location | None = None
    images: Location | None = None
    limit: Count | None = None
    decoder: Word[Literal["auto", "cpu"]] = "auto"

    @model_validator(mode="after")
    def _has_source(self) -> "DatasetEntry":
        if self.name is not None and self.name not in zoo.DATASETS:
            raise ValueError(f"'{self.name}' is not a known data set; {suggest(self.name, zoo.DATASETS)}")
        if (self.annotations is None) != (self.images is None) or not (self.name or self.annotations):
            raise ValueError("needs both `annotations` and `images`, or the `name` of a known data set")
        # The user's own files replace a named set, so `--set` can swap them in, and do not take its name.
        return self.model_copy(update={"name": None}) if self.annotations else self


def dataset_shorthand(value: object) -> object:
    return {"name": value} if isinstance(value, str) else value


class Calibration(Settings):
    """For INT8 only."""

    images: Location
    count: Count = 200
    method: str = "entropy"


class Postprocess(Settings):
    score: Fraction = Thresholds.score
    iou: Fraction = Thresholds.iou
    max_detections: Annotated[Count, Field(le=1_000_000)] = Thresholds.max_detections
    multi_label: bool = Thresholds.multi_label
    class_agnostic: bool = Thresholds.class_agnostic


class ProfileRange(Settings):
    min: Count
    opt: Count
    max: Count

    @model_validator(mode="after")
    def _ordered(self) -> "ProfileRange":
        if not self.min <= self.opt <= self.max:
            raise ValueError(f"needs min <= opt <= max, but they are {self.min}, {self.opt} and {self.max}")
        return self


def _profile(value: object) -> object:
    if isinstance(value, Mapping | ProfileRange):
        return ProfileRange.model_validate(value)
    if _lowered(value) not in ("static", "dynamic"):
        raise ValueError(f"should be static, dynamic or {{min: , opt: , max: }}, not {value!r}")
    return _lowered(value)


ProfileEntry = Annotated[Literal["static", "dynamic"] | ProfileRange, BeforeValidator(_profile)]
BackendEntry = Literal["auto", BackendName]
Mounting = Literal["auto", "engine", "attached"]


class Sweep(Settings):
    backend: Several[Word[BackendEntry]] = ["auto"]
    precision: Several[Word[Precision]] = ["fp32"]
    batch: Several[Annotated[Count, Field(le=65535)]] = [1]  # The batch is a CUDA grid's second dimension.
    profile: Several[ProfileEntry] = ["static"]
    plugins: Several[Word[Mounting]] = ["auto"]


class Build(Settings):
    workspace_mib: Count | None = BuildOptions.workspace_mib
    optimization_level: Annotated[int, Field(ge=0, le=5)] = BuildOptions.optimization_level
    timing_cache: bool = BuildOptions.timing_cache
    jobs: Count = 1


class Timing(Settings):
    images: Count = 64
    warmup_seconds: Seconds = StoppingRule.warmup_seconds
    samples: Count = StoppingRule.samples
    seconds: Seconds = StoppingRule.seconds
    min_samples: Count = StoppingRule.min_samples


class Experiment(Settings):
    name: Annotated[str, Field(min_length=1)] = "experiment"
    models: Several[Annotated[ModelEntry, BeforeValidator(model_shorthand)]]
    dataset: Annotated[DatasetEntry | None, BeforeValidator(dataset_shorthand)] = None
    calibration: Calibration | None = None
    postprocess: Postprocess = Postprocess()
    sweep: Sweep = Sweep()
    build: Build = Build()
    timing: Timing = Timing()

    @field_validator("models")
    @classmethod
    def _distinct(cls, models: list[ModelEntry]) -> list[ModelEntry]:
        labels = [model.label for model in models]
        for label in labels:
            if labels.count(label) > 1:
                raise ValueError(f"two models are called '{label}'; give each its own `name`")
        return models
