"""The kinds of value that an experiment file holds, and the base of its mappings."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    ValidationInfo,
    model_validator,
)
from pydantic_core import PydanticCustomError

from harness.errors import suggest
from harness.files import user_path
from harness.models.model import Size

Item = TypeVar("Item")
_MAX_SIDE = 16384


def located(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context or Path.cwd()
    return (folder / user_path(path)).absolute()


def _listed(value: object) -> object:
    return value if isinstance(value, list | tuple) and not isinstance(value, Size) else [value]


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def lowered(value: object) -> object:
    return value.lower() if isinstance(value, str) else value


def _size(value: object) -> Size:
    match = re.fullmatch(r"(\d{1,9})(?: ?x ?(\d{1,9}))?", str(value), re.IGNORECASE)
    size = Size(int(match[1]), int(match[2] or match[1])) if match else Size(0, 0)
    if not 0 < min(size) <= max(size) <= _MAX_SIDE:
        raise ValueError(
            f"should be a side of up to {_MAX_SIDE}, or width x height as in 640x384, not {value!r}"
        )
    return size


Location = Annotated[Path, AfterValidator(located)]
Several = Annotated[list[Item], BeforeValidator(_listed), Field(min_length=1)]
Word = Annotated[Item, BeforeValidator(lowered)]
Count = Annotated[int, BeforeValidator(_not_boolean), Field(ge=1)]
Number = Annotated[float, BeforeValidator(_not_boolean), Field(allow_inf_nan=False)]
Fraction = Annotated[float, BeforeValidator(_not_boolean), Field(ge=0, le=1)]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]
InputSize = Annotated[Size, PlainValidator(_size), PlainSerializer(str)]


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

    def given(self) -> dict[str, Any]:
        """Return the keys that were written out."""
        return self.model_dump(exclude_unset=True, exclude_none=True)
