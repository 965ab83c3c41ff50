"""What a trial's boxes get wrong: the kinds of error, and the classes that are confused."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from harness.report.operating_point import judged_trials
from harness.report.style import Panel, Target, column, row_panel, series_colour, wrapped
from harness.report.text import Table
from harness.results.trials import Results, Row
from harness.tasks.boxes.breakdown import CONFIDENT
from harness.tasks.boxes.errors import KINDS, confusion, error_kinds

_NOTHING, _OTHER = "(nothing)", "(other classes)"
_NAME_INCHES = 0.9


def trial_errors(results: Results, rows: Sequence[Row]) -> pl.DataFrame:
    """Take rows as `finished` names them, and return one for each of those and each kind of error."""
    found = [
        (row["label"], KINDS[kind], kind, *errors)
        for row, judged in judged_trials(results, rows)
        for kind, errors in error_kinds(judged.truth, judged.rows).items()
    ]
    schema = {**dict.fromkeys(("trial", "error", "tide"), pl.String), "count": pl.Int64, "lost": pl.Float64}
    return pl.DataFrame(found, schema, orient="row")


def errors_table(errors: pl.DataFrame) -> Table | None:
    columns = {name: (name, "{}") for name in ("trial", "error", "count")} | {"lost": ("AP50 lost", "{:.4f}")}
    remark = "Each loss is what mending that kind alone would gain, so they do not add up."
    return Table(errors, columns, [remark]) if len(errors) else None


def loss_by_error(errors: pl.DataFrame, *, ax: Target = None, columns: int = 1) -> Figure | None:
    """Take `trial_errors`."""
    trials = errors.partition_by("trial", maintain_order=True)

    def draw(axes: Axes) -> None:
        height = 0.75 / len(trials)
        for number, trial in enumerate(trials):
            places = np.arange(len(trial)) + height * (number - (len(trials) - 1) / 2)
            axes.barh(places, trial["lost"], height, color=series_colour(number))
        axes.set_xlabel("Box AP50 lost (0 to 1)")

    legend = [(trial["trial"][0], Patch(color=series_colour(n))) for n, trial in enumerate(trials)]
    panel = row_panel("By kind of error (TIDE)", list(KINDS.values()), draw, legend)
    return column([panel] * bool(errors["lost"].gt(0).any()), ax, columns)


def confusion_table(results: Results, rows: Sequence[Row], score: float = CONFIDENT) -> Table | None:
    """For the first of the rows, every pair of classes that occurs, from the commonest mistake."""
    for row, judged in judged_trials(results, rows[:1]):
        counts, names = confusion(judged.truth, judged.rows, score), [*judged.names, _NOTHING]
        pairs = sorted(np.argwhere(counts).tolist(), key=lambda x: (x[0] == x[1], -counts[x[0], x[1]]))
        values = pl.DataFrame(
            [(names[i], names[j], int(counts[i, j])) for i, j in pairs],
            {"annotated": pl.String, "detected": pl.String, "count": pl.Int64},
            orient="row",
        )
        remark = f"{row['label']}: boxes from a score of {score:g}, at IoU 0.5."
        return Table(values, {name: (name, "{}") for name in values.columns}, [remark])
    return None


def confusion_matrix(
    results: Results,
    rows: Sequence[Row],
    score: float = CONFIDENT,
    count: int = 10,
    *,
    ax: Target = None,
    columns: int = 1,
) -> Figure | None:
    """One panel for each row, with so many classes: those most confused with others, then the commonest."""

    def draw(counts: np.ndarray, names: list[str], axes: Axes) -> None:
        shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1, aspect="auto")
        for i, j in np.argwhere(counts):
            colour = "white" if shares[i, j] > 0.55 else "black"
            axes.text(j, i, str(counts[i, j]), color=colour, ha="center", va="center", fontsize="small")
        texts = [wrapped(name, _NAME_INCHES) for name in names]
        axes.set_xticks(range(len(texts)), texts, rotation=60, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(texts)), texts)
        axes.set(xlabel="Detected as", ylabel="Annotated as")
        axes.tick_params(length=0)
        axes.grid(False)

    panels = []
    for row, judged in judged_trials(results, rows):
        counts, names = _gathered(confusion(judged.truth, judged.rows, score), judged.names, count)
        title = f"{row['label']}, from a score of {score:g}"
        panels.append(Panel(title, partial(draw, counts, names), (), 1.1 + 0.19 * max(len(names), 6), False))
    return column(panels, ax, columns)


def _gathered(counts: np.ndarray, names: list[str], most: int) -> tuple[np.ndarray, list[str]]:
    """Return the matrix with all but so many classes counted as one."""
    inner = counts[:-1, :-1]
    confused = inner.sum(axis=0) + inner.sum(axis=1) - 2 * inner.diagonal()
    kept = np.sort(np.lexsort((-counts[:-1].sum(axis=1), -confused))[:most])
    shown = [*(names[x] for x in kept), *[_OTHER] * (len(kept) < len(names)), _NOTHING]
    places = np.full(len(counts), len(kept))
    places[kept], places[-1] = np.arange(len(kept)), len(shown) - 1
    gathered = np.zeros((len(shown), len(shown)), np.int64)
    np.add.at(gathered, (places[:, None], places), counts)
    return gathered, shown
