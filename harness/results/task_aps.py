"""Each task's AP. A trial is judged by that of its masks or keypoints, if those were scored."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import polars as pl

from harness.tasks.table import BOXES, TASKS


class TaskAp(NamedTuple):
    task: str
    field: str
    title: str


BOX_AP = TaskAp(BOXES, "ap", "AP")
APS = (BOX_AP, *(TaskAp(name, task.field(), f"{task.singular} AP") for name, task in TASKS.items()))
BY_TASK = {x.task: x for x in APS}


def own_ap(*rows: Mapping[str, Any]) -> TaskAp:
    """Return the last that all these rows have."""
    return next((x for x in APS[::-1] if rows and all(row.get(x.field) is not None for row in rows)), BOX_AP)


def with_own_ap(rows: pl.DataFrame) -> pl.DataFrame:
    """Add `own_ap` with its interval's ends, and `ap_title`, which says which AP that is."""
    present = [x for x in APS[::-1] if x.field in rows.columns]

    def chosen(ending: str) -> pl.Expr:
        return pl.coalesce(
            pl.when(pl.col(x.field).is_not_null()).then(pl.struct(value=x.field + ending)) for x in present
        ).struct.field("value")

    titles = (pl.when(pl.col(x.field).is_not_null()).then(pl.lit(x.title)) for x in present)
    return rows.with_columns(
        **{f"own_ap{ending}": chosen(ending) for ending in ("", "_low", "_high")},
        ap_title=pl.coalesce(*titles, pl.lit(BOX_AP.title)),
    )
