"""The keys of one item of `models`."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, BeforeValidator, Field, ValidationInfo, field_validator, model_validator

from harness.experiment.axes import MaxDetections, section_base
from harness.experiment.fields import (
    Count,
    InputSize,
    Location,
    Name,
    Settings,
    Several,
    Sigmas,
    Text,
    Word,
    located,
)
from harness.experiment.layout_entry import LayoutEntry
from harness.experiment.preprocess_entry import ModelPreprocess
from harness.models import zoo
from harness.models.checkpoints.transformers import HUB, is_on_hub, name_and_revision
from harness.models.model import Dialect
from harness.support.errors import suggest
from harness.support.yaml_text import as_written

_FUNCTION = re.compile(r"(.+\.py) *: *(\w+)")


def _source(path: Path, info: ValidationInfo) -> Path:
    """After `hf:` comes a folder, if there is one, or else a name on the Hub."""
    local = located(Path(str(path).removeprefix(HUB)), info)
    return path if is_on_hub(path) and not os.path.isdir(local) else local  # noqa: PTH112


def _function(text: str, info: ValidationInfo) -> str:
    if not (match := _FUNCTION.fullmatch(text)):
        raise ValueError(f"should be a Python file and a function, as in my_models.py:build, not {text!r}")
    return f"{located(Path(match[1]), info)}:{match[2]}"


class ModelPostprocess(section_base("postprocess", defaults=False)):  # type: ignore[misc]
    """For one model. It wins over the experiment's `postprocess`, and over what the model stores."""

    use_regular_nms: bool | None = None
    detections_per_class: MaxDetections | None = None
    max_classes_per_detection: Annotated[Count, Field(le=1000)] | None = None


class ModelEntry(Settings):
    name: Name | None = None
    path: Annotated[Path, BeforeValidator(as_written), AfterValidator(_source)] | None = None
    module: Annotated[Text, AfterValidator(_function)] | None = None
    family: Name | None = None
    weights: Literal["random"] | Path | None = None
    dialect: Word[Dialect] | None = None
    layout: LayoutEntry | None = None
    size: InputSize | None = None
    names: list[Text] | dict[int, Text] | Path | None = None
    category_ids: list[int] | None = None
    preprocess: ModelPreprocess = ModelPreprocess()
    postprocess: ModelPostprocess = ModelPostprocess()
    sigmas: Sigmas | None = None
    mask_kib: Annotated[Count, Field(le=2**20)] | None = None
    plugin_library: Several[Location] | None = None
    fp32_layers: Several[str] | None = None
    fp16_layers: Several[str] | None = None
    int8_layers: Several[str] | None = None
    calibration_table: Location | None = None

    @property
    def label(self) -> str:
        if self.name or self.module:
            return self.name or str(self.module).rpartition(":")[2]
        path = Path(self.path or "")
        if is_on_hub(path):
            return Path(name_and_revision(path)[0]).name
        return path.name if os.path.isdir(path) else path.stem  # noqa: PTH112

    @property
    def is_from_zoo(self) -> bool:
        return self.path is None and self.module is None

    @field_validator("weights", "names", mode="before")
    @classmethod
    def _file_or_value(cls, value: object, info: ValidationInfo) -> object:
        if isinstance(value, str | Path) and (info.field_name, value) != ("weights", "random"):
            return located(Path(value), info)
        if info.field_name == "names" and isinstance(value, list | tuple | dict):
            names = value.values() if isinstance(value, dict) else value
            if not all(isinstance(name, str | int | float) and not isinstance(name, bool) for name in names):
                raise ValueError("should all be text; put quotes around a name such as no or on")
        elif value not in (None, "random"):
            raise ValueError(f"should be a file name, not {value!r}")
        return value

    @model_validator(mode="after")
    def _has_source(self) -> "ModelEntry":
        if self.path and self.module:
            raise ValueError("has both a `path` and a `module`; give one")
        if self.is_from_zoo and self.name is None:
            raise ValueError("needs a `path`, a `module`, or the `name` of a model in the zoo")
        if self.is_from_zoo and self.label not in zoo.MODELS:
            raise ValueError(
                f"'{self.name}' has no `path` and is not in the zoo; {suggest(self.label, zoo.MODELS)}"
            )
        return self


def is_function(text: str) -> bool:
    return bool(_FUNCTION.fullmatch(text))


def model_shorthand(value: object) -> object:
    """Expand a bare zoo name, file name or function."""
    if isinstance(value, str | Path):
        if is_function(text := str(value)):
            return {"module": text}
        is_path = (
            Path(value).suffix[1:].isalpha() or re.search(rf"[*/\\]|^{HUB}", text) or isinstance(value, Path)
        )
        return {"path" if is_path and text not in zoo.MODELS else "name": value}
    return value
