"""The keys of a model's `preprocess`."""

from typing import Annotated, Any, ClassVar, Literal

from pydantic import Field, field_validator, model_validator

from harness.experiment.fields import Count, Number, Settings, Several, Word, spelt, validating
from harness.tasks.preprocess_words import SPELLINGS, fields_from_words
from harness.tasks.resizing import Interpolation

_Spelt = spelt(SPELLINGS)
Positive = Annotated[Number, Field(gt=1e-30, lt=1e30)]


class PreprocessEntry(Settings):
    """The network's input is scale x (pixel - offset), or (pixel / 255 - mean) / std."""

    not_pixels: ClassVar[tuple[str, ...]] = ()
    scale: Several[Positive] | None = None
    offsets: Several[Number] | None = None
    mean: Several[Number] | None = None
    std: Several[Positive] | None = None
    color: Annotated[Literal["rgb", "bgr", "grey"], _Spelt] | None = None
    resize: Word[Literal["stretch", "letterbox"]] | None = None
    place: Annotated[Literal["centre", "top-left"], _Spelt] | None = None
    fill: Annotated[Number, Field(ge=0, le=255)] | None = None
    interpolation: Word[Interpolation] | None = None

    @field_validator("scale", "offsets", "mean", "std")
    @classmethod
    def _by_channel(cls, values: list[float] | None) -> list[float] | None:
        if values and len(values) not in (1, 3):
            raise ValueError(f"should be one number, or one for each of three channels, not {len(values)}")
        return values

    @model_validator(mode="after")
    def _consistent(self) -> "PreprocessEntry":
        validating(PreprocessEntry.changes)(self)
        return self

    def changes(self) -> dict[str, Any]:
        """Return the fields of `Preprocess` that it sets."""
        return fields_from_words({key: x for key, x in self if key not in self.not_pixels})


class ModelPreprocess(PreprocessEntry):
    """The network's input is scale x (pixel - offset), or (pixel / 255 - mean) / std."""

    not_pixels = "own_shape", "stride"
    own_shape: bool | None = None
    stride: Annotated[Count, Field(le=1024)] | None = None

    @model_validator(mode="after")
    def _stride_has_a_use(self) -> "ModelPreprocess":
        if self.stride and not self.own_shape:
            raise ValueError("`stride` is only for `own_shape: true`")
        return self
