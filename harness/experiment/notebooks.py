"""The notebooks that an experiment names, and their parameters."""

import re
from collections.abc import Sequence
from pathlib import Path

from pydantic import TypeAdapter
from typing_extensions import NotRequired, TypedDict

from harness.experiment.schema import SHIPPED, NotebookEntry
from harness.support.errors import InputError, suggest
from harness.support.files import read_json, shipped_dir


class _Metadata(TypedDict):
    tags: NotRequired[list[str]]


class _Cell(TypedDict):
    cell_type: str
    metadata: _Metadata
    source: str | list[str]


class _Notebook(TypedDict):
    cells: list[_Cell]
    nbformat: int


def declared_parameters(path: Path) -> list[str]:
    """Return the names that a notebook's `parameters` cell sets."""
    cells = read_json(path, TypeAdapter(_Notebook), "not a notebook")["cells"]
    texts = ["".join(cell["source"]) for cell in cells if "parameters" in cell["metadata"].get("tags", ())]
    return re.findall(r"^(\w+)\s*[:=]", "\n".join(texts), re.MULTILINE)


def shipped_notebook(name: str) -> Path:
    return shipped_dir("notebooks") / f"{name}.ipynb"


def check_notebooks(entries: Sequence[NotebookEntry]) -> None:
    for entry in entries:
        if entry.path:
            declared_parameters(entry.path)
        elif entry.parameters:
            names = SHIPPED if entry.name == "default" else [str(entry.name)]
            known = [key for name in names for key in declared_parameters(shipped_notebook(name))]
            for key in entry.parameters.keys() - known:
                hint = suggest(key, dict.fromkeys(known))
                raise InputError(f"the notebook {entry.name} has no parameter '{key}'; {hint}")
