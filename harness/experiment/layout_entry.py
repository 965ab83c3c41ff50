"""A model's `layout`: a name, or the fields of `harness.Layout`."""

from dataclasses import asdict, fields, replace
from typing import Annotated, Any, get_type_hints

from pydantic import PlainSerializer, PlainValidator, create_model

from harness.experiment.fields import Count, Settings, spelt, validating
from harness.experiment.preprocess_entry import Positive, PreprocessEntry
from harness.models.layout import Layout, LayoutBoxFormat
from harness.models.onnx.layouts import find_layout
from harness.tasks.boxes.table import Activation
from harness.tasks.preprocess import ULTRALYTICS


class _PreprocessFields(PreprocessEntry):
    """A layout's also takes the fields of `harness.Preprocess`, as which it is stored."""

    width: Count | None = None
    height: Count | None = None
    channels: int | None = None
    letterbox: bool | None = None
    centred: bool | None = None
    rounded: bool | None = None
    bgr: bool | None = None
    divisors: tuple[Positive, Positive, Positive] | None = None


def _layout_fields(**stricter: object) -> Any:
    """Return settings with the dataclass's fields, so that a new field needs no second place."""
    types, defaults = get_type_hints(Layout) | stricter, {**vars(Layout), "preprocess": _PreprocessFields()}
    keys: dict[str, Any] = {x.name: (types[x.name], defaults.get(x.name, ...)) for x in fields(Layout)}
    return create_model("LayoutFields", __base__=Settings, **keys)


_LayoutFields = _layout_fields(
    box_format=Annotated[LayoutBoxFormat, spelt({"center": "centre"})],
    activation=Annotated[Activation, spelt({})],
    preprocess=_PreprocessFields,
)


@validating
def _layout(value: object) -> str | Layout:
    if isinstance(value, Layout):
        return value
    if isinstance(value, str):
        return find_layout(value)
    given = _LayoutFields.model_validate(value)
    return Layout(**{**dict(given), "preprocess": replace(ULTRALYTICS, **given.preprocess.changes())})


LayoutEntry = Annotated[
    str | Layout,
    PlainValidator(_layout, json_schema_input_type=str | _LayoutFields),
    PlainSerializer(lambda layout: layout if isinstance(layout, str) else asdict(layout)),
]
