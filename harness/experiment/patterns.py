"""From a model entry whose `path` or `weights` is a glob to an entry for each file."""

import glob
import os
import re
from pathlib import Path

from harness.experiment.model_entry import ModelEntry
from harness.models.checkpoints.transformers import CONFIG

_WILDCARD = re.compile(r"[*?]|\[.+\]")


def entries_from_pattern(entry: ModelEntry) -> list[ModelEntry]:
    """An entry without a pattern stays as it is."""
    keys = [key for key in ("path", "weights") if _is_pattern(getattr(entry, key))]
    if not keys:
        return [entry]
    if len(keys) > 1:
        raise ValueError(
            f"{entry.path} and {entry.weights}: only one of `path` and `weights` can be a pattern"
        )
    if entry.path is None:
        raise ValueError(f"{entry.weights}: a pattern in `weights` needs the `path` of the cfg")
    (key,) = keys
    pattern: Path = getattr(entry, key)
    root = next(folder for folder in pattern.parents if not _is_pattern(folder))
    matches = glob.glob(str(pattern.relative_to(root)), root_dir=root, recursive=True)  # noqa: PTH207
    files = sorted({name for name in matches if _may_be_model(root / name)}, key=_natural)
    if not files:
        raise ValueError(f"{pattern}: no file matches this pattern")
    entries = []
    for file in files:
        # A name depends on no other match, so a finished trial is kept when more checkpoints appear.
        name = " ".join(filter(None, [entry.name, Path(file).as_posix().removesuffix(pattern.suffix)]))
        entries.append(entry.model_copy(update={key: root / file, "name": name}))
    return entries


def _may_be_model(path: Path) -> bool:
    return not path.is_dir() or (path / CONFIG).exists()


def _is_pattern(path: object) -> bool:
    """What exists under that very name, such as `best[1].onnx`, is no pattern."""
    if not isinstance(path, Path) or os.path.lexists(path):
        return False
    return "\0" not in str(path) and (bool(_WILDCARD.search(path.name)) or _is_pattern(path.parent))


def _natural(name: str) -> tuple[list[str | int], str]:
    """Puts epoch2 before epoch10."""
    return [int(x) if place % 2 else x for place, x in enumerate(re.split(r"(\d+)", name))], name
