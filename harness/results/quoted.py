"""The figures that a results folder's experiment quotes."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl
from pydantic import TypeAdapter, ValidationError

from harness.experiment.quoted import QuotedEntry
from harness.results import store
from harness.results.recovery import unless_damaged
from harness.results.rows import SCHEMA
from harness.support.errors import InputError
from harness.support.files import first_fault


def quoted_rows(folders: Iterable[Path]) -> pl.DataFrame:
    """Return them with a trial's fields, and `source`."""
    entries = dict.fromkeys(x for folder in folders for x in unless_damaged(_entries, folder) or ())
    return pl.DataFrame([x.model_dump(mode="json") for x in entries], {**SCHEMA, "source": pl.String})


def _entries(folder: Path) -> list[QuotedEntry]:
    try:
        return TypeAdapter(list[QuotedEntry]).validate_python(store.read_experiment(folder).get("quoted", []))
    except ValidationError as error:
        raise InputError(f"{folder / store.EXPERIMENT}: `quoted`: {first_fault(error)}") from None
