"""Figures show their rows, and no text runs into other text or off the page."""

from itertools import combinations, product

import matplotlib
import polars as pl
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from harness.report import (
    accuracy_figures,
    breakdowns,
    class_changes,
    figures,
    latency_figures,
    mistakes,
    operating_point,
    pictures,
)
from harness.report.notebook import representatives, two_trials
from harness.report.style import STYLE, pages_of, wrapped
from harness.results.trials import Results
from tests.folders import made_up_results

LONG = "a-Very-Wide-model-name-from-somebody's-thesis_final_v2 (640 px) $x^$"
SWEEPS = {
    "models": [{"model": f"_model {n}", "like": n % 2, "ms": 1.2**n} for n in range(50)],
    "settings": [
        {
            "model": model,
            "like": like,
            "precision": precision,
            "batch": batch,
            "profile": profile,
            "ms": batch / speed + cost,
        }
        for (like, model), (speed, precision), batch, (cost, profile) in product(
            enumerate([LONG, "模型"]),
            enumerate(["fp32", "fp16", "int8"], 1),
            [1, 30, 32],
            enumerate(["static", "dynamic", "1/8/32"]),
        )
    ],
}


def drawn_texts(figure):
    """Return the box of every text that is really drawn."""
    boxes, canvas = [], FigureCanvasAgg(figure)
    with matplotlib.rc_context(STYLE), pytest.MonkeyPatch.context() as patch:
        canvas.draw()
        figure.set_layout_engine("none")
        patch.setattr(matplotlib.text.Text, "draw", lambda text, _: boxes.append(text))
        canvas.draw()
        return [(x.get_text(), x.get_window_extent()) for x in boxes if x.get_visible() and x.get_text()]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("sweep", SWEEPS)
def test_no_labels_overlap_with_fifty_trials(sweep, good_and_poor, tmp_path):
    results = Results(made_up_results(good_and_poor, tmp_path / "r", SWEEPS[sweep]))
    rows, pair = results.rows, two_trials(results)
    made = [
        figures.accuracy_against_latency(rows),
        figures.throughput_against_batch(rows),
        figures.speedup_against_loss(breakdowns.precision_changes(results)),
        figures.profile_costs(breakdowns.profile_changes(results)),
        latency_figures.latency_distributions(results, rows),
        latency_figures.latency_stages(rows),
        latency_figures.slowest_layers(results, representatives(rows, None, 2)),
        accuracy_figures.precision_recall(results, rows),
        accuracy_figures.ap_by_class({row["label"]: results.accuracy(row).classes for row in pair}),
        operating_point.f1_against_score(results, pair),
        operating_point.class_curves(results, pair),
        mistakes.loss_by_error(mistakes.trial_errors(results, pair)),
        class_changes.hurt_classes(class_changes.changes_by_class(results, pair)),
        pictures.differing_images(results, *pair),
    ]
    assert len(rows) >= 50 and made.count(None) == (2 if sweep == "models" else 0)
    for figure in (page for first in made if first for page, _ in pages_of(first, tmp_path)):
        texts = drawn_texts(figure)
        assert texts and figure.get_figwidth() == 3.4 and figure.get_figheight() <= 9
        assert [text for text, box in texts if figure.bbox.count_contains(box.corners()) < 4] == []
        assert [(a[0], b[0]) for a, b in combinations(texts, 2) if a[1].overlaps(b[1])] == []


def test_rows_go_on_over_pages_and_what_is_left_out_is_said(good_and_poor, tmp_path):
    rows = Results(made_up_results(good_and_poor, tmp_path / "r", [{}])).rows
    many = pl.concat(rows.with_columns(model=pl.lit(f"m{number}")) for number in range(300))

    def pages(count):
        return [page for page, _ in pages_of(latency_figures.latency_stages(many.head(count)), tmp_path)]

    names = [x.get_text() for page in pages(100) for axes in page.axes for x in axes.get_yticklabels()]
    assert names == many["model"].head(100).to_list()
    assert len(most := pages(300)) == 5 and "Not drawn: 3 of 8 panels" in drawn_texts(most[0])[-1][0]


def test_figures_plot_the_rows(good_and_poor, tmp_path):
    trials = [
        {},
        {"batch": 2, "ms": 1.5},
        {"precision": "fp16", "ms": 0.25, "like": 1, "model": "shapes-tiny", "size": "128x128"},
    ]
    results = Results(made_up_results(good_and_poor, tmp_path / "r", trials))
    rows = results.rows
    (line,) = figures.throughput_against_batch(rows.head(2)).axes[0].lines
    assert line.get_xydata().tolist() == [[1, rows["throughput"][0]], [2, rows["throughput"][1]]]
    points = [
        axes.lines[-1].get_xydata().tolist() for axes in figures.accuracy_against_latency(rows.head(2)).axes
    ]
    assert points == [[list(row)] for row in rows.head(2).select("latency_p50_ms", "ap").rows()]
    (point,) = (
        figures.speedup_against_loss(breakdowns.precision_changes(results)).axes[0].lines[-1].get_xydata()
    )
    assert point == pytest.approx([4, rows["ap"][0] - rows["ap"][2]], rel=0.01)
    assert figures.accuracy_against_latency(rows.clear()) is None


def test_pareto_front():
    points = [(3, 0.5), (1, 0.1), (1, 0.2), (2, 0.2), (4, 0.4), (5, 0.6)]
    assert figures.pareto_front(points) == [(1, 0.2), (3, 0.5), (5, 0.6)]


def test_a_character_that_the_font_lacks_is_spelt_out():
    assert wrapped("é 模\n$a$", 3) == "é (U+6A21) $a$"
