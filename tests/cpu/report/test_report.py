"""`harness report`: its files, users' own notebooks, and names that must stay text."""

import csv
import gc
import os
import re
import shutil
import subprocess
from contextlib import nullcontext
from html import escape

import nbformat
import PIL.Image
import pytest

import harness
from harness.report.findings import findings
from harness.report.methods import methods
from harness.report.pictures import differing_images, why_no_images
from harness.report.render import render_report
from harness.report.text import latex_text
from harness.report.trial_styles import finished
from harness.results.trials import Results
from tests.folders import made_up_results
from tests.support import ROOT, cli, small_experiment

NAMES = ['=<script>alert(1)</script> {x} $a^$ & 5% _b|\\input{c} "d" ../e', "模型 é--[1]*~#"]


@pytest.fixture(scope="module")
def report(good_and_poor, tmp_path_factory):
    trials = [
        {"model": NAMES[0], "ms": 4},
        {"model": NAMES[0], "precision": "fp16", "ms": 2},
        {"model": NAMES[0], "profile": "dynamic", "ms": 5},
        {"model": NAMES[0], "backend": "onnxruntime-cuda", "ms": 12},
        {"model": NAMES[1], "like": 1},
        {"model": NAMES[1], "batch": 2, "status": "failed", "error": NAMES[0], "scores": {}},
    ]
    folder = made_up_results(good_and_poor, tmp_path_factory.mktemp("r") / "{x} 'é' [1]", trials)
    assert cli("report", folder.name, cwd=folder.parent).stdout.strip() == f"{folder.name}/report/index.html"
    return folder / "report"


def test_the_page_is_whole_and_leads_with_the_findings(report):
    page = (report / "index.html").read_text()
    assert "<script" not in page and escape(NAMES[0]) in page
    assert all(link.startswith(("data:", "#")) for link in re.findall(r'(?:src|href)="([^"]*)', page))
    assert page.index("The highest AP") < page.index("<table")
    assert page.count("The highest AP") == 1
    pictures = {path.stem for path in report.glob("figures/*.png")}
    assert page.count("<img") == len(pictures)
    assert len(pictures - {"latency_layers_2"}) == 16  # Four trials' layers take two pages.


def test_findings_and_methods_say_what_was_measured(report):
    results = Results(report.parent)
    text = " ".join(findings(results))
    for part in (
        "FP16 against FP32 is 2.00 times",
        "is 3.00 times as fast as onnxruntime-cuda",
        "by +25%",
        "Failed: 1 of 6",
    ):
        assert part in text
    for part in (
        "Made-up GPU (TensorRT 0)",
        "600 samples",
        "threshold of 0.001",
        "40 images of shapes",
        "64x64",
    ):
        assert part in methods(results)


def test_a_model_without_nms_is_not_given_one(good_and_poor, tmp_path):
    limits = {"score": 0.001, "iou": 1.0, "max_detections": 300}
    text = methods(Results(made_up_results(good_and_poor, tmp_path / "r", [{"thresholds": limits}])))
    assert "no NMS" in text and text.count("NMS") == 1


def test_the_reason_for_no_images_is_the_true_one(good_and_poor, tmp_path):
    results = Results(made_up_results(good_and_poor, tmp_path / "r", [{}, {"like": 1}, {"batch": 2}]))
    good, poor, same = finished(results.rows).to_dicts()
    assert "same numbers" in why_no_images(results, [good, same])
    assert "needs two" in why_no_images(results, [good])
    (results.path(poor) / "detections.parquet").unlink()
    assert differing_images(results, good, poor) is None
    assert re.match(r"A and B differ in \d+ images", why_no_images(results, [good, poor]))


def test_notebooks_are_executed_and_figures_are_vectors(report):
    assert {path.stem for path in report.glob("*.ipynb")} == {
        "comparison",
        "precision",
        "batch",
        "latency",
        "accuracy",
    }
    for path in report.glob("*.ipynb"):
        cells = [cell for cell in nbformat.read(path, 4).cells if cell.cell_type == "code"]
        assert all(cell.execution_count for cell in cells) and path.with_suffix(".html").exists()
        assert [x for cell in cells for x in cell.outputs if x.output_type == "stream"] == []
    for path in report.glob("figures/*.pdf"):
        assert b"/FontFile2" in path.read_bytes() and b"/Type3" not in path.read_bytes()
        assert "<text" not in path.with_suffix(".svg").read_text()
        assert PIL.Image.open(path.with_suffix(".png")).width > 1000


def test_a_name_is_no_formula_in_csv(report):
    for text in (
        (report / "tables/trials.csv").read_text(),
        cli("show", report.parent, "--format", "csv").stdout,
    ):
        assert next(csv.DictReader(text.splitlines()))["model"] == f"'{NAMES[0]}" and NAMES[1] in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_the_latex_compiles(report, tmp_path):
    parts = [path.read_text() for path in (*report.glob("tables/*.tex"), report / "methods.tex")]
    parts.append(latex_text("".join(map(chr, range(0x250)))))
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "a.tex").write_text("\n\n".join([start, *parts, r"\end{document}"]))
    result = subprocess.run(
        ["pdflatex", "-halt-on-error", "-no-shell-escape", "a"], cwd=tmp_path, capture_output=True
    )
    assert result.returncode == 0, result.stdout[-600:]


def test_several_folders_and_the_first_releases_are_reported_together(good_and_poor, tmp_path):
    cli("report", ROOT / "results/reference", good_and_poor, "--out", tmp_path)
    page = (tmp_path / "index.html").read_text()
    assert (
        "NVIDIA H200" in page and "shapes-tiny" in page and (tmp_path / "figures/profile_cost.pdf").exists()
    )

    (tmp_path / "figures/mine.pdf").write_text("mine")
    cli("report", good_and_poor, "--out", tmp_path, "--notebook", "precision")
    assert [path.name for path in tmp_path.glob("figures/*")] == ["mine.pdf"]
    assert (
        "not an empty folder" in cli("report", good_and_poor, "--out", tmp_path / "figures", status=2).stderr
    )


def own_notebook(path, *sources):
    cells = [nbformat.v4.new_code_cell(source) for source in ("results = word = None", *sources)]
    cells[0].metadata.tags = ["parameters"]
    nbformat.write(nbformat.v4.new_notebook(cells=cells), path)
    return path


def test_own_notebooks_travel_with_the_results(tmp_path):
    source = "import harness\nprint(len(harness.load(results)), word)"
    word, path = '"); {results} \\n é <b>', own_notebook(tmp_path / "index.ipynb", source)
    notebooks = [{"path": path, "parameters": {"word": word}}, own_notebook(tmp_path / "bad.ipynb", "1 / 0")]
    harness.run(small_experiment(report={"notebooks": notebooks}), tmp_path / "out", report=False)
    path.unlink()
    report = shutil.move(tmp_path / "out", tmp_path / "moved") / "report"
    assert "bad.ipynb: a cell failed with ZeroDivisionError" in cli("report", report.parent, status=1).stderr
    assert nbformat.read(report / "index_2.ipynb", 4).cells[-1].outputs[0].text == f"1 {word}\n"
    assert "é &lt;b&gt;" in (report / "index.html").read_text()


@pytest.mark.filterwarnings("error::ResourceWarning", "error::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("source", ["1", "1 / 0", "import os; os._exit(1)"])
def test_a_report_leaves_nothing_open(source, good_and_poor, tmp_path):
    notebooks = [str(own_notebook(tmp_path / f"{name}.ipynb", source)) for name in "abc"]
    with nullcontext() if source == "1" else pytest.raises(harness.HarnessError, match=r"a\.ipynb"):
        assert render_report(good_and_poor, out=tmp_path / "report", notebooks=notebooks).exists()
    gc.collect()


def test_what_a_kernel_prints_outside_its_cells_stays_off_the_terminal(good_and_poor, tmp_path):
    source = (
        "import atexit, os\nfor file in 1, 2: atexit.register(os.write, file, b'Traceback')\nprint('kept')"
    )
    path = own_notebook(tmp_path / "a.ipynb", source)
    result = cli("report", good_and_poor, "--out", tmp_path / "report", "--notebook", path)
    assert result.stdout.strip() == str(tmp_path / "report/index.html")
    assert nbformat.read(tmp_path / "report/a.ipynb", 4).cells[-1].outputs[0].text == "kept\n"


@pytest.mark.parametrize("starts", [True, False])
def test_a_dead_kernel_is_reported_with_what_it_last_printed(starts, good_and_poor, tmp_path, monkeypatch):
    source = "import os, time; os.write(2, b'first\\nthe cause \\xff\\n'); time.sleep(1); os._exit(1)"
    if not starts:
        (tmp_path / "ipykernel_launcher.py").write_text(source)
        monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    path = own_notebook(tmp_path / "a.ipynb", source)
    result = cli("report", good_and_poor, "--out", tmp_path / "report", "--notebook", path, status=1)
    assert (
        re.search(r"a\.ipynb: its kernel .* the cause", result.stderr)
        and "first" not in result.stderr.split()
    )


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("latncy", "did you mean 'latency'"),
        ("absent.ipynb", "absent.ipynb: cannot read it"),
        ({"path": ROOT / "README.md"}, "README.md: not a notebook"),
        ({"name": "latency", "parameters": {"layer": 3}}, "did you mean 'layers'"),
        ({"path": "a.ipynb", "parameters": {"import os; x": 3}}, "cannot be the name of a parameter"),
    ],
)
def test_a_bad_notebook_is_refused_before_the_sweep(entry, message, tmp_path):
    with pytest.raises(harness.InputError, match=message):
        harness.run(small_experiment(report={"notebooks": [entry]}), tmp_path / "out")
    assert not (tmp_path / "out").exists()
