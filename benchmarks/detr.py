"""facebook/detr-resnet-50, scored by harness from its name, beside transformers and pycocotools.

It needs the extra `transformers`, and downloads the model. Each side does its own preprocessing: to one
size, and to each image's own shape. The target is an AP within 0.005; the exit status is 1 if it is missed.
"""

import argparse
import sys
import tempfile
from pathlib import Path
from typing import Any

import onnxruntime
import PIL.Image
import torch
import transformers
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import harness
from harness.support.files import write_json

MODEL, SIDE = "facebook/detr-resnet-50", 800


@torch.no_grad()
def with_transformers(
    model: Any, annotations: Path, images: Path, limit: int | None, own_shape: bool
) -> float:
    size = {} if own_shape else {"size": {"height": SIDE, "width": SIDE}}
    processor = transformers.AutoImageProcessor.from_pretrained(MODEL, **size)
    truth, rows = COCO(annotations), []
    ids = sorted(truth.imgs)[:limit]
    for record in truth.loadImgs(ids):
        image = PIL.Image.open(images / record["file_name"]).convert("RGB")
        result = model(**processor(image, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(result, 0.001, [image.size[::-1]])
        for (x1, y1, x2, y2), score, label in zip(
            *(found[key].tolist() for key in ("boxes", "scores", "labels")), strict=True
        ):
            rows.append(
                {
                    "image_id": record["id"],
                    "category_id": label,
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "score": score,
                }
            )
    evaluation = COCOeval(truth, truth.loadRes(rows), "bbox")
    evaluation.params.imgIds = ids
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    return float(evaluation.stats[0])


def with_harness(annotations: Path, images: Path, limit: int | None, own_shape: bool) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        experiment = {
            "models": [{"path": f"hf:{MODEL}", "preprocess": {"own_shape": own_shape}}],
            "dataset": {"annotations": annotations, "images": images, "limit": limit},
            "sweep": {"backend": "onnxruntime", "batch": 2},
            "timing": {"images": 2, "warmup_seconds": 0, "samples": 1},
        }
        return harness.run(experiment, Path(folder) / "results", report=False).row(0, named=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--limit", type=int, help="use the first images")
    parser.add_argument("--out", type=Path, default=Path("results/reference/detr.json"))
    options = parser.parse_args()

    model = transformers.DetrForObjectDetection.from_pretrained(MODEL).eval()
    data, aps = (options.annotations, options.images, options.limit), {}
    for key, own_shape in (("own_shape_ap", True), ("ap", False)):
        row = with_harness(*data, own_shape)
        aps[key] = {"harness": row["ap"], "transformers": with_transformers(model, *data, own_shape)}
    versions = {module.__name__: module.__version__ for module in (torch, transformers, onnxruntime)}
    facts = {"model": MODEL, **{key: row[key] for key in ("params", "size", "batch", "images", "device")}}
    write_json(options.out, {**facts, "versions": versions, **aps})
    print(options.out.read_text())
    sys.exit(any(abs(x["harness"] - x["transformers"]) > 0.005 for x in aps.values()))


if __name__ == "__main__":
    main()
