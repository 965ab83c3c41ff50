"""Options that several commands share."""

from enum import Enum
from pathlib import Path
from typing import Annotated

import typer


class Listing(str, Enum):
    table = "table"
    json = "json"


ModelArgument = Annotated[str, typer.Argument(help="A model file, or a name from the zoo.")]
WeightsOption = Annotated[str | None, typer.Option(help="Darknet weights. [default: beside the cfg]")]
LayoutOption = Annotated[str | None, typer.Option(help="The output layout of an ONNX model.")]
NamesOption = Annotated[Path | None, typer.Option(help="Class names, one a line.")]
ListingOption = Annotated[Listing, typer.Option("--format", help="How to print the result.")]
