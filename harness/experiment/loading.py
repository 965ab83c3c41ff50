"""From a YAML file or a mapping, and `--set` overrides, to a validated experiment."""

import os
import re
import reprlib
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from harness.experiment.model_entry import is_function, model_shorthand
from harness.experiment.schema import Experiment, dataset_shorthand, notebook_shorthand, timeout_shorthand
from harness.models.formats import is_model_path
from harness.support import limits
from harness.support.errors import InputError, nearest
from harness.support.files import as_stored, read_text, user_path
from harness.support.yaml_text import Lines, parse_yaml, unshared

_MOST_ERRORS = 20
_SHORTHANDS = {
    "models": model_shorthand,
    "dataset": dataset_shorthand,
    "timeout": timeout_shorthand,
    "report.notebooks": notebook_shorthand,
}


def load_experiment(
    source: str | PathLike[str] | Mapping[str, object],
    overrides: Sequence[str] = (),
    origin: str = "experiment",
) -> Experiment:
    """A model's file stands for an experiment with that model alone."""
    if isinstance(source, Mapping):
        folder, text, content = Path.cwd(), "", unshared(source, origin)
    elif is_model_path(Path(source)) or is_function(os.fspath(source)):
        origin, folder, text = os.fspath(source), Path.cwd(), ""
        content = {"name": Path(source).stem, "models": [model_shorthand(origin)]}
    else:
        path = as_stored(user_path(source))
        origin, folder, text = str(path), path.absolute().parent, read_text(path, limits.YAML_BYTES)
        parsed = parse_yaml(text, origin)
        if not isinstance(parsed, dict):
            raise InputError(f"{origin}: an experiment must be a mapping of keys, with at least `models`")
        content = parsed if parsed.get("name") is not None else {**parsed, "name": path.stem}
    for override in overrides:
        _apply(content, override)
    try:
        return Experiment.model_validate(content, context=folder)
    except ValidationError as error:
        lines = Lines(text)
        messages = (_explain(detail, origin, lines, overrides) for detail in error.errors()[:_MOST_ERRORS])
        raise InputError("\n".join(dict.fromkeys(messages))) from None


def _apply(content: dict[str, object], override: str) -> None:
    """Carry out one `a.b=value`, where the value is YAML and a number picks an item of a list."""
    dotted, equals, text = override.partition("=")
    keys = dotted.strip().split(".")
    if not equals or not all(keys):
        raise InputError(f"--set {override}: expected KEY=VALUE, as in sweep.batch=[1,8]")
    node: Any = content
    for depth, key in enumerate(keys):
        slot: str | int = key
        if isinstance(node, list) and key.isdecimal() and int(key) < len(node):
            slot = int(key)
        elif isinstance(node, dict):
            if node.get(key) is None:
                node[key] = {}
        else:
            raise InputError(f"--set {override}: `{'.'.join(keys[:depth])}` has no item `{key}`")
        if depth == len(keys) - 1:
            node[slot] = parse_yaml(text, f"--set {override}")
        else:
            node[slot] = _written_out(node[slot], keys[: depth + 1], keys[depth + 1])
        node = node[slot]


def _written_out(value: object, place: Sequence[str], following: str) -> object:
    """Undo the shorthands that `--set` could not reach into: one item for a list, or a word for a mapping."""
    if following == "0" and value != {} and not isinstance(value, list | tuple) and "parameters" not in place:
        return [value]
    shorthand = _SHORTHANDS.get(".".join(key for key in place if not key.isdecimal()))
    return shorthand(value) if shorthand else value


def _explain(detail: ErrorDetails, origin: str, lines: Lines, overrides: Sequence[str]) -> str:
    keys = [str(key) for key in detail["loc"]]
    message = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    given = reprlib.repr(detail["input"])
    if detail["type"] == "unknown_key":
        keys.append(str(detail["ctx"]["key"]))
    elif detail["type"] == "missing":
        message = "is required"
    elif detail["type"] == "model_type":
        message = f"should be a mapping of keys, not {given}"
    elif detail["type"] != "value_error":
        message += f", not {given}"
    if detail["type"] == "literal_error":
        choices = re.findall("'(.*?)'", detail["ctx"]["expected"])
        message += f"; did you mean '{close}'?" if (close := nearest(str(detail["input"]), choices)) else ""
    if not keys:
        return f"{origin}: {message}"
    dotted = ".".join(keys)
    for override in reversed(overrides):
        changed = override.partition("=")[0].strip()
        if f"{dotted}.".startswith(f"{changed}.") or changed.startswith(f"{dotted}."):
            return f"{origin} with --set {override}: {dotted}: {message}"
    return f"{origin}{lines.of(keys)}: {dotted}: {message}"


def experiment_from_options(
    model: str, entry: Mapping[str, object], overrides: Sequence[str] = (), **sections: object
) -> Experiment:
    """Validate a command's options for one model by the rules of the experiment file."""
    source: Any = model_shorthand(model)
    if str(layout := entry.get("layout")).lstrip().startswith("{"):
        entry = {**entry, "layout": parse_yaml(str(layout), "--layout")}
    experiment = load_experiment({"models": [{**source, **entry}], **sections}, overrides, origin="options")
    if (count := len(experiment.models)) > 1:
        raise InputError(f"{model}: this command takes one model, but the pattern matches {count} files")
    return experiment
