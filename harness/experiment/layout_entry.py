"""A model's `layout`: a name, or the fields of `harness.Layout`."""

from collections.abc import Mapping
from dataclasses import asdict, fields
from typing import Annotated, Any, get_type_hints

from pydantic import Field, PlainSerializer, PlainValidator, create_model

from harness.experiment.fields import Count, Number, Settings, spelt, validating
from harness.models.layout import Layout
from harness.models.onnx.layouts import find_layout
from harness.tasks.boxes.table import Activation, BoxFormat
from harness.tasks.preprocess import ULTRALYTICS, Interpolation, Preprocess


def _mapping_of(kind: type, defaults: Mapping[str, object], **stricter: object) -> Any:
    """Return settings with a dataclass's fields, so that a new field needs no second place."""
    types = get_type_hints(kind) | stricter
    keys: dict[str, Any] = {x.name: (types[x.name], defaults.get(x.name, ...)) for x in fields(kind)}
    return create_model(f"{kind.__name__}Fields", __base__=Settings, **keys)


_Divisor = Annotated[Number, Field(gt=1e-30)]
_PreprocessFields = _mapping_of(
    Preprocess,
    vars(ULTRALYTICS),
    fill=Annotated[Number, Field(ge=0, le=255)],
    interpolation=Annotated[Interpolation, spelt({})],
    offsets=tuple[Number, Number, Number],
    divisors=tuple[_Divisor, _Divisor, _Divisor],
    **dict.fromkeys(("width", "height"), Count),
)
_LayoutFields = _mapping_of(
    Layout,
    {**vars(Layout), "preprocess": _PreprocessFields()},
    box_format=Annotated[BoxFormat, spelt({"center": "centre"})],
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
    return Layout(**{**dict(given), "preprocess": Preprocess(**dict(given.preprocess))})


LayoutEntry = Annotated[
    str | Layout,
    PlainValidator(_layout, json_schema_input_type=str | _LayoutFields),
    PlainSerializer(lambda layout: layout if isinstance(layout, str) else asdict(layout)),
]
