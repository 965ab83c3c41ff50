"""The kinds of value that an experiment file holds, and the base of its mappings."""

import re
from collections.abc import Callable, Mapping, Sequence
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
    WithJsonSchema,
    model_validator,
)
from pydantic_core import PydanticCustomError

from harness.support.errors import InputError, suggest
from harness.support.files import as_stored, user_path
from harness.support.limits import MAX_SIDE
from harness.support.registry import Registry
from harness.support.yaml_text import as_written
from harness.tasks.preprocess import Size

Item = TypeVar("Item")
_SIZE_SCHEMA = {"type": "string", "pattern": "^[0-9]+( ?[xX] ?[0-9]+)?$"}


def located(path: Path, info: ValidationInfo) -> Path:
    folder: Path = info.context or Path.cwd()
    return as_stored((folder / user_path(path)).absolute())


def as_list(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) and not isinstance(value, Size) else [value]


def _not_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("should be a number, not true or false")
    return value


def _whole(value: object) -> object:
    """Accept 1e3 in quotes too."""
    is_power = isinstance(value, str) and re.fullmatch(r"[0-9.]*[0-9][eE]\+?[0-9]", value)
    return float(str(value)) if is_power else _not_boolean(value)


def lowered(value: object) -> object:
    return value.strip().lower() if isinstance(value, str) else value


def spelt(spellings: Mapping[str, str]) -> BeforeValidator:
    """Accept a word in either case, and by these other spellings."""
    return BeforeValidator(lambda value: spellings.get(str(lowered(value)), lowered(value)))


def validating(function: Callable[[Any], Item]) -> Callable[[Any], Item]:
    """Let pydantic add the file and line to a function's `InputError`."""

    def validate(value: object) -> Item:
        try:
            return function(value)
        except InputError as error:
            raise ValueError(str(error)) from None

    return validate


def name_in(table: Registry[Any], *others: str) -> object:
    """Return the type of a name in a table that other packages can add to."""

    def check(name: str) -> str:
        if name not in others:
            table[name]
        return name

    choices = Field(json_schema_extra=lambda schema: schema.update(enum=[*others, *table]))
    return Annotated[Word[str], AfterValidator(validating(check)), choices]


def _size(value: object) -> Size:
    match = re.fullmatch(r"(\d{1,9})(?: ?x ?(\d{1,9}))?", str(value), re.IGNORECASE)
    size = Size(int(match[1]), int(match[2] or match[1])) if match else Size(0, 0)
    if not 0 < min(size) <= max(size) <= MAX_SIDE:
        raise ValueError(
            f"should be a side of up to {MAX_SIDE}, or width x height as in 640x384, not {value!r}"
        )
    return size


Text = Annotated[str, BeforeValidator(as_written)]
Name = Annotated[str, Field(min_length=1), BeforeValidator(as_written)]
Location = Annotated[Path, BeforeValidator(as_written), AfterValidator(located)]
Several = Annotated[list[Item], BeforeValidator(as_list), Field(min_length=1)]
Word = Annotated[Item, BeforeValidator(lowered)]
Count = Annotated[int, Field(ge=1), BeforeValidator(_whole)]
Number = Annotated[float, Field(allow_inf_nan=False), BeforeValidator(_not_boolean)]
Fraction = Annotated[float, Field(ge=0, le=1), BeforeValidator(_not_boolean)]
Sigmas = Several[Annotated[Number, Field(gt=0)]]
Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(_not_boolean)]
InputSize = Annotated[Size, PlainValidator(_size), PlainSerializer(str), WithJsonSchema(_SIZE_SCHEMA)]


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, value: object) -> object:
        """A key that is empty, `null` or `~` counts as left out."""
        if not isinstance(value, Mapping):
            return value
        for key in value:
            if key not in cls.model_fields:
                context = {"key": key, "hint": suggest(str(key), cls.model_fields)}
                raise PydanticCustomError("unknown_key", "unknown key; {hint}", context)
        return {key: item for key, item in value.items() if item is not None}

    def given(self) -> dict[str, Any]:
        """Return the keys that were written out."""
        return {key: value for key, value in self if key in self.model_fields_set}
