"""A DeepStream `config_infer*.txt`, as the settings of the model that it names."""

import configparser
import math
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from harness.console import warn
from harness.errors import InputError
from harness.experiment.model_entry import ModelEntry
from harness.files import user_path
from harness.models.model import Size
from harness.models.reading import read_model_file

_KIND = "a DeepStream config"


def is_deepstream_config(path: Path) -> bool:
    return path.suffix.lower() == ".txt"


def entry_from_config(entry: ModelEntry, path: Path) -> ModelEntry:
    """Return the entry with the config's model as its `path`. Its own keys win over the config's."""
    config = _Config(path)
    onnx, cfg = config.file("onnx-file"), config.file("custom-network-config")
    if not (onnx or cfg):
        raise InputError(f"{path}: [property] has neither onnx-file nor custom-network-config")
    if config.file("mean-file"):
        raise config.error("mean-file", "is not supported; give offsets")
    config.choice("network-type", {"0": "a detector", "100": "raw tensors"})
    labels, table = config.file("labelfile-path"), config.file("int8-calib-file")
    if labels and entry.names is None and not labels.is_file():
        warn(f"{path}: its label file {labels} does not exist, so the classes have no names")
        labels = None

    preprocess = {
        "scale": config.numbers("net-scale-factor", 1.0, counts=(1,), positive=True),
        "offsets": config.numbers("offsets", 0.0, counts=(1, 3)),
        "color": config.choice("model-color-format", {"0": "rgb", "1": "bgr", "2": "grey"}),
        "resize": config.choice("maintain-aspect-ratio", {"0": "stretch", "1": "letterbox"}),
        "place": config.choice("symmetric-padding", {"0": "top-left", "1": "centre"}),
        "fill": 0.0,
    }
    postprocess = config.choice("cluster-mode", {"2": {}, "4": {"iou": 1.0}})
    settings: dict[str, object] = {
        "name": entry.label,
        "path": onnx or cfg,
        "weights": entry.weights or (None if onnx else config.file("model-file")),
        "names": labels if entry.names is None else entry.names,
        "calibration_table": entry.calibration_table or (table if table and table.is_file() else None),
        "size": entry.size or config.size(),
        "preprocess": entry.preprocess.model_copy(update={**preprocess, **entry.preprocess.given()}),
        "postprocess": entry.postprocess.model_copy(update={**postprocess, **entry.postprocess.given()}),
    }
    return entry.model_copy(update=settings)


class _Config:
    def __init__(self, path: Path) -> None:
        self._path = path
        text = read_model_file(path, _KIND).decode("utf-8-sig", "replace")
        # As in GLib's key files, indentation means nothing and the last of a repeated key wins.
        parser = configparser.ConfigParser(strict=False, interpolation=None, inline_comment_prefixes=("#",))
        try:
            parser.read_file(map(str.strip, text.splitlines()), path.name)
        except configparser.Error as error:
            raise InputError(f"{path}: not {_KIND}: {' '.join(error.message.split())[:200]}") from None
        if not parser.has_section("property"):
            advice = "; give the file that its config-file names" if parser.has_section("primary-gie") else ""
            raise InputError(f"{path}: not {_KIND} for a model: it has no [property] section{advice}")
        self._values = {key: value for key, value in parser["property"].items() if value}

    def error(self, key: str, message: str) -> InputError:
        return InputError(f"{self._path}: {key}={self._values[key]} {message}")

    def file(self, key: str) -> Path | None:
        return (self._path.parent / user_path(self._values[key])).absolute() if key in self._values else None

    def choice(self, key: str, meanings: Mapping[str, Any]) -> Any:
        """The first is DeepStream's default."""
        value = self._values.get(key, next(iter(meanings)))
        value = {"true": "1", "false": "0"}.get(value.lower(), value)
        if value not in meanings:
            raise self.error(key, f"is not supported; it can be {' or '.join(meanings)}")
        return meanings[value]

    def numbers(
        self, key: str, default: float, counts: tuple[int, ...], positive: bool = False
    ) -> list[float]:
        try:
            numbers = [float(item) for item in self._values.get(key, str(default)).rstrip("; ").split(";")]
        except ValueError:
            numbers = []
        low = 0 if positive else -math.inf
        if len(numbers) not in counts or not all(low < number < math.inf for number in numbers):
            what = "positive number" if positive else "number"
            raise self.error(key, f"should be {' or '.join(map(str, counts))} {what}(s), separated by ;")
        return numbers

    def size(self) -> Size | None:
        if "infer-dims" not in self._values:
            return None
        _, height, width = map(math.ceil, self.numbers("infer-dims", 0, counts=(3,), positive=True))
        return Size(width, height)
