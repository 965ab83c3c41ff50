"""A data set's detections as columns, and their scores."""

from collections.abc import Sequence

import numpy as np
import polars as pl

from harness.data.annotations import Annotations, id_column
from harness.support.errors import HarnessError
from harness.tasks.boxes.accuracy import Accuracy
from harness.tasks.boxes.breakdown import break_down, count_by_image
from harness.tasks.boxes.f1 import f1_scores
from harness.tasks.boxes.head import BatchDetections
from harness.tasks.boxes.matching import Matches, Reals, joined
from harness.tasks.boxes.scores import Scores, scores_from_matches


def table_from_detections(
    found: Sequence[BatchDetections], categories: Sequence[int | None], first: int
) -> pl.DataFrame:
    """Return a row for each detection, whose `image` is a position in the data set, from `first` on."""
    counts, boxes, scores, classes = (
        np.concatenate(part) for part in zip(*(x[:4] for x in found), strict=True)
    )
    if classes.max(initial=0) >= len(categories):
        raise HarnessError(
            f"the model found class {classes.max()}, but only {len(categories)} classes are known; "
            "give it `names` or `category_ids`"
        )
    return pl.DataFrame(
        {
            "image": np.repeat(first + np.arange(len(counts)), counts),
            "class": classes,
            "category_id": id_column(categories).gather(classes),
            **dict(zip(("x", "y", "width", "height"), boxes.T, strict=True)),
            "score": scores,
        }
    )


def rows_from_table(truth: Annotations, detections: pl.DataFrame) -> Reals:
    """Return them as `match` takes them. The code of a category that the annotations lack is NaN."""
    codes = {str(category): code for category, code in truth.category_codes().items()}
    found = detections["category_id"].unique().drop_nulls()
    known = pl.Series([codes.get(str(category)) for category in found], dtype=pl.Float64)
    code = pl.col("category_id").replace_strict(found, known, default=None, return_dtype=pl.Float64)
    return detections.select("image", "x", "y", "width", "height", "score", code).cast(pl.Float64).to_numpy()


def evaluate(truth: Annotations, parts: Sequence[Matches]) -> tuple[Scores, Accuracy, pl.DataFrame]:
    """Return the COCO figures and the best F1, what lies behind them, and the counts by image."""
    matches = joined(parts)
    scores = scores_from_matches(matches) | f1_scores(matches)
    return scores, break_down(truth, matches), count_by_image(matches)
