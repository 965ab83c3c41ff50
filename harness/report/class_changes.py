"""Which classes a change hurt."""

from collections.abc import Sequence

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from harness.report.operating_point import judged_trials
from harness.report.style import COLOURS, GREY, Target, column, row_panels
from harness.report.text import Table, span
from harness.results.trials import Results, Row
from harness.tasks.boxes.bootstrap import MIN_IMAGES
from harness.tasks.boxes.changes import class_changes


def changes_by_class(results: Results, pair: Sequence[Row]) -> pl.DataFrame:
    """Return each class's box AP in two trials on the same data, from where the second loses most."""
    judged, found = [x for _, x in judged_trials(results, pair)], []
    if len(judged) == 2 and pair[0]["data"] == pair[1]["data"]:
        found = [(judged[0].names[x.label], *x[1:]) for x in class_changes(*(x.matches for x in judged))]
    schema = {"class": pl.String, "objects": pl.Int64, **dict.fromkeys(("a", "b", "low", "high"), pl.Float64)}
    changes = pl.DataFrame(found, schema, orient="row").with_columns(change=pl.col("b") - pl.col("a"))
    return changes.sort("change", maintain_order=True)


def class_changes_table(changes: pl.DataFrame) -> Table | None:
    columns = {name: (name, "{}") for name in ("class", "objects")}
    columns |= {"a": ("A", "{:.3f}"), "b": ("B", "{:.3f}"), "change": ("B - A", "{:+.3f}")}
    columns |= {"interval": ("paired 95%", "{:+.3f} to {:+.3f}")}
    remark = f"Box AP. A class that is in fewer than {MIN_IMAGES} images has no interval."
    return (
        Table(changes.with_columns(interval=span("low", "high")), columns, [remark]) if len(changes) else None
    )


def hurt_classes(
    changes: pl.DataFrame, count: int = 20, *, ax: Target = None, columns: int = 1
) -> Figure | None:
    """Take `changes_by_class`. A loss that its interval confirms is red, and one without an interval grey."""

    def draw(rows: pl.DataFrame, axes: Axes) -> None:
        axes.axvline(0, color=GREY, linewidth=0.6)
        for place, (change, low, high) in enumerate(rows.select("change", "low", "high").rows()):
            colour = "#999999" if high is None else COLOURS[1 if high < 0 else 0]
            axes.plot(change, place, "o", color=colour, markersize=3)
            if high is not None:
                axes.hlines(place, low, high, color=colour, linewidth=0.8)
        axes.set_xlabel("Box AP, B minus A")

    shown = changes.filter(pl.col("change") != 0).head(count)
    names = [f"{name} ({objects})" for name, objects in shown.select("class", "objects").rows()]
    title = "Classes from the greatest loss, with their number of objects"
    return column(row_panels(title, shown, names, draw) if names else (), ax, columns)
