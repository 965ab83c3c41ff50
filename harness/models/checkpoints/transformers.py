"""The detectors of transformers, from the Hugging Face Hub or from a folder."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from harness.data.download import DownloadError
from harness.models.checkpoints.framework import Facts, Framework, export_module, parameter_count
from harness.models.layout import Layout
from harness.models.model import ModelFiles
from harness.support.digests import file_digests
from harness.support.errors import InputError
from harness.support.files import content_key
from harness.support.limits import MAX_SIDE
from harness.tasks.preprocess import Preprocess, Size, tensor_from_image

HUB = "hf:"
CONFIG = "config.json"
_READ = ("*config.json", "*.safetensors", "pytorch_model*.bin", "*.index.json")


def is_on_hub(path: Path) -> bool:
    return str(path).startswith(HUB)


def name_and_revision(path: Path) -> tuple[str, str | None]:
    name, _, revision = path.as_posix().removeprefix(HUB).partition("@")
    return name, revision or None


def _identify(files: ModelFiles) -> str | None:
    """A model on the Hub is known by its commit."""
    if not is_on_hub(folder := files.path):
        if not (folder / CONFIG).is_file():
            raise InputError(f"{folder}: a folder should be a transformers model, but it has no {CONFIG}")
        found = sorted(path for pattern in _READ for path in folder.glob(pattern) if path.is_file())
        return content_key([path.name for path in found], file_digests(found))
    import huggingface_hub
    from huggingface_hub import errors

    name, revision = name_and_revision(files.path)
    try:
        config = huggingface_hub.hf_hub_download(
            name, CONFIG, revision=revision, local_files_only=not files.make
        )
    except errors.LocalEntryNotFoundError as error:
        if not files.make:
            return None
        raise DownloadError(f"{files.path}: it cannot be downloaded: {error.__cause__ or error}") from None
    except (errors.HfHubHTTPError, errors.HFValidationError) as error:
        cause = str(error).strip().splitlines()[0]
        raise InputError(
            f"{files.path}: it is neither a folder nor a model that the Hub gives: {cause}"
        ) from None
    return Path(config).parent.name


def _export(files: ModelFiles, key: str | None, target: Path) -> Facts:
    import torch
    import transformers

    source, revision = (
        (name_and_revision(files.path)[0], key) if is_on_hub(files.path) else (files.path, None)
    )
    options = {"revision": revision, "trust_remote_code": False}
    processor = transformers.AutoImageProcessor.from_pretrained(source, **options)
    model, loading = transformers.AutoModelForObjectDetection.from_pretrained(
        source, output_loading_info=True, **options
    )
    if missing := sorted(loading["missing_keys"]):
        raise InputError(f"{files.path}: it lacks {len(missing)} of its weights, such as {missing[0]}")
    own, bound = _own_size(processor)
    width, height = files.size or own

    class Detector(torch.nn.Module):  # type: ignore[misc]
        def __init__(self) -> None:
            super().__init__()
            self.model = model.float()

        def forward(self, pixels: Any) -> tuple[Any, Any]:
            result = self.model(pixel_values=pixels)
            return result.logits, result.pred_boxes

    detector, config = Detector().eval(), model.config
    columns = detector(torch.zeros(1, 3, height, width))[0].shape[-1]
    export_module(detector, (3, height, width), target, ["logits", "pred_boxes"], files)
    softmax = columns > config.num_labels or not getattr(config, "use_focal_loss", True)
    names = tuple(str(config.id2label.get(index, "")) for index in range(columns - softmax))
    preprocess, same = _preprocess(processor)
    layout = Layout(
        ("pred_boxes", 0),
        ("logits", 0),
        box_format="centre",
        normalised=True,
        activation="softmax" if softmax else "sigmoid",
        nms=False,
        multi_label=not softmax,
        preprocess=preprocess,
    )
    caveats = () if same else ("its image processor gives other pixels than harness can",)
    unnamed = all(name == f"LABEL_{index}" for index, name in enumerate(names))
    trained = None if bound else own
    return Facts(parameter_count(model), None if unnamed else names, layout, trained, caveats, bound)


def _own_size(processor: Any) -> tuple[Size, Size | None]:
    """Return it, and the size within which each image keeps its shape, unless all are stretched."""
    size = processor.size
    if size.get("width"):
        return Size(size["width"], size["height"]), None
    if size.get("max_width"):
        return (largest := Size(size["max_width"], size["max_height"])), largest
    short = size["shortest_edge"]
    return Size(short, short), Size(size.get("longest_edge") or MAX_SIDE, short)


def _preprocess(processor: Any) -> tuple[Preprocess, bool]:
    """Return the nearest to what the processor does, and whether it is the same.

    Its settings do not say whether it antialiases, so it is tried on noise.
    """
    mean, std = (processor.image_mean, processor.image_std) if processor.do_normalize else (0, 1)
    scale = processor.rescale_factor if processor.do_rescale else 1
    noise, side = np.random.default_rng(0).integers(0, 256, (100, 100, 3), np.uint8), 32
    size = {"height": side, "width": side}
    theirs = processor(PIL.Image.fromarray(noise), size=size, do_pad=False, return_tensors="pt")[
        "pixel_values"
    ]

    def levels_off(ours: Preprocess) -> float:
        return float(np.abs(tensor_from_image(noise, ours) - theirs[0].numpy()).mean() * max(ours.divisors))

    pillow = Preprocess(side, side, interpolation="pillow", scale=scale, mean=mean, std=std)
    nearest = min(pillow, replace(pillow, interpolation="opencv"), key=levels_off)
    return nearest, levels_off(nearest) < 1


TRANSFORMERS = Framework(
    "transformers",
    ("torch", "torchvision", "transformers", "timm"),
    _identify,
    _export,
    lambda scratch: {"HF_HUB_DISABLE_TELEMETRY": "1"},
)
