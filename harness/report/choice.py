"""Which notebooks a report executes, and with what parameters. Nothing here needs Jupyter."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import polars as pl
import yaml
from pydantic import JsonValue, TypeAdapter, ValidationError
from typing_extensions import NotRequired, TypedDict

from harness.errors import InputError, suggest
from harness.experiment.schema import NotebookEntry, Report
from harness.files import content_key, read_bytes, read_json, read_text, shipped_dir, write_bytes
from harness.report import SHIPPED
from harness.results import store
from harness.results.trials import precision_pairs


class _Metadata(TypedDict):
    tags: NotRequired[list[str]]


class _Cell(TypedDict):
    cell_type: str
    metadata: _Metadata
    source: str | list[str]


class _Notebook(TypedDict):
    cells: list[_Cell]
    nbformat: int


@dataclass(frozen=True)
class Notebook:
    name: str
    """The stem of its files in the report."""
    source: Path
    parameters: dict[str, JsonValue]
    own: bool


def _declared(path: Path) -> list[str]:
    """Return the names that a notebook's `parameters` cell sets."""
    cells = read_json(path, TypeAdapter(_Notebook), "not a notebook")["cells"]
    texts = ["".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", ())]
    return re.findall(r"^(\w+)\s*[:=]", "\n".join(texts), re.MULTILINE)


def _shipped(name: str) -> Path:
    return shipped_dir("notebooks") / f"{name}.ipynb"


def _copy(results: Path, path: Path) -> Path:
    return results / "report" / "sources" / f"{content_key(str(path))}.ipynb"


def check_notebooks(entries: Sequence[NotebookEntry]) -> None:
    for entry in entries:
        if entry.path:
            _declared(entry.path)
        elif entry.parameters:
            names = SHIPPED if entry.name == "default" else [str(entry.name)]
            known = [key for name in names for key in _declared(_shipped(name))]
            for key in entry.parameters.keys() - known:
                hint = suggest(key, dict.fromkeys(known))
                raise InputError(f"the notebook {entry.name} has no parameter '{key}'; {hint}")


def keep_sources(results: Path, entries: Sequence[NotebookEntry]) -> None:
    """Copy the user's own notebooks, so that the folder can be reported on another machine."""
    for path in filter(None, (entry.path for entry in entries)):
        write_bytes(_copy(results, path), read_bytes(path))


def entries_of(results: Path, given: Sequence[str] | None = None) -> list[NotebookEntry]:
    """Return those that are `given`, or else those of the experiment that made a results folder."""
    path = results / store.EXPERIMENT
    try:
        if given:
            return Report.model_validate({"notebooks": list(given)}).notebooks
        experiment = yaml.safe_load(read_text(path)) if path.exists() else {}
        entries = Report.model_validate(experiment.get("report", {}), context=results).notebooks
    except ValidationError as error:
        raise InputError(
            f"{'--notebook' if given else path}: {error.errors()[0]['msg'].removeprefix('Value error, ')}"
        ) from None
    except (yaml.YAMLError, AttributeError):
        raise InputError(f"{path}: damaged: it is not a YAML mapping") from None
    return [
        entry.model_copy(update={"path": _copy(results, entry.path), "name": entry.name or entry.path.stem})
        if entry.path and not entry.path.exists() and _copy(results, entry.path).exists()
        else entry
        for entry in entries
    ]


def _applicable(rows: pl.DataFrame) -> list[str]:
    ran = rows.filter(status="ok")
    applies = {
        "comparison": True,
        "precision": any(precision_pairs(rows)),
        "batch": ran.select("batch", "profile").n_unique() > 1 if len(ran) else False,
        "latency": len(ran) > 0,
        "accuracy": len(ran.drop_nulls(["ap", "data"])) > 0,
        "int8": "int8" in ran["precision"],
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
            known = _declared(_shipped(name))
            add(name, _shipped(name), {key: x for key, x in entry.parameters.items() if key in known}, False)
    return list(chosen.values())
