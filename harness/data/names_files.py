"""Class names as they come: one a line, a YOLO data.yaml, a TensorFlow label map, a list or a mapping."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeGuard

from google.protobuf import descriptor_pb2, message_factory, text_format

from harness.support import limits
from harness.support.errors import InputError
from harness.support.files import read_text
from harness.support.yaml_text import as_written, parse_yaml

UNUSED = "???"
"""The name of an index that a mapping leaves out."""
_LABEL_MAP = re.compile(r"^\s*item\s*:?\s*\{", re.MULTILINE)


def read_names(path: Path) -> tuple[str, ...]:
    text = read_text(path, limits.YAML_BYTES)
    if path.suffix.lower() in (".yaml", ".yml"):
        return names_in(parse_yaml(text, str(path), booleans=False), str(path))
    if path.suffix.lower() == ".pbtxt" or _LABEL_MAP.search(text):
        return _label_map(path, text)
    return tuple(line.strip() for line in text.strip().splitlines())


def is_data_yaml(content: object) -> TypeGuard[Mapping[str, Any]]:
    return isinstance(content, Mapping) and bool(content.keys() & {"names", "nc"})


def names_in(content: object, origin: str) -> tuple[str, ...]:
    """Return those under a data.yaml's `names`, or those that make up the whole file."""
    if not is_data_yaml(content):
        return names_from_value(content, origin)
    count = str(content.get("nc") or "")
    if content.get("names") is None and count.isdecimal() and len(count) < 6:
        return tuple(map(str, range(int(count))))
    names = names_from_value(content.get("names"), origin)
    if count not in ("", str(len(names))):
        raise InputError(f"{origin}: it has nc: {count}, but {len(names)} names")
    return names


def names_from_value(value: object, origin: str) -> tuple[str, ...]:
    """A mapping is from each class's index to its name."""
    if isinstance(value, Mapping) and value and all(re.fullmatch(r"\d{1,9}", str(key)) for key in value):
        by_index = {int(key): name for key, name in value.items()}
        limits.require_within(f"{origin}: it names class", max(by_index), limits.MAX_CLASSES, "classes")
        value = [by_index.get(index, UNUSED) for index in range(max(by_index) + 1)]
    if not isinstance(value, list | tuple) or not all(isinstance(x, str | int | float) for x in value):
        raise InputError(
            f"{origin}: the class names should be a list, as in [cat, dog], "
            "or a mapping, as in {0: cat, 1: dog}"
        )
    return tuple(str(as_written(name)).strip() for name in value)


def _label_map(path: Path, text: str) -> tuple[str, ...]:
    try:
        items = text_format.Parse(text, _label_map_message(), allow_unknown_field=True).item
    except text_format.ParseError as error:
        raise InputError(f"{path}: not a TensorFlow label map: {error}") from None
    names = {item.id: item.display_name or item.name for item in items}
    if not items or len(names) < len(items) or not all(x.HasField("id") and x.id >= 0 for x in items):
        raise InputError(f"{path}: a label map should have items, each with an id of its own from 0 up")
    return names_from_value(names, str(path))


def _label_map_message() -> Any:
    """Return an empty StringIntLabelMap, with the fields that name a class."""
    file, field = descriptor_pb2.FileDescriptorProto(name="label_map"), descriptor_pb2.FieldDescriptorProto
    item = file.message_type.add(name="Item")
    kinds = {"name": field.TYPE_STRING, "id": field.TYPE_INT32, "display_name": field.TYPE_STRING}
    for number, (name, kind) in enumerate(kinds.items(), start=1):
        item.field.add(name=name, number=number, type=kind, label=field.LABEL_OPTIONAL)
    file.message_type.add(name="LabelMap").field.add(
        name="item", number=1, type=field.TYPE_MESSAGE, type_name="Item", label=field.LABEL_REPEATED
    )
    return message_factory.GetMessages([file])["LabelMap"]()
