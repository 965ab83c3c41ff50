"""The task `masks`. A detail is a mask's compressed run lengths, with its image's height and width."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import PIL.Image
import polars as pl
from hotcoco import mask as rle
from numpy.typing import NDArray

from harness.cuda.program import PACKED_FP16, Constant, Launch, Output, Plugin
from harness.data.annotations import Annotations, ImageRecord, annotated_size
from harness.data.images import ImageFile
from harness.support.arrays import Floats, Indices, Ints
from harness.support.errors import HarnessError, InputError
from harness.tasks.base import Record, Task, TaskSettings
from harness.tasks.boxes.head import Details, Instances, Thresholds
from harness.tasks.boxes.matching import Matches, Reals, Rules
from harness.tasks.boxes.scores import FIGURES, Scores, scores_from_matches
from harness.tasks.carried import CarryingHead, carried_of, plugin_behind
from harness.tasks.masks.annotations import Outline, Rle, checked_outline, outline_from_box, rle_from_outline
from harness.tasks.masks.outlines import cells_a_pixel, grid_of, mask_texts
from harness.tasks.preprocess import MAPPING

_DETAIL = np.dtype([("counts", object), ("height", np.int32), ("width", np.int32)])
_MOST_ROWS, _MOST_CHANNELS = 1400, 256
"""Of the logits. The kernel holds five columns of them, and a box's coefficients, in shared memory."""
_BYTES_A_COLUMN, _FEWEST_MASKS, _USUAL_SIDE = 4, 100, 1920
"""The room for an image's masks is as if each were as wide as the image, with a few edges in a column."""
_THREADS, _CROWDED_BELOW, _MANY_MASKS, _FEW_MASKS = 512, 0.05, (300, 2), (32, 1)
"""By score threshold, an image's blocks and those on one multiprocessor. Alone, one has more registers."""


class Masks(Task):
    name, singular, key, column, figures = "masks", "mask", "segmentation", "mask", FIGURES
    weight, error_power = 16, 2
    meanings = {  # noqa: RUF012
        MAPPING.name: "Left and top margin, image pixels in an input pixel across and down, and the image's "
        "width and height",
        "spans": "The first byte and the length of each mask in `masks`. One that ends beyond it is lost",
        "masks": "Read as bytes: the `counts` of COCO's compressed run lengths, at the image's size",
    }

    def reference(
        self, outputs: Sequence[Floats], head: CarryingHead, corners: Floats, rows: Indices, mapping: Floats
    ) -> Details:
        return _details(mask_texts(outputs, head, corners, rows, mapping), mapping[2, 1], mapping[2, 0])

    def plugin(
        self, boxes: Plugin, head: CarryingHead, thresholds: Thresholds, settings: TaskSettings
    ) -> Plugin:
        carried, grid, most = carried_of(head), grid_of(head), thresholds.max_detections
        channels = 1 if carried.maps is None else carried.shape[0]
        if grid[0] > _MOST_ROWS or channels > _MOST_CHANNELS:
            raise InputError(f"masks may have {_MOST_CHANNELS} prototypes of {_MOST_ROWS} rows")
        capacity = 1024 * (settings.mask_kib or _room_kib(_USUAL_SIDE, most))
        blocks, resident = _MANY_MASKS if thresholds.score < _CROWDED_BELOW else _FEW_MASKS
        constants: dict[str, Constant] = {
            **dict(zip(("GRID_ROWS", "GRID_COLUMNS"), grid, strict=True)),
            **dict(zip(("CELLS_A_PIXEL_X", "CELLS_A_PIXEL_Y"), cells_a_pixel(carried, grid), strict=True)),
            "MAPS": -1 if carried.maps is None else carried.maps,
            "CHANNELS": channels,
            "PACKED": boxes.inputs[0] == PACKED_FP16,
            "CAPACITY": capacity,
            "THREADS": _THREADS,
            "RESIDENT": resident,
        }
        launches = Launch("reset", 1, 1), Launch("masks", min(most, blocks), _THREADS)
        outputs = Output("spans", (most, 2), "int32"), Output("masks", (capacity // 4,), "int32")
        return plugin_behind(boxes, head, "Masks", constants, launches, outputs, (MAPPING,))

    def used(self, outputs: Sequence[NDArray[Any]]) -> Sequence[NDArray[Any]]:
        spans, words = outputs
        return spans, words[:, : int(spans.sum(axis=2).max(initial=0)) // 4 + 1]

    def read_plugin(self, outputs: Sequence[NDArray[Any]], counts: Ints, mappings: Floats) -> Details:
        texts = list[bytes]()
        for spans, words, count in zip(*outputs, counts.tolist(), strict=True):
            starts, ends = spans[:count].cumsum(axis=1).T.tolist()
            if (needed := max(ends, default=0)) > words.nbytes:
                raise HarnessError(
                    f"an image's masks take {math.ceil(needed / 1024)} KiB, but there is room for "
                    f"{words.nbytes // 1024}; raise the model's `mask_kib`"
                )
            text = words.view(np.uint8)[:needed].tobytes()
            texts += [text[start:end] for start, end in zip(starts, ends, strict=True)]
        return _details(texts, mappings[2, :, 1].repeat(counts), mappings[2, :, 0].repeat(counts))

    def read_objects(self, annotations: Annotations, records: Sequence[Record]) -> list[Any] | str:
        """A crowd that has no mask is its box."""
        images, outlines, bare = {x["id"]: x for x in annotations.images}, list[Outline](), []
        for box, record in zip(annotations.boxes, records, strict=True):
            try:
                outline = checked_outline(record.get(self.key) or [], images[box["image_id"]])
            except ValueError as error:
                raise InputError(f"{annotations.path}: {record['name']}: {error}") from None
            bare += [] if outline or box.get("iscrowd") else [record["name"]]
            outlines.append(outline or outline_from_box(*box["bbox"]))
        if not any(record.get(self.key) for record in records):
            return "the annotations have no masks"
        if bare:
            return f"{len(bare)} of the {len(records)} annotations, such as {bare[0]}, have no mask"
        return outlines

    def read_result(self, record: Record, image: ImageRecord) -> tuple[Any, list[float], float]:
        outline, size = checked_outline(record.get(self.key), image), annotated_size(image)
        if not (outline and (size or isinstance(outline, dict))):
            raise ValueError("it needs run lengths, or polygons on an image that has a width and height")
        runs = rle_from_outline(outline, *(size or (0, 0))[::-1])
        return (runs["counts"], *runs["size"]), rle.to_bbox(runs).tolist(), float(rle.area(runs))

    def joined(self, items: Sequence[Any]) -> Details:
        return np.array(items, _DETAIL)

    def settled(self, given: TaskSettings, shape: tuple[int, ...], objects: Sequence[Any]) -> TaskSettings:
        return given

    def for_images(self, settings: TaskSettings, files: Sequence[ImageFile], most: int) -> TaskSettings:
        side = math.isqrt(max(640**2, *(file.pixels for file in files)))
        return replace(settings, mask_kib=settings.mask_kib or _room_kib(side, most))

    def rules(
        self, details: Details, truth: Annotations, objects: Sequence[Any], settings: TaskSettings
    ) -> Rules:
        def overlaps(mine: Indices, theirs: Indices) -> Reals:
            found = _as_rles(details[mine])
            masks = [rle_from_outline(objects[index], *found[0]["size"]) for index in theirs]
            if len(sizes := {tuple(x["size"]) for x in (*found, *masks)}) > 1:
                image = truth.boxes[theirs[0]]["image_id"]
                raise InputError(f"{truth.path}: the masks of image {image!r} have the sizes {sizes}")
            return rle.iou(found, masks, [bool(truth.boxes[x].get("iscrowd")) for x in theirs])

        return Rules(overlaps)

    def scores(self, matches: Matches) -> Scores:
        return scores_from_matches(matches)

    def similarity(self, these: Instances, others: Instances, settings: TaskSettings) -> Reals:
        ious = rle.iou(_as_rles(these.details), _as_rles(others.details), [False] * len(others.details))
        same = these.details["counts"][:, None] == others.details["counts"]  # Both may be empty.
        return np.where(same, 1, np.reshape(ious, same.shape))

    def columns(self, details: Details) -> pl.DataFrame:
        texts = pl.Series(details["counts"].tolist(), dtype=pl.Binary).cast(pl.String)
        return pl.DataFrame(
            {self.column: texts, "mask_height": details["height"], "mask_width": details["width"]}
        )

    def as_coco(self, detail: Any) -> Any:
        counts, *size = detail.item()
        return {"size": size, "counts": counts.decode()}

    def stored_as_coco(self, row: Record) -> Any:
        return {"size": [row["mask_height"], row["mask_width"]], "counts": row[self.column]}

    def draw(self, canvas: PIL.Image.Image, detail: Any, colour: str) -> None:
        opacity = np.ascontiguousarray(rle.decode(self.as_coco(detail))) * np.uint8(110)
        canvas.paste(colour, mask=PIL.Image.fromarray(opacity))


def _room_kib(side: int, most: int) -> int:
    return math.ceil(_BYTES_A_COLUMN * side * max(most, _FEWEST_MASKS) / 1024)


def _details(texts: Sequence[bytes], heights: Any, widths: Any) -> Details:
    details = np.empty(len(texts), _DETAIL)
    details["counts"], details["height"], details["width"] = np.array(texts, object), heights, widths
    return details


def _as_rles(details: Details) -> list[Rle]:
    return [{"size": [height, width], "counts": counts} for counts, height, width in details.tolist()]
