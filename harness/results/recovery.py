"""Reading a results folder so that a damaged file costs only what it held."""

import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from harness.experiment.axes import AXES, Axis
from harness.results import store
from harness.support.console import warn
from harness.support.errors import InputError

Content = TypeVar("Content")
REPAIR = "The same `harness run` repairs it"


def unless_damaged(
    read: Callable[[Path], Content], path: Path, faults: list[str] | None = None
) -> Content | None:
    """Warn of any damage, and add its cause to `faults`."""
    try:
        return read(path)
    except InputError as error:
        warn(f"{error}. {REPAIR}")
        if faults is not None:
            faults.append(str(error).removeprefix(f"{path.parent}{os.sep}"))
        return None


def current_manifest(folder: Path) -> store.Manifest:
    """Return the manifest. If it is lost, the latest trial of each setting stands for the last run's."""
    try:
        return store.read_manifest(folder)
    except store.LostManifest as error:
        warn(
            f"{error}. The latest trial of each setting is shown, even if the last run left it out. {REPAIR}"
        )
    found = (
        (unless_damaged(store.read_record, store.trial_folder(folder, x)), x)
        for x in store.trial_names(folder)
    )
    records = [(record, name) for record, name in found if record]
    records.sort(key=lambda item: item[0].finished or "")
    experiment, latest = _stored_experiment(folder), dict[object, tuple[str, str]]()
    for record, name in records:
        values = store.axis_values(record)
        key = record.model, *(values.get(axis.field) for axis in AXES if _may_vary(axis, experiment))
        if record.status == "ok" or key not in latest or latest[key][0] != "ok":
            latest[key] = record.status, name
    title = str(experiment.get("name") or folder.resolve().name)
    return store.Manifest(store.FORMAT_VERSION, title, [name for _, name in latest.values()])


def _stored_experiment(folder: Path) -> dict[str, Any]:
    with suppress(InputError):
        return store.read_experiment(folder)
    return {}


def _may_vary(axis: Axis, experiment: dict[str, Any]) -> bool:
    """Another value of a threshold or a build key replaces a trial, unless the last run had a list."""
    with suppress(KeyError, TypeError, AttributeError):
        places = (x.get(axis.section, {}).get(axis.name) for x in (experiment, *experiment["models"]))
        return not axis.label or any(isinstance(value, list) for value in places)
    return True
