"""One Pascal VOC annotation file."""

import math
from pathlib import Path
from typing import NamedTuple
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from harness.support.errors import InputError
from harness.support.files import read_bytes

_CORNERS = ("xmin", "ymin", "xmax", "ymax")
_FLAGS = {"": False, "0": False, "false": False, "unspecified": False, "1": True, "true": True}


class VocObject(NamedTuple):
    name: str
    corners: list[float]
    difficult: bool


class VocFile(NamedTuple):
    path: Path
    image: str
    size: tuple[int, int] | None
    objects: list[VocObject]


def read_voc_file(path: Path) -> VocFile:
    root, lines = _parsed(path)

    def error(element: Element, message: str) -> InputError:
        return InputError(f"{path}:{lines[element]}: {message}")

    def number(parent: Element, tag: str) -> float:
        if (element := parent.find(tag)) is None:
            raise error(parent, f"<{parent.tag}> has no <{tag}>")
        try:
            if math.isfinite(value := float(element.text or "")):
                return value
        except ValueError:
            pass
        raise error(element, f"<{tag}> should be a number, not {(element.text or '')[:40]!r}")

    if root.tag != "annotation":
        raise error(root, f"not a Pascal VOC file: it starts with <{root.tag}>, not <annotation>")
    objects = []
    for item in root.iter("object"):
        name, flag = ((item.findtext(tag) or "").strip() for tag in ("name", "difficult"))
        if not name or len(boxes := item.findall("bndbox")) != 1:  # A person's head and hands lie deeper.
            raise error(item, "an <object> should have a <name> and one <bndbox>")
        if flag.lower() not in _FLAGS:
            raise error(item, f"<difficult> should be 0 or 1, not {flag[:40]!r}")
        objects.append(VocObject(name, [number(boxes[0], tag) for tag in _CORNERS], _FLAGS[flag.lower()]))
    size = root.find("size")
    if size is None or not all((size.findtext(tag) or "").strip() for tag in ("width", "height")):
        sides = None
    else:
        sides = round(number(size, "width")), round(number(size, "height"))
    return VocFile(
        path, (root.findtext("filename") or "").strip(), sides if sides and all(sides) else None, objects
    )


def _parsed(path: Path) -> tuple[Element, dict[Element, int]]:
    """Return the root, and the line of each element."""
    parser, builder, lines = expat.ParserCreate(), TreeBuilder(), dict[Element, int]()

    def start(tag: str, attributes: dict[str, str]) -> None:
        lines[builder.start(tag, attributes)] = parser.CurrentLineNumber

    parser.StartElementHandler, parser.EndElementHandler = start, builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(read_bytes(path), True)
    except expat.ExpatError as error:
        raise InputError(f"{path}:{error.lineno}: not valid XML: {expat.ErrorString(error.code)}") from None
    except (ValueError, LookupError) as error:
        raise InputError(f"{path}: its encoding cannot be read ({error}); save it as UTF-8") from None
    return builder.close(), lines
