"""YAML as people write it, within limits: PyYAML, without the habits of YAML 1.1 that change a value."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import yaml

from harness.support import limits
from harness.support.errors import InputError

_TAG = "tag:yaml.org,2002:"
_DIGITS = "[0-9][0-9_]*"
_WHOLE = rf"[-+]?{_DIGITS}$|0x[0-9a-fA-F]+$"
_REAL = rf"[-+]?({_DIGITS}(\.[0-9_]*)?|\.{_DIGITS})([eE][-+]?[0-9]+)?$|[-+]?\.(?i:inf)$|\.(?i:nan)$"
_TOO_DEEP = f"it is nested deeper than the limit of {limits.YAML_DEPTH} levels"
_TOO_MANY = f"with its aliases written out, it has more than the limit of {limits.YAML_VALUES:,} values"


class _Whole(int):
    written = ""


class _Real(float):
    written = ""


def as_written(value: object) -> object:
    """Return a number as the file spelt it, for where a name is expected: `007` is not `7`."""
    return value.written if isinstance(value, _Whole | _Real) else value


class _Refusal(yaml.MarkedYAMLError):
    def __init__(self, problem: str, mark: Any) -> None:
        super().__init__(problem=problem, problem_mark=mark)


class _Loader(yaml.SafeLoader):
    # Here, 010 is not octal, 1:30 is not ninety, and 2024-01-31 is not a date.
    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        first: [(tag, rule) for tag, rule in rules if tag.removeprefix(_TAG) in ("bool", "null", "merge")]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def __init__(self, text: str) -> None:
        super().__init__(text)
        self._depth = self._aliases = self._values = 0
        self._sizes: dict[int, int] = {}

    def compose_node(self, parent: Any, index: Any) -> Any:
        """Count as it goes, so that nothing past a limit is ever built."""
        event, before = self.peek_event(), self._values  # type: ignore[no-untyped-call]
        self._depth += 1
        if self._depth > limits.YAML_DEPTH:
            raise _Refusal(_TOO_DEEP, event.start_mark)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if not isinstance(event, yaml.AliasEvent):
            self._values += 1
            self._sizes[id(node)] = self._values - before
        elif id(node) in self._sizes:
            self._aliases, self._values = self._aliases + 1, self._values + self._sizes[id(node)]
        else:
            raise _Refusal(f"the alias *{event.anchor} is inside the value that it names", event.start_mark)
        if self._aliases > limits.YAML_ALIASES:
            raise _Refusal(f"it has more than the limit of {limits.YAML_ALIASES:,} aliases", event.start_mark)
        if self._values > limits.YAML_VALUES:
            raise _Refusal(_TOO_MANY, event.start_mark)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """Refuse a repeated key, of which PyYAML would silently keep the last."""
        node, seen = super().compose_mapping_node(anchor), dict[str, int]()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    problem = f"the key '{key.value}' is repeated; it is already on line {seen[key.value]}"
                    raise _Refusal(problem, key.start_mark)
                seen[key.value] = key.start_mark.line + 1
        return node


def _number(loader: _Loader, node: yaml.ScalarNode) -> _Whole | _Real:
    number: _Whole | _Real
    if node.tag == f"{_TAG}float":
        number = _Real(loader.construct_yaml_float(node))
    else:
        text = loader.construct_scalar(node)
        number = _Whole(text.replace("_", ""), 16 if "x" in text else 10)
    number.written = node.value
    return number


for _name, _rule in (("int", _WHOLE), ("float", _REAL)):
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(_rule), list("-+.0123456789"))
    _Loader.add_constructor(_TAG + _name, _number)


class _WordLoader(_Loader):
    """A class may be called no or on."""


_WordLoader.add_constructor(f"{_TAG}bool", lambda loader, node: node.value)


def parse_yaml(text: str, origin: str, booleans: bool = True) -> object:
    try:
        return unshared(yaml.load(text, _Loader if booleans else _WordLoader), origin)
    except yaml.MarkedYAMLError as error:
        line = f":{error.problem_mark.line + 1}" if error.problem_mark else ""
        kind = "" if isinstance(error, _Refusal) else "not valid YAML: "
        hint = "; indent with spaces" if "'\\t'" in str(error.problem) else ""
        hint = "; write a path with / or in single quotes" if "escape" in str(error.problem) else hint
        hint = (
            "; put quotes around a pattern that starts with *" if "an alias" in str(error.context) else hint
        )
        raise InputError(f"{origin}{line}: {kind}{error.problem}{hint}") from None
    # A value that does not fit its explicit tag raises any of these.
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, TypeError, RecursionError) as error:
        raise InputError(f"{origin}: not valid YAML: {error}") from None


def unshared(content: object, origin: str) -> Any:
    """Return a copy in which no list or mapping is in two places, so that `--set` changes only one."""
    count = 0

    def copy(value: object, depth: int) -> object:
        nonlocal count
        count += 1
        if depth > limits.YAML_DEPTH or count > limits.YAML_VALUES:
            raise InputError(f"{origin}: {_TOO_DEEP if depth > limits.YAML_DEPTH else _TOO_MANY}")
        if isinstance(value, Mapping):
            return {key: copy(item, depth + 1) for key, item in value.items()}
        if isinstance(value, list):
            return [copy(item, depth + 1) for item in value]
        return value

    return copy(content, 1)


class Lines:
    """Where a text that has been parsed has each of its keys."""

    def __init__(self, text: str) -> None:
        self._root = yaml.compose(text, _Loader)

    def of(self, keys: Sequence[str]) -> str:
        """Return `:N` for the line of the deepest of these keys that the text has."""
        node, line = self._root, ""
        for key in keys:
            if key in (children := _children(node)):
                start, node = children[key]
                line = f":{start.start_mark.line + 1}"
        return line


def _children(node: yaml.Node | None) -> dict[str, tuple[yaml.Node, yaml.Node]]:
    if isinstance(node, yaml.SequenceNode):
        return {str(index): (item, item) for index, item in enumerate(node.value)}
    if isinstance(node, yaml.MappingNode):
        return {str(name.value): (name, value) for name, value in node.value}
    return {}
