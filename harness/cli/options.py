"""Options that several commands share."""

from enum import Enum
from typing import Annotated

import typer


class Listing(str, Enum):
    table = "table"
    json = "json"


ListingOption = Annotated[Listing, typer.Option("--format", help="How to print the result.")]
