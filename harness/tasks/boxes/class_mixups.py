"""Explaining an AP near 0, where the boxes are right and only their classes are not."""

import numpy as np
import polars as pl

from harness.data.annotations import Annotations
from harness.tasks.boxes.nms import overlap
from harness.tasks.boxes.scores import Scores

_LOW_AP = 0.15
_CONFIDENT, _MOST_BOXES = 0.25, 2000
_BOX = ("x", "y", "width", "height")


def class_mixup(truth: Annotations, detections: pl.DataFrame, scores: Scores) -> str | None:
    """Return a note if most confident boxes lie on objects, but each class on those of another category."""
    if (scores["ap"] or 0) > _LOW_AP:
        return None
    confident = detections.filter(pl.col("score") > _CONFIDENT).top_k(_MOST_BOXES, by="score")
    order, hits = sorted(truth.categories), _objects_hit(truth, confident)
    places = {str(category): place for place, category in enumerate(order)}
    given = [places.get(str(category)) for category in confident["category_id"]]
    rows = pl.DataFrame(
        {"class": confident["class"], "given": pl.Series(given, dtype=pl.Int64), "found": hits}
    )
    rows = rows.filter(pl.col("found") >= 0)
    wrong = rows.filter(pl.col("given").ne_missing(pl.col("found")))
    pairs = wrong.group_by("class", "given", "found").len().sort("len", "class", "found", descending=True)
    usual = pairs.unique("class", keep="first", maintain_order=True)
    explained = int(usual["len"].sum())
    if not explained or explained < 0.5 * len(rows) or len(rows) < 0.3 * len(confident):
        return None
    label, _, found, _ = usual.row(0)
    shifts = usual.drop_nulls().group_by(shift=pl.col("found") - pl.col("given")).agg(pl.col("len").sum())
    shift, count = shifts.sort("len", "shift").row(-1) if len(shifts) else (0, 0)
    cause = f"shifted by {shift:+d}" if count > 0.8 * explained else "shifted or in another order"
    return (
        f"The classes seem {cause}: {len(wrong)} of {len(confident)} confident boxes lie on an object of "
        f"another category, as class {label} does on '{truth.categories[order[found]]}'. "
        "Correct the model's `names` or `category_ids`."
    )


def _objects_hit(truth: Annotations, detections: pl.DataFrame) -> pl.Series:
    """Return the place in id order of the category that each lies on, or -1."""
    positions, places = truth.positions(), {x: place for place, x in enumerate(sorted(truth.categories))}
    images = np.array([positions[box["image_id"]] for box in truth.boxes])
    theirs = np.array([box["bbox"] for box in truth.boxes], np.float32).reshape(-1, 4)
    ours = np.array(detections.select(_BOX).to_numpy(), np.float32).reshape(-1, 4)
    for boxes in (theirs, ours):
        boxes[:, 2:] += boxes[:, :2]
    hits = []
    for image, box in zip(detections["image"], ours, strict=True):
        (near,) = np.nonzero(images == image)
        ious = np.nan_to_num(overlap(box[None], theirs[near], None))
        hits.append(
            places[truth.boxes[near[ious.argmax()]]["category_id"]] if ious.max(initial=0) >= 0.5 else -1
        )
    return pl.Series(hits, dtype=pl.Int64)
