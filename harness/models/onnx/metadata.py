"""What Ultralytics' exporters write into a file. The values are Python literals."""

import ast
import warnings
from collections.abc import Mapping

from harness.support.limits import MAX_TEXT_BYTES, require_within
from harness.tasks.preprocess import Size


def stored_names(metadata: Mapping[str, str]) -> tuple[str, ...] | None:
    names = _literal(metadata, "names")
    if isinstance(names, dict) and set(names) == set(range(len(names))):
        names = [names[index] for index in range(len(names))]
    return tuple(map(str, names)) if isinstance(names, list) and names else None


def stored_size(metadata: Mapping[str, str]) -> Size | None:
    match _literal(metadata, "imgsz"):
        case [int(height), int(width)]:
            return Size(width, height)
    return None


def stored_keypoints(metadata: Mapping[str, str]) -> tuple[int, int] | None:
    match _literal(metadata, "kpt_shape"):
        case [int(points), int(values)]:
            return points, values
    return None


def _literal(metadata: Mapping[str, str], key: str) -> object:
    text = metadata.get(key, "None")
    require_within(f"its metadata '{key}' has", len(text), MAX_TEXT_BYTES, "bytes")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # Such as for a backslash in a name.
            return ast.literal_eval(text)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
