"""Precision, recall and F1 of a trial's boxes against the score threshold."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from harness.report.style import COLOURS, Panel, Target, column, series_colour
from harness.report.text import Table
from harness.results.detections import Judged
from harness.results.trials import Results, Row
from harness.tasks.boxes.breakdown import CONFIDENT
from harness.tasks.boxes.f1 import ScoreCurve, score_curve

_MEASURES = {"Precision": "--", "Recall": ":", "F1": "-"}
_BEST: dict[str, Any] = {"marker": "o", "markersize": 3.5, "linestyle": "none", "color": "black"}


def judged_trials(results: Results, rows: Sequence[Row]) -> Iterator[tuple[Row, Judged]]:
    """Yield those whose folder holds their detections, and some objects."""
    return ((row, x) for row in rows if (x := results.judged(row)) and len(x.matches.object_label))


def _scores(row: Row) -> np.ndarray:
    """Nothing is known below the threshold that it ran with."""
    return np.linspace(row["score_threshold"] or 0, 1, 201)


def _by_class(judged: Judged) -> dict[int, ScoreCurve]:
    """The commonest come first."""
    labels, counts = np.unique(judged.matches.object_label, return_counts=True)
    return {x: score_curve(judged.matches, x) for x in labels[np.argsort(-counts, kind="stable")].tolist()}


def f1_against_score(
    results: Results, rows: Sequence[Row], *, ax: Target = None, columns: int = 1
) -> Figure | None:
    """One panel for each of the rows, as `finished` names them, with all classes together."""

    def style(number: int, dashes: str) -> dict[str, Any]:
        return {"color": series_colour(number), "linestyle": dashes, "linewidth": 1.1}

    def draw(curve: ScoreCurve, scores: np.ndarray, axes: Axes) -> None:
        kept = scores <= max([*curve.hits[-1:], *curve.false[-1:], scores[0]])
        for number, (values, dashes) in enumerate(zip(curve.at(scores), _MEASURES.values(), strict=True)):
            axes.plot(scores[kept], values[kept], **style(number, dashes))
        if (best := curve.best())[1] is not None:
            axes.plot(best[1], best[0], **_BEST)
        axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="Score threshold", ylabel="At IoU 0.5 (0 to 1)")

    def panel(row: Row, curve: ScoreCurve) -> Panel:
        legend = [(name, Line2D([], [], **style(n, x))) for n, (name, x) in enumerate(_MEASURES.items())]
        f1, score = curve.best()
        best = "" if score is None else f". Best F1: {f1:.3f} at score {score:.3f}"
        return Panel(row["label"] + best, partial(draw, curve, _scores(row)), legend)

    return column(
        (panel(row, score_curve(x.matches)) for row, x in judged_trials(results, rows)), ax, columns
    )


def class_curves(
    results: Results, rows: Sequence[Row], *, ax: Target = None, columns: int = 1
) -> Figure | None:
    """For each row, a panel of each measure with the commonest classes. One class alone makes no figure."""

    def draw(curves: list[ScoreCurve], scores: np.ndarray, measure: int, axes: Axes) -> None:
        for number, curve in enumerate(curves):
            kept = scores <= max([*curve.hits[-1:], *curve.false[-1:], scores[0]])
            axes.plot(scores[kept], curve.at(scores[kept])[measure], color=series_colour(number), lw=0.9)
        label = f"{list(_MEASURES)[measure]} at IoU 0.5"
        axes.set(xlim=(0, 1), ylim=(0, 1.02), xlabel="Score threshold", ylabel=label)

    def panels(row: Row, judged: Judged) -> Iterator[Panel]:
        curves = list(_by_class(judged).items())[: len(COLOURS)]
        names = [f"{judged.names[label]} ({curve.objects})" for label, curve in curves]
        legend = [(name, Line2D([], [], color=series_colour(n))) for n, name in enumerate(names)]
        for measure in range(len(_MEASURES) if len(curves) > 1 else 0):
            drawn = partial(draw, [curve for _, curve in curves], _scores(row), measure)
            yield Panel(row["label"], drawn, legend if measure == len(_MEASURES) - 1 else (), 1.6)

    return column((x for pair in judged_trials(results, rows) for x in panels(*pair)), ax, columns)


def f1_table(results: Results, rows: Sequence[Row], score: float = CONFIDENT) -> Table | None:
    """For the first of the rows: all classes together, and then each."""
    for row, judged in judged_trials(results, rows[:1]):
        curves = [("All classes", score_curve(judged.matches))]
        curves += [(judged.names[label], curve) for label, curve in _by_class(judged).items()]
        numbers = ("precision", "recall", "f1", "best_f1", "best_f1_threshold")
        values = pl.DataFrame(
            [(name, x.objects, *np.ravel(x.at(np.array([score]))).tolist(), *x.best()) for name, x in curves],
            {"class": pl.String, "objects": pl.Int64, **dict.fromkeys(numbers, pl.Float64)},
            orient="row",
        )
        titles = ("precision", "recall", "F1", "best F1", "at score")
        columns = {name: (name, "{}") for name in ("class", "objects")}
        columns |= {name: (title, "{:.3f}") for name, title in zip(numbers, titles, strict=True)}
        return Table(values, columns, [f"{row['label']}: boxes at IoU 0.5, first from a score of {score:g}."])
    return None
