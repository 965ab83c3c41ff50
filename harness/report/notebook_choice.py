"""Which notebooks a report executes, and with what parameters. Nothing here needs Jupyter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl
from pydantic import JsonValue

from harness.experiment.notebooks import (
    check_notebooks,
    declared_parameters,
    shipped_notebook,
)
from harness.experiment.schema import SHIPPED, NotebookEntry
from harness.passes.precisions import QUANTISED
from harness.results.rows import THRESHOLDS, varies
from harness.results.trials import precision_pairs


@dataclass(frozen=True)
class Notebook:
    name: str
    """The stem of its files in the report."""
    source: Path
    parameters: dict[str, JsonValue]
    own: bool


def _applicable(rows: pl.DataFrame) -> list[str]:
    ran = rows.filter(status="ok")
    applies = {
        "comparison": True,
        "precision": any(precision_pairs(rows)),
        "batch": ran.select("batch", "profile").n_unique() > 1 if len(ran) else False,
        "latency": len(ran) > 0,
        "accuracy": len(ran.drop_nulls(["ap", "data"])) > 0,
        "ablations": any(
            ran.drop_nulls(field).select(varies(field).any()).item() for field in (*THRESHOLDS, "size")
        ),
        "int8": ran["precision"].is_in(QUANTISED).any(),
    }
    return [name for name in SHIPPED if applies[name]]


def choose_notebooks(entries: Sequence[NotebookEntry], rows: pl.DataFrame) -> list[Notebook]:
    """`default` is the shipped ones that have something to show, apart from those that are named."""
    check_notebooks(entries)
    named, chosen = {entry.name for entry in entries if not entry.path}, dict[str, Notebook]()

    def add(name: str, source: Path, parameters: dict[str, JsonValue], own: bool) -> None:
        stem, taken = (
            re.sub(r"[^\w-]", "_", name)[:60] or "notebook",
            {"index", *chosen, *(SHIPPED if own else ())},
        )
        free = next(
            x for x in (stem, *(f"{stem}_{n}" for n in range(2, len(taken) + 2))) if x.lower() not in taken
        )
        chosen[free.lower()] = Notebook(free, source, parameters, own)

    for entry in entries:
        if entry.path:
            add(entry.name or entry.path.stem, entry.path, entry.parameters, True)
            continue
        for name in (
            [x for x in _applicable(rows) if x not in named] if entry.name == "default" else [str(entry.name)]
        ):
            known = declared_parameters(shipped_notebook(name))
            add(
                name,
                shipped_notebook(name),
                {key: x for key, x in entry.parameters.items() if key in known},
                False,
            )
    return list(chosen.values())
