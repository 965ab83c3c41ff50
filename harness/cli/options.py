"""Options that several commands share."""

from enum import Enum
from pathlib import Path
from typing import Annotated, TypeVar

import typer

Value = TypeVar("Value")


class Listing(str, Enum):
    table = "table"
    json = "json"


ModelArgument = Annotated[
    str, typer.Argument(help="A model file, hf:NAME, FILE.py:FUNCTION, or a name from the zoo.")
]
WeightsOption = Annotated[str | None, typer.Option(help="Darknet weights. [default: beside the cfg]")]
LayoutOption = Annotated[str | None, typer.Option(help="The output layout of an ONNX model.")]
DialectOption = Annotated[
    str | None, typer.Option(help="What a cfg was written for: darknet, yolor or yolov5.")
]
SizeOption = Annotated[str | None, typer.Option(help="The input's side, or width x height as in 640x384.")]
NamesOption = Annotated[
    Path | None, typer.Option(help="Class names: one a line, a data.yaml or a label map.")
]
ListingOption = Annotated[Listing, typer.Option("--format", help="How to print the result.")]
IouOption = Annotated[
    float | None, typer.Option(help="Suppress overlaps above this. [default: 0.45; an SSD's own]")
]


def amount(value: float | None) -> float | None:
    if value is not None and not value >= 0:
        raise typer.BadParameter("it should be a number from 0 up")
    return value


def made(**options: Value | None) -> dict[str, Value]:
    """Return the options that were given."""
    return {name: value for name, value in options.items() if value is not None}
