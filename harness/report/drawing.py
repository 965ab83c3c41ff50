"""Detections drawn on an image."""

from collections.abc import Sequence
from io import BytesIO
from pathlib import Path

import PIL.Image
import PIL.ImageDraw
import PIL.ImageFont

from harness.data.classes import class_name
from harness.support.arrays import Image
from harness.support.files import create_file, numbered_paths
from harness.tasks.base import Task
from harness.tasks.boxes.head import Detections, Instances


def _colour(label: int) -> str:
    return f"hsl({label * 137 % 360}, 90%, 65%)"


def save_drawing(
    image: Image, found: Detections, names: Sequence[str], folder: Path, stem: str, task: Task | None = None
) -> Path:
    """Write a PNG under a name that is still free, and return its path."""
    canvas = PIL.Image.fromarray(image)
    pen, size = PIL.ImageDraw.Draw(canvas), max(11, max(canvas.size) // 50)
    font = PIL.ImageFont.load_default(size)
    if task and isinstance(found, Instances):
        for detail, label in zip(found.details[::-1], found.classes[::-1].tolist(), strict=True):
            task.draw(canvas, detail, _colour(label))
    for (x, y, width, height), score, label in zip(*(part[::-1].tolist() for part in found), strict=True):
        colour = _colour(label)
        pen.rectangle((x, y, x + width, y + height), outline=colour, width=max(2, size // 6))
        corner, text = (x, max(0, y - size - 2)), f"{class_name(names, label)} {score:.2f}"
        pen.rectangle((*corner, x + pen.textlength(text, font) + 2, corner[1] + size + 2), fill=colour)
        pen.text((x + 1, corner[1]), text, "black", font)
    folder.mkdir(parents=True, exist_ok=True)
    paths = numbered_paths(folder / f"{stem}.png")
    canvas.save(png := BytesIO(), "PNG")
    return next(path for path in paths if create_file(path, png.getvalue()))
