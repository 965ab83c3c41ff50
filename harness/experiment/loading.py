"""From a YAML file or a mapping, and `--set` overrides, to a validated experiment."""

import copy
from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError
from pydantic_core import ErrorDetails

from harness.errors import InputError
from harness.experiment.schema import Experiment, dataset_shorthand, model_shorthand
from harness.files import read_text, user_path


class _Loader(yaml.SafeLoader):
    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuse a repeated key, of which PyYAML would silently keep the last."""
        node = super().compose_mapping_node(anchor)
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        None, None, f"the key '{key.value}' is repeated", key.start_mark
                    )
                seen.add(key.value)
        return node


def load_experiment(
    source: str | PathLike[str] | Mapping[str, object],
    overrides: Sequence[str] = (),
    origin: str = "experiment",
) -> Experiment:
    if isinstance(source, Mapping):
        folder, text, content = Path.cwd(), "", copy.deepcopy(dict(source))
    else:
        path = user_path(source)
        origin, folder, text = str(path), path.absolute().parent, read_text(path)
        parsed = _parse(text, origin)
        if not isinstance(parsed, dict):
            raise InputError(f"{origin}: an experiment must be a mapping of keys, with at least `models`")
        content = {"name": path.stem, **parsed}
    content = {
        key: value
        for key, value in content.items()
        if value is not None or key not in Experiment.model_fields
    }
    for override in overrides:
        _apply(content, override)
    try:
        return Experiment.model_validate(content, context=folder)
    except ValidationError as error:
        messages = (_explain(detail, origin, text, overrides) for detail in error.errors())
        raise InputError("\n".join(dict.fromkeys(messages))) from None


def _parse(text: str, origin: str) -> object:
    try:
        return yaml.load(text, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(f"{origin}{line}: not valid YAML: {error.problem}") from None
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise InputError(f"{origin}: not valid YAML: {error}") from None


def _apply(content: dict[str, object], override: str) -> None:
    """Carry out one `a.b=value`, where the value is YAML and a number picks an item of a list."""
    dotted, equals, text = override.partition("=")
    keys = dotted.strip().split(".")
    if not equals or not all(keys):
        raise InputError(f"--set {override}: expected KEY=VALUE, as in sweep.batch=[1,8]")
    if isinstance(models := content.get("models"), list):
        content["models"] = list(map(model_shorthand, models))
    content["dataset"] = dataset_shorthand(content.get("dataset"))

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
            node[slot] = _parse(text, f"--set {override}")
        node = node[slot]


def _explain(detail: ErrorDetails, origin: str, text: str, overrides: Sequence[str]) -> str:
    keys = [str(key) for key in detail["loc"]]
    message = detail["msg"].removeprefix("Value error, ").removeprefix("Input ")
    if detail["type"] == "unknown_key":
        keys.append(str(detail["ctx"]["key"]))
    elif detail["type"] == "missing":
        message = "is required"
    elif detail["type"] == "model_type":
        message = f"should be a mapping of keys, not {detail['input']!r}"
    elif detail["type"] != "value_error":
        message += f", not {detail['input']!r}"
    dotted = ".".join(keys)
    for override in reversed(overrides):
        changed = override.partition("=")[0].strip()
        if f"{dotted}.".startswith(f"{changed}.") or changed.startswith(f"{dotted}."):
            return f"{origin} with --set {override}: {dotted}: {message}"
    return f"{origin}{_line(text, keys)}: {dotted}: {message}"


def _line(text: str, keys: Sequence[str]) -> str:
    """Return `:N` for the line of the deepest of these keys that the file has."""
    node, line = yaml.compose(text, yaml.SafeLoader), ""
    for key in keys:
        children = {}
        if isinstance(node, yaml.MappingNode):
            children = {str(name.value): (name, value) for name, value in node.value}
        elif isinstance(node, yaml.SequenceNode):
            children = {str(index): (item, item) for index, item in enumerate(node.value)}
        if key in children:
            start, node = children[key]
            line = f":{start.start_mark.line + 1}"
    return line


def experiment_from_options(
    model: str, entry: Mapping[str, object], overrides: Sequence[str] = (), **sections: object
) -> Experiment:
    """Validate a command's options for one model by the rules of the experiment file."""
    source: Any = model_shorthand(model)
    return load_experiment({"models": [{**source, **entry}], **sections}, overrides, origin="options")
