"""The notebooks of the experiment that made a results folder."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from harness.experiment.schema import NotebookEntry, Report
from harness.results import store
from harness.results.recovery import unless_damaged
from harness.support.errors import InputError
from harness.support.files import content_key, read_bytes, write_bytes


def _copy(results: Path, path: Path) -> Path:
    return results / "report" / "sources" / f"{content_key(str(path))}.ipynb"


def keep_sources(results: Path, entries: Sequence[NotebookEntry]) -> None:
    """Copy the user's own notebooks, so that the folder can be reported on another machine."""
    for path in filter(None, (entry.path for entry in entries)):
        write_bytes(_copy(results, path), read_bytes(path))


def entries_of(results: Path, given: Sequence[str] | None = None) -> list[NotebookEntry]:
    """Return those that are `given`, or else those of the experiment that made a results folder."""
    if given:
        return _entries({"notebooks": list(given)}, "--notebook")
    entries = unless_damaged(_stored_entries, results) or Report().notebooks
    return [
        entry.model_copy(update={"path": _copy(results, entry.path), "name": entry.name or entry.path.stem})
        if entry.path and not entry.path.exists() and _copy(results, entry.path).exists()
        else entry
        for entry in entries
    ]


def _entries(section: object, origin: object, folder: Path | None = None) -> list[NotebookEntry]:
    try:
        return Report.model_validate(section, context=folder).notebooks
    except ValidationError as error:
        raise InputError(f"{origin}: {error.errors()[0]['msg'].removeprefix('Value error, ')}") from None


def _stored_entries(results: Path) -> list[NotebookEntry]:
    return _entries(store.read_experiment(results).get("report", {}), results / store.EXPERIMENT, results)
