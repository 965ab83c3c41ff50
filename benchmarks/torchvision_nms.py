"""The torchvision side of `postprocess.py`. It is a program of its own, so it may run in another Python."""

import json
import statistics
import sys
from functools import cache
from typing import Any

import numpy as np
import torch
import torchvision


@cache
def load(path: str) -> tuple[torch.Tensor, torch.Tensor]:
    with np.load(path) as arrays:
        return torch.from_numpy(arrays["boxes"]).cuda(), torch.from_numpy(arrays["scores"]).cuda()


def detect(boxes: torch.Tensor, scores: torch.Tensor, limits: dict[str, Any]) -> tuple[torch.Tensor, ...]:
    box, label = (scores > limits["score"]).nonzero(as_tuple=True)
    boxes, scores = boxes[box], scores[box, label]
    kept = torchvision.ops.batched_nms(boxes, scores, label, limits["iou"])[: limits["max_detections"]]
    return boxes[kept], scores[kept], label[kept]


def median_ms(path: str, batch: int, limits: dict[str, Any]) -> float:
    boxes, scores = load(path)
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    passes = []
    for _ in range(4):  # The first warms up.
        passes.append(samples := [])
        for first in range(0, len(boxes), batch):
            start.record()
            for image in range(first, first + batch):
                detect(boxes[image], scores[image], limits)
            end.record()
            end.synchronize()
            samples.append(start.elapsed_time(end))
    return statistics.median(sample for samples in passes[1:] for sample in samples)


if __name__ == "__main__":
    times = [median_ms(*job) for job in json.loads(sys.argv[1])]
    print(json.dumps({"torch": torch.__version__, "torchvision": torchvision.__version__, "ms": times}))
