"""The PyTorch side of `masks.py`. It is a program of its own, so it may run in another Python."""

import json
import statistics
import sys

import numpy as np
import torch
from torch.nn.functional import interpolate


def make_masks(
    prototypes: torch.Tensor, coefficients: torch.Tensor, boxes: torch.Tensor, place: list[int]
) -> torch.Tensor:
    left, top, right, bottom, width, height = place
    logits = (coefficients @ prototypes.flatten(1)).view(1, -1, *prototypes.shape[1:])
    resized = interpolate(logits[..., top:bottom, left:right], (height, width), mode="bilinear")[0]
    x1, y1, x2, y2 = boxes[:, :, None].chunk(4, 1)
    columns, rows = torch.arange(width, device="cuda"), torch.arange(height, device="cuda")[:, None]
    return (resized > 0) & ((columns >= x1) & (columns < x2)) & ((rows >= y1) & (rows < y2))


def measure(path: str, batch: int) -> dict[str, float]:
    with np.load(path) as arrays:
        images = [
            (
                *(
                    torch.from_numpy(arrays[f"{x}{n}"]).cuda()
                    for x in ("prototypes", "coefficients", "boxes")
                ),
                place,
            )
            for n, place in enumerate(arrays["places"].tolist())
        ]
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    passes = []
    for _ in range(4):  # The first warms up.
        passes.append(samples := [])
        for first in range(0, len(images), batch):
            start.record()
            for image in images[first : first + batch]:
                if len(image[1]):
                    make_masks(*image)
            end.record()
            end.synchronize()
            samples.append(start.elapsed_time(end))
    pixels = sum(int(make_masks(*image).sum()) for image in images if len(image[1]))
    return {"ms": statistics.median(sample for samples in passes[1:] for sample in samples), "pixels": pixels}


if __name__ == "__main__":
    print(
        json.dumps({"torch": torch.__version__, "cases": [measure(*job) for job in json.loads(sys.argv[1])]})
    )
