"""Darknet's cfg syntax: a file becomes a list of sections that know their line numbers."""

import math
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TypeVar

from harness.models.reading import read_model_file
from harness.support.errors import InputError, suggest
from harness.support.limits import MAX_FAN, MAX_LAYERS, MAX_TEXT_BYTES, MAX_WINDOW, excess

Number = TypeVar("Number", int, float)
_MAX_NUMBER = 2**31 - 1
"""Darknet reads them as C's ints."""


@dataclass
class Section:
    path: Path
    line: int
    name: str
    values: dict[str, str] = field(default_factory=dict)
    lines: dict[str, int] = field(default_factory=dict)
    repeats: dict[str, tuple[str, int]] = field(default_factory=dict)
    """The last value and line of each key that is repeated."""

    def with_last_values(self) -> "Section":
        values = {**self.values, **{key: value for key, (value, _) in self.repeats.items()}}
        lines = {**self.lines, **{key: line for key, (_, line) in self.repeats.items()}}
        return replace(self, values=values, lines=lines)

    def error(self, message: str, key: str = "") -> InputError:
        return InputError(f"{self.path}:{self.lines.get(key, self.line)}: [{self.name[:40]}] {message}")

    def require_within(self, subject: str, value: int, limit: int, unit: str, key: str = "") -> None:
        if value > limit:
            raise self.error(excess(subject, value, limit, unit), key)

    def choice(self, key: str, default: str, valid: Iterable[str]) -> str:
        value = self.values.get(key, default)
        if value not in valid:
            raise self.error(f"{key}={_brief(value)} is not supported; {suggest(value, valid)}", key)
        return value

    def integer(self, key: str, default: int | None = None, minimum: int = 0) -> int:
        if key not in self.values and default is not None:
            return default
        value = self._one(key, self.integers(key))
        if value < minimum:
            raise self.error(f"{key}={value} must be at least {minimum}", key)
        return value

    def bounded(self, key: str, default: int | None, limit: int, unit: str, minimum: int = 1) -> int:
        value = self.integer(key, default, minimum)
        if abs(value) > limit:
            raise self.error(excess(f"{key} is", abs(value), limit, unit), key)
        return value

    def window(self, key: str, default: int, minimum: int = 1) -> int:
        """Read a size, stride, dilation or padding."""
        return self.bounded(key, default, MAX_WINDOW, "pixels", minimum) if key in self.values else default

    def number(self, key: str, default: float) -> float:
        return self._one(key, self.numbers(key)) if key in self.values else default

    def integers(self, key: str) -> list[int]:
        return self._list(key, int)

    def numbers(self, key: str) -> list[float]:
        return self._list(key, float)

    def refuse(self, *keys: str) -> None:
        """Stop at switches that would change the result and that the importer does not implement."""
        for key in keys:
            if self.values.get(key, "0") != "0":
                raise self.error(f"{key}={_brief(self.values[key])} is not supported", key)

    def _list(self, key: str, kind: Callable[[float], Number]) -> list[Number]:
        if key not in self.values:
            raise self.error(f"needs a value for '{key}'")
        # Only there is a trailing comma harmless: in a list of layers Darknet takes it for layer 0.
        text = self.values[key].rstrip(",") if key == "anchors" else self.values[key]
        self.require_within(f"{key} lists", text.count(",") + 1, MAX_FAN, "numbers", key)
        try:
            numbers = [float(item) for item in text.split(",")]
        except ValueError:
            numbers = [math.nan]
        for number in numbers:
            if not abs(number) <= _MAX_NUMBER:
                bound = "" if math.isnan(number) else f" within the limit of {_MAX_NUMBER:,}"
                raise self.error(f"{key}={_brief(text)} must hold only numbers{bound}", key)
        return [kind(number) for number in numbers]

    def _one(self, key: str, numbers: list[Number]) -> Number:
        if len(numbers) != 1:
            raise self.error(f"{key}={_brief(self.values[key])} must be one number", key)
        return numbers[0]


def _brief(value: str) -> str:
    return value if len(value) <= 200 else f"{value[:200]}..."


def read_cfg(path: Path) -> list[Section]:
    """Return the sections of a cfg, of which the first is `[net]`."""
    sections: list[Section] = []
    # Only comments can hold text outside ASCII, and those come in any encoding.
    text = read_model_file(path, "a Darknet cfg", MAX_TEXT_BYTES).decode("utf-8-sig", "replace")
    text = re.sub(r"(?<!\r)\r+\n", "\n", text).replace("\r", "\n")
    for number, raw in enumerate(re.sub(r"(?:[#;]|//).*", "", text).split("\n"), start=1):
        line = "".join(raw.split())
        if not line:
            continue
        key, equals, value = line.partition("=")
        if line.startswith("[") and line.endswith("]"):
            sections.append(Section(path, number, line[1:-1]))
            if len(sections) - 1 > MAX_LAYERS:
                found = len(re.findall(r"(?m)^[^\S\n]*\[", text)) - 1
                raise InputError(excess(f"{path}:{number}: it has", found, MAX_LAYERS, "layers"))
        elif not sections or not equals:
            expected = "key=value or a [section]" if sections else "a Darknet cfg, which starts with [net]"
            raise InputError(f"{path}:{number}: expected {expected}, but found {raw.strip()[:40]!r}")
        elif value and key not in sections[-1].values:  # As in Darknet, the first of a repeated key wins.
            sections[-1].values[key] = value
            sections[-1].lines[key] = number
        elif value:
            sections[-1].repeats[key] = value, number
    if not sections or sections[0].name not in ("net", "network"):
        raise InputError(f"{path}: not a Darknet cfg: it does not start with [net]")
    return sections
