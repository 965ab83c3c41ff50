"""A table of named things, in which an unknown name is an error, and to which other packages may add."""

from collections.abc import Iterator, Mapping
from importlib.metadata import EntryPoint, entry_points
from typing import Generic, TypeVar

from harness.support.errors import InputError, suggest

Item = TypeVar("Item")


class Registry(Generic[Item]):
    def __init__(self, noun: str, built_in: Mapping[str, Item], group: str = "", kind: type = object) -> None:
        """The entry points in `group` add objects of a `kind`. They load when first asked for."""
        self.built_in, self._loaded = built_in, dict(built_in)
        self._noun, self._group, self._kind = noun, group, kind

    def __iter__(self) -> Iterator[str]:
        yield from self.built_in
        yield from sorted({point.name.lower() for point in self._entry_points()} - self.built_in.keys())

    def __getitem__(self, name: str) -> Item:
        if name not in self._loaded:
            self._loaded[name] = self._load(name)
        return self._loaded[name]

    def _entry_points(self) -> list[EntryPoint]:
        return list(entry_points(group=self._group)) if self._group else []

    def _load(self, name: str) -> Item:
        found = {point.value: point for point in self._entry_points() if point.name.lower() == name}
        if not found:
            raise InputError(f"'{name}' is not a {self._noun}; {suggest(name, self)}")
        subject = f"the {self._noun} '{name}' from {' and '.join(found)}"
        if len(found) > 1:
            raise InputError(f"{subject} is ambiguous; uninstall one of those packages")
        try:
            item: Item = found.popitem()[1].load()
        except (ImportError, AttributeError) as error:
            raise InputError(f"{subject} cannot be loaded: {error}") from None
        if not isinstance(item, self._kind):
            raise InputError(f"{subject} should be a harness.{self._kind.__name__}, not {item!r}")
        return item
