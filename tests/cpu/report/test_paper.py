"""A paper's table and main figure, quoted figures, ablations, and figures in the user's own style."""

import re
import shutil
import subprocess
from itertools import product

import matplotlib
import pytest
from matplotlib.figure import Figure

import harness
from harness.experiment.loading import load_experiment
from harness.report import ablations, main_figure
from harness.report.figures import throughput_against_batch
from harness.report.paper_table import paper_table
from harness.results import store
from harness.results.trials import Results
from tests.cpu.report.test_figures import LONG, drawn_texts
from tests.folders import made_up_results
from tests.support import ROOT, small_experiment

QUOTED = {"model": "Theirs-N", "family": "Theirs", "ap": 0.99, "params": "2.3M", "source": "A & B 2024"}
QUOTED |= {"latency_p50_ms": 0.1, "device": "T4"}
TRIALS = [
    {"model": "net-s", "family": "Net", "ms": 3, "params": 9_000_000, "gflops": 20.0},
    {"model": LONG, "family": "Other", "like": 1, "ms": 1, "nms": False, "gflops": 1.0},
    {"model": "net-n", "family": "Net", "like": 1, "ms": 2, "params": 3_000_000, "gflops": 6.0},
    {"model": "net-n", "family": "Net", "like": 1, "ms": 5, "batch": 8},
]


@pytest.fixture(scope="module")
def results(good_and_poor, tmp_path_factory):
    folder = made_up_results(good_and_poor, tmp_path_factory.mktemp("paper") / "r", TRIALS)
    store.write_experiment(folder, {"quoted": [QUOTED]})
    return Results(folder)


def test_the_table_is_grouped_marked_and_ranked(results):
    table = paper_table(results.rows, results.quoted)
    assert table.values["model"].to_list() == ["net-s", "net-n", LONG, "Theirs-N†"]
    assert table.cells["NMS"].to_list() == ["yes", "yes", "no", "-"]
    lines = {
        x.split(" & ")[0].rpartition(" ")[2]: x for x in table.formatted("latex").splitlines() if " & " in x
    }
    assert rf"9.0 & 20.0 & 3.00 & \textbf{{{100 * results.rows['ap'][0]:.1f}}}" in lines["net-s"]
    quoted = lines[r"Theirs-N$^{\dagger}$"]
    assert r"2.3 & -- & 0.10\rlap{$^{\dagger}$} & 99.0" in quoted and "textbf" not in quoted
    assert r"A \& B 2024" in table.formatted("latex") and "latency on T4" in table.formatted("markdown")
    assert "Theirs-N" not in results.rows["model"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("columns", ["onecolumn", "twocolumn"])
def test_the_table_fits_the_page(columns, results, tmp_path):
    table = paper_table(results.rows, results.quoted).formatted("latex")
    start = rf"\documentclass[{columns}]{{article}}\usepackage{{booktabs}}\begin{{document}}"
    (tmp_path / "a.tex").write_text(rf"{start}Text.\begin{{table*}}{table}\end{{table*}}\end{{document}}")
    log = subprocess.run(["pdflatex", "-halt-on-error", "a"], cwd=tmp_path, capture_output=True, text=True)
    assert log.returncode == 0 and "Overfull" not in log.stdout, log.stdout[-900:]


def test_a_family_is_a_labelled_curve_and_a_quoted_time_names_its_device(results):
    first, second = (figure := main_figure.accuracy_against_latency(results.rows, results.quoted)).axes
    points = results.rows.select("latency_p50_ms", "ap").to_numpy()
    assert first.lines[1].get_xydata().tolist() == points[[2, 0]].tolist()
    assert {"net-s", "net-n", "Theirs-N†"} <= {text for text, _ in drawn_texts(figure)}
    assert "T4" in first.get_xlabel() and "T4" not in second.get_xlabel()
    by_size = main_figure.accuracy_against_params(results.rows, results.quoted)
    assert [x.get_xydata()[:, 0].tolist() for x in by_size.axes[0].lines[1:]] == [[3, 9], [2.3]]
    assert main_figure.accuracy_against_gflops(results.rows.head(1)) is None
    assert throughput_against_batch(results.rows.head(3), fewest=2) is None


def test_no_two_legend_entries_look_the_same(good_and_poor, tmp_path):
    ways = product(["fp32", "fp16"], ["tensorrt", "onnxruntime-cuda"], [1, 2])
    trials = [{"precision": precision, "backend": backend, "batch": n} for precision, backend, n in ways]
    rows = Results(made_up_results(good_and_poor, tmp_path / "r", trials)).rows
    for figure in (main_figure.accuracy_against_latency(rows), throughput_against_batch(rows)):
        handles = figure.subfigs[0].legends[0].legend_handles
        looks = [(x.get_marker(), x.get_fillstyle(), x.get_color()) for x in handles]
        assert len(set(looks)) == len(looks) >= 4


def test_the_users_axes_style_and_width(results):
    rows, before = results.rows.head(3), dict(matplotlib.rcParams)
    left, right = (figure := Figure()).subplots(1, 2)
    assert main_figure.accuracy_against_latency(rows, ax=right) is figure
    assert right.lines and right.get_legend() and not left.lines and len(figure.axes) == 2
    assert main_figure.accuracy_against_latency(rows, columns=2).get_figwidth() == 7
    own = {"font.size": 11, "font.family": "serif", "axes.prop_cycle": matplotlib.cycler(color="rg")}
    with matplotlib.rc_context(own):
        (axes,) = main_figure.accuracy_against_latency(rows).axes
    assert (axes.xaxis.label.get_size(), axes.xaxis.label.get_family()) == (11, ["serif"])
    assert axes.lines[1].get_color() == "r" and dict(matplotlib.rcParams) == before


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"ap": 38.5}, "write 38.5 as 0.385"),
        ({"params": 2.3}, "write 2.3M"),
        ({"device": None}, "needs the `device`"),
        ({"source": None}, "source"),
    ],
)
def test_quoted_figures_that_could_be_misread_are_refused(change, cause):
    with pytest.raises(harness.InputError, match=re.escape(cause)):
        load_experiment(small_experiment(quoted=[QUOTED | change]))


def test_folders_of_two_devices_and_of_the_first_release_share_a_table():
    both = Results([ROOT / "results/modern", ROOT / "results/reference"])
    cells = paper_table(both.rows, both.quoted).cells
    assert set(cells["Device"]) == {"H100 80GB HBM3", "H200", "T4"}
    assert not any(", -" in name for name in cells["Model"])
    assert ablations.against_size(both.rows) is None


def test_ablations_come_with_the_report(tmp_path):
    grid = {"postprocess": {"score": [0.5, 0.001], "iou": [0.5, 0.7]}, "sweep": {"size": [128, 96]}}
    experiment = small_experiment(**grid, quoted=QUOTED, report={"notebooks": "ablations"})
    rows = harness.run(experiment, tmp_path)
    names = {path.name for path in (tmp_path / "report").glob("*/*")}
    assert {"ablation_thresholds.pdf", "ablation_sizes.tex", "main.tex"} <= names
    assert "Theirs-N" in (tmp_path / "report/tables/main.tex").read_text()

    accuracy, time, *_ = ablations.against_thresholds(rows).axes
    curve = rows.filter(size="128x128", iou_threshold=0.7).sort("score_threshold")
    for axes, field in ((accuracy, "ap"), (time, "postprocess_ms")):
        drawn = [line.get_xydata().tolist() for line in axes.lines]
        assert curve.select("score_threshold", field).to_numpy().tolist() in drawn
    main = rows.filter(score_threshold=0.001, iou_threshold=0.5)
    (line,) = ablations.against_size(rows).axes[0].lines
    assert line.get_xydata().tolist() == [[96, main["ap"][1]], [128, main["ap"][0]]]
    assert paper_table(rows).values["ap"].to_list() == pytest.approx((100 * main["ap"]).to_list())
    assert ablations.against_thresholds(main) is None and ablations.size_table(main.head(1)) is None
