"""Generated scenes of circles, squares and triangles: a data set that needs no download."""

from pathlib import Path

import numpy as np
import PIL.Image
import PIL.ImageDraw
from filelock import FileLock

from harness.support.arrays import Image
from harness.support.cache_checksums import is_intact, staged_entry
from harness.support.files import cache_dir, write_json

CLASS_NAMES = ("circle", "square", "triangle")
FOLDER = "shapes-1"
"""In the cache. It needs a new name for every change to the drawing."""
COUNT = 200
"""Seeds 0 to COUNT - 1 make the evaluation set. Training must use others."""

Box = tuple[int, int, int, int]
"""x, y, width, height."""


def draw_scene(seed: int) -> tuple[Image, list[tuple[int, Box]]]:
    """Return an image and the class and box of each shape in it."""
    rng = np.random.default_rng(seed)
    width, height = (int(side) for side in rng.integers(208, 272, 2))
    patches = PIL.Image.fromarray(rng.integers(10, 110, (4, 4, 3), dtype=np.uint8))
    canvas = patches.resize((width, height), PIL.Image.Resampling.BILINEAR)
    pen = PIL.ImageDraw.Draw(canvas)

    def colour() -> tuple[int, ...]:
        return tuple(rng.permutation([rng.integers(170, 256), *rng.integers(0, 256, 2)]).tolist())

    for _ in range(rng.integers(0, 5)):
        pen.line(rng.integers(0, [width, height, width, height]).tolist(), fill=colour(), width=2)

    shapes: list[tuple[int, Box]] = []
    for _ in range(rng.integers(2, 9)):
        side = int(np.exp(rng.uniform(np.log(22), np.log(120))))
        x, y = int(rng.integers(0, width - side)), int(rng.integers(0, height - side))
        if any(x < u + w and u < x + side and y < v + h and v < y + side for _, (u, v, w, h) in shapes):
            continue
        label = int(rng.integers(len(CLASS_NAMES)))
        right, bottom = x + side - 1, y + side - 1
        if CLASS_NAMES[label] == "circle":
            pen.ellipse((x, y, right, bottom), fill=colour())
        elif CLASS_NAMES[label] == "square":
            pen.rectangle((x, y, right, bottom), fill=colour())
        else:
            pen.polygon([(x, bottom), (right, bottom), ((x + right) // 2, y)], fill=colour())
        shapes.append((label, (x, y, side, side)))

    noisy = np.asarray(canvas) + rng.integers(-12, 13, (height, width, 3))
    return noisy.clip(0, 255).astype(np.uint8), shapes


def scene_files() -> tuple[Path, Path]:
    """Return the annotation file and image folder of the evaluation set, drawing it on first use."""
    folder = cache_dir("data") / FOLDER
    annotations = folder / "instances.json"
    with FileLock(folder.with_suffix(".lock")):
        if not is_intact(folder):
            with staged_entry(folder) as temporary:
                temporary.mkdir()
                _write_scenes(temporary, annotations.name)
    return annotations, folder


def _write_scenes(folder: Path, annotations_name: str) -> None:
    images = []
    boxes: list[dict[str, object]] = []
    for seed in range(COUNT):
        image, shapes = draw_scene(seed)
        name = f"{seed:04}.png"
        PIL.Image.fromarray(image).save(folder / name, compress_level=1)
        images.append({"id": seed + 1, "file_name": name, "width": image.shape[1], "height": image.shape[0]})
        for label, box in shapes:
            record = {"image_id": seed + 1, "category_id": label + 1, "bbox": box, "area": box[2] * box[3]}
            boxes.append({"id": len(boxes) + 1, "iscrowd": 0, **record})
    categories = [{"id": index + 1, "name": name} for index, name in enumerate(CLASS_NAMES)]
    write_json(folder / annotations_name, {"images": images, "annotations": boxes, "categories": categories})
