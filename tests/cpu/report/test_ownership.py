"""No command deletes or replaces a file that harness did not write."""

import json
import os
import shutil
import subprocess
import sys

import PIL.Image
import pytest

from harness.report.ownership import ReportFolder
from harness.support.files import require_empty, temporary_in
from tests.cpu.report.test_report import own_notebook
from tests.processes import wait_for
from tests.support import cli

DRAW = """
from pathlib import Path
from matplotlib.figure import Figure
from harness.report.notebook import show_figure
show_figure(Figure(), Path(figures, "{}"))
"""


@pytest.fixture
def folder(good_and_poor, tmp_path):
    return shutil.copytree(good_and_poor, tmp_path / "results", ignore=shutil.ignore_patterns("report"))


def put(report, *names):
    for name in names:
        (report / name).parent.mkdir(parents=True, exist_ok=True)
        (report / name).write_text(name)


def texts(report):
    """Return the visible files that hold their own name."""
    files = {x.relative_to(report).as_posix(): x for x in report.rglob("*") if x.is_file()}
    return {name for name, path in files.items() if path.read_bytes() == name.encode()}


def test_files_that_were_there_or_were_edited_stay(folder, tmp_path):
    report, notebook = folder / "report", own_notebook(tmp_path / "n.ipynb", DRAW.format("plot"))
    mine = {"int8.tex", "index.html", "n.ipynb", "figures/plot.pdf", "tables/trials.csv", "methods.md/a"}
    put(report, *mine)
    first = cli("report", folder, "--notebook", notebook)
    assert first.stdout.strip() == str(report / "index-2.html") and "plot-2.pdf" in first.stderr
    put(report, "methods.tex")
    cli("report", folder, "--notebook", own_notebook(notebook, DRAW.format("other")))
    assert texts(report) == {*mine, "methods.tex"}
    figures = {path.name for path in report.glob("figures/*")}
    assert figures == {"plot.pdf", "other.pdf", "other.svg", "other.png"}


def test_outdated_figures_go_after_a_kill_and_a_copy(folder, tmp_path):
    waiting = "import os, time\nopen('pid', 'w').write(str(os.getpid()))\ntime.sleep(100)"
    notebook = own_notebook(tmp_path / "n.ipynb", DRAW.format("old"), waiting)
    with subprocess.Popen([sys.executable, "-m", "harness", "report", folder, "--notebook", notebook]) as run:
        kernel = int(wait_for(lambda: (pid := folder / "report/pid").exists() and pid.read_text()))
        put(folder / "report", "saved_meanwhile.ipynb")
        run.kill()
        os.kill(kernel, 9)
    copy = shutil.copytree(folder, tmp_path / "copy", copy_function=shutil.copyfile)
    cli("report", copy, "--notebook", own_notebook(notebook, DRAW.format("new")))
    assert {path.stem for path in copy.glob("report/figures/*")} == {"new"}
    assert texts(copy / "report") == {"saved_meanwhile.ipynb"} and not list(copy.glob("report/*-2.*"))


OLD = {
    "index.html",
    "methods.md",
    "int8.ipynb",
    "int8.html",
    *(f"figures/a.{x}" for x in ("pdf", "svg", "png")),
}


@pytest.fixture
def old_report(tmp_path):
    """As version 0.3.0 left it, with a file on its list that the user saved while it rendered."""
    put(report := tmp_path / "report", *OLD, "mine.ipynb", "figures/int8_mine.pdf")
    stamps = {name: (report / name).stat().st_mtime_ns for name in (*OLD, "mine.ipynb")}
    (report / ".written.json").write_text(json.dumps({**stamps, "../outside.html": 0, "../outside.ipynb": 0}))
    put(tmp_path, "outside.html", "outside.ipynb")
    return report


def test_an_earlier_versions_report_is_cleared(old_report):
    os.utime(old_report / "methods.md", (1, 1))
    ReportFolder(old_report).clear(set())
    assert texts(old_report) == {"mine.ipynb", "figures/int8_mine.pdf", "methods.md"}


def test_a_copy_of_it_is_moved_aside(old_report):
    for name in OLD:
        os.utime(old_report / name, (1, 1))
    ReportFolder(old_report).clear(set())
    assert texts(old_report) == {"mine.ipynb", "figures/int8_mine.pdf"}
    assert texts(old_report / "previous") == OLD and (old_report.parent / "outside.html").exists()


def test_a_damaged_marker_does_not_lose_its_file(tmp_path):
    report = ReportFolder(tmp_path)
    report.write(page := tmp_path / "index.html", b"old")
    next(report.written()).marker.write_bytes(b"\0")
    report.clear(set())
    assert report.write(page, b"new") == page and page.read_bytes() == b"new"


def test_an_executed_notebook_that_is_now_a_source_stays(tmp_path):
    report = ReportFolder(tmp_path)
    path = report.write(tmp_path / "latency.ipynb", b"{}")
    report.clear({path.resolve()})
    assert path.exists()


def test_init_and_detect_do_not_write_through_links(tmp_path):
    PIL.Image.new("RGB", (32, 32)).save(tmp_path / "a.jpg")
    for link in ("experiments/quickstart.yaml", "detections/a.png"):
        (tmp_path / link).parent.mkdir()
        (tmp_path / link).symlink_to(tmp_path / "elsewhere")
    cli("init", tmp_path)
    cli("detect", "shapes-tiny", "a.jpg", cwd=tmp_path)
    assert not (tmp_path / "elsewhere").exists() and (tmp_path / "detections/a-2.png").exists()


def test_a_killed_export_does_not_block_its_folder(tmp_path):
    (leftover := temporary_in(tmp_path)).mkdir()
    require_empty(tmp_path)
    assert leftover.exists()
