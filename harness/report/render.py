"""Executing the notebooks over results folders."""

import logging
import os
from collections.abc import Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

import nbformat
import papermill
from jupyter_core.utils import ensure_event_loop
from nbclient.exceptions import CellTimeoutError, DeadKernelError

from harness.report import page
from harness.report.findings import findings
from harness.report.kernels import Kernels, last_output
from harness.report.methods import methods
from harness.report.notebook_choice import Notebook, choose_notebooks
from harness.report.ownership import RENDERED, ReportFolder
from harness.report.paper_table import paper_table
from harness.report.tables import trials_table
from harness.report.text import bullets, latex_text, markdown_text
from harness.results.notebooks import entries_of
from harness.results.trials import Results
from harness.support.console import progress, say, warn
from harness.support.errors import HarnessError, InputError
from harness.support.files import read_text, require_empty, user_path
from harness.support.machine import usable_cores
from harness.support.waiting import wait_for_all

_OUTPUT_SECONDS = 120
"""For a finished cell's output to arrive. Jupyter's 4 s are too few for much output on a busy machine."""


def render_report(
    folder: Path, *others: Path, out: Path | None = None, notebooks: Sequence[str] | None = None
) -> Path:
    """Write the executed notebooks, their HTML, figures and tables, and return the main page.

    They go to `out`, or else to `report/` in the first folder, whose experiment also names the notebooks.
    """
    results, folder = Results([folder, *others]), user_path(folder)
    if results.rows.is_empty():
        raise InputError(f"{folder}: no trial has run yet, so there is nothing to report")
    chosen = choose_notebooks(entries_of(folder, notebooks), results.rows)
    report = ReportFolder(user_path(out) if out else folder / "report")
    where = report.path.resolve()
    if where != (folder / "report").resolve() and not report.is_known():
        require_empty(report.path)
    for item in chosen:
        if item.source.resolve() == (where / f"{item.name}.ipynb").resolve():
            raise InputError(f"{item.source}: the report would overwrite it; keep it outside {report.path}")
        if item.own:
            say(f"Executing {item.source}")
    # Relative, so that the folders can be moved.
    paths = [os.path.relpath(path.resolve(), where) for path in results.folders.values()]
    common = {"results": paths if len(paths) > 1 else paths[0], "figures": "figures"}

    def write(name: str, data: bytes) -> Path:
        return report.write(report.path / name, data)

    # It warns of parameters that a notebook ignores, and logs the errors that it also raises.
    logging.getLogger("papermill").setLevel(logging.CRITICAL)
    with report.lock(), progress("Rendering the report"):
        (report.private / RENDERED).unlink(missing_ok=True)
        report.clear(keep={item.source.resolve() for item in chosen})
        trials_table(results.rows).save(report.path / "tables" / "trials", report.write)
        if main := paper_table(results.rows, results.quoted):
            main.save(report.path / "tables" / "main", report.write)
        paragraph = methods(results)
        write("methods.md", f"{markdown_text(paragraph)}\n".encode())
        write("methods.tex", f"{latex_text(paragraph)}\n".encode())
        jobs, sections = _execute_all(chosen, report, common), {}
        for name, job in jobs.items():
            if not job.exception():
                whole, sections[name] = page.bodies(job.result())
                write(f"{name}.html", page.page(f"{results.name}: {name}", whole))
        index = write("index.html", page.index(results.name, bullets(findings(results)), sections))
        for path, wanted in sorted({(x.path, x.wanted) for x in report.written() if x.path != x.wanted}):
            warn(f"{wanted} is your own or was edited, so it is kept. The new one is {path.name}")
    for job in jobs.values():
        job.result()  # One notebook's failure does not cost the others' pages.
    return index


def _execute_all(
    chosen: Sequence[Notebook], report: ReportFolder, common: dict[str, Any]
) -> dict[str, Future[Any]]:
    jobs, kernels = dict[str, Future[Any]](), Kernels(report.path)
    with ThreadPoolExecutor(usable_cores()) as pool:
        try:
            for item in chosen:
                jobs[item.name] = pool.submit(_execute, item, report, common, kernels)
            wait_for_all(jobs.values())
        finally:  # After Ctrl-C, no further notebook starts, and those under way end.
            pool.shutdown(wait=False, cancel_futures=True)
            while running := [job for job in jobs.values() if not job.done()]:
                kernels.kill()
                wait(running, timeout=0.1)
    return jobs


def _execute(item: Notebook, report: ReportFolder, common: dict[str, Any], kernels: Kernels) -> Any:
    target, draft = report.path / f"{item.name}.ipynb", report.private / f"{item.name}.ipynb"
    try:
        notebook = nbformat.reads(read_text(item.source), 4)
    except (ValueError, nbformat.ValidationError) as error:
        raise InputError(f"{item.source}: not a notebook: {str(error).splitlines()[0]}") from None
    notebook.metadata.kernelspec = {"name": "python3", "display_name": "Python 3", "language": "python"}
    failure: tuple[type[HarnessError], str] | None = None
    # Jupyter makes an event loop for each thread, and never closes it.
    with closing(ensure_event_loop()), TemporaryFile("a+", errors="replace") as log:
        try:
            # Papermill would take braces in a path for parameters, and its `cwd` changes every thread's.
            executed = papermill.execute_notebook(
                notebook,
                str(draft.absolute()).replace("{", "{{").replace("}", "}}"),
                {**common, **item.parameters},
                progress_bar=False,
                request_save_on_cell_execute=False,
                kernel_manager_class=kernels.manager_class(log),
                extra_arguments=["--log-level=CRITICAL"],
                iopub_timeout=_OUTPUT_SECONDS,
                resources={"metadata": {"path": str(report.path.absolute())}},
            )
        except papermill.PapermillExecutionError as error:
            kind = InputError if error.ename == InputError.__name__ else HarnessError
            failure = kind, f"a cell failed with {error.ename}: {error.evalue}"
        except DeadKernelError:
            failure = HarnessError, f"its kernel died{last_output(log)}"
        except CellTimeoutError:
            failure = HarnessError, f"a cell's output did not arrive within {_OUTPUT_SECONDS} s"
        except RuntimeError as error:  # Jupyter has no class for a kernel that does not start.
            failure = HarnessError, f"its kernel failed: {error}{last_output(log)}"
    if draft.exists():
        target = report.write(target, draft.read_bytes())
        draft.unlink()
    if failure:
        raise failure[0](f"{target}: {failure[1]}")
    return executed
