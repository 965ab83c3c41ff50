"""The keys of one item of `models`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field, ValidationInfo, field_validator, model_validator

from harness.experiment.axes import MaxDetections, section_base
from harness.experiment.fields import (
    Count,
    InputSize,
    Location,
    Name,
    Number,
    Settings,
    Several,
    Text,
    Word,
    located,
    spelt,
)
from harness.experiment.layout_entry import LayoutEntry
from harness.models import zoo
from harness.models.model import Dialect
from harness.support.errors import InputError, suggest
from harness.tasks.preprocess import Interpolation, Preprocess

_Spelt = spelt({"gray": "grey", "center": "centre"})


class PreprocessEntry(Settings):
    """The network's input is scale x (pixel - offset)."""

    scale: Several[Annotated[Number, Field(gt=1e-30, lt=1e30)]] | None = None
    offsets: Several[Number] | None = None
    color: Annotated[Literal["rgb", "bgr", "grey"], _Spelt] | None = None
    resize: Word[Literal["stretch", "letterbox"]] | None = None
    place: Annotated[Literal["centre", "top-left"], _Spelt] | None = None
    fill: Annotated[Number, Field(ge=0, le=255)] | None = None
    interpolation: Word[Interpolation] | None = None

    @field_validator("scale", "offsets")
    @classmethod
    def _by_channel(cls, values: list[float] | None) -> list[float] | None:
        if values and len(values) not in (1, 3):
            raise ValueError(f"should be one number, or one for each of three channels, not {len(values)}")
        return values

    def applied_to(self, usual: Preprocess) -> Preprocess:
        if self.color and (self.color == "grey") != (usual.channels == 1):
            raise InputError(
                f"its input has {usual.channels} channel(s), so its color cannot be {self.color}"
            )
        changes: dict[str, Any] = {
            "divisors": self.scale and tuple(1 / scale for scale in (self.scale * 3)[:3]),
            "offsets": self.offsets and tuple((self.offsets * 3)[:3]),
            "bgr": self.color and self.color == "bgr",
            "letterbox": self.resize and self.resize == "letterbox",
            "centred": self.place and self.place == "centre",
            "fill": self.fill,
            "interpolation": self.interpolation,
        }
        return replace(usual, **{key: value for key, value in changes.items() if value is not None})


class ModelPostprocess(section_base("postprocess", defaults=False)):  # type: ignore[misc]
    """For one model. It wins over the experiment's `postprocess`, and over what the model stores."""

    use_regular_nms: bool | None = None
    detections_per_class: MaxDetections | None = None
    max_classes_per_detection: Annotated[Count, Field(le=1000)] | None = None


class ModelEntry(Settings):
    name: Name | None = None
    path: Location | None = None
    weights: Literal["random"] | Path | None = None
    dialect: Word[Dialect] | None = None
    layout: LayoutEntry | None = None
    size: InputSize | None = None
    names: list[Text] | Path | None = None
    category_ids: list[int] | None = None
    preprocess: PreprocessEntry = PreprocessEntry()
    postprocess: ModelPostprocess = ModelPostprocess()
    fp16_layers: Several[str] | None = None
    int8_layers: Several[str] | None = None
    calibration_table: Location | None = None

    @property
    def label(self) -> str:
        return self.name or Path(self.path or "").stem

    @field_validator("weights", "names", mode="before")
    @classmethod
    def _file_or_value(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, str | Path) and (info.field_name, value) != ("weights", "random"):
            return located(Path(value), info)
        if info.field_name == "names" and isinstance(value, list | tuple):
            if not all(isinstance(name, str | int | float) and not isinstance(name, bool) for name in value):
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
        is_file = value not in zoo.MODELS and (Path(value).suffix[1:].isalpha() or "*" in str(value))
        return {"path" if is_file else "name": value}
    return value
