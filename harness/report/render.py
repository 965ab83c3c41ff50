"""Executing the notebooks over a results folder."""

import shutil
from pathlib import Path
from typing import Any

import papermill
from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbconvert import HTMLExporter

from harness.console import progress, say
from harness.errors import HarnessError, InputError
from harness.files import shipped_dir, user_path, write_bytes
from harness.results.rows import load_rows


class _OwnKernel(AsyncKernelManager):
    """Runs this very Python, whatever kernel the user has registered as `python3`."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options, kernel_spec_manager=KernelSpecManager(kernel_dirs=[]))


def render_report(folder: Path) -> Path:
    """Write the executed notebooks, their HTML and figures under `report/`, and return the main page."""
    rows = load_rows(folder)
    if rows.is_empty():
        raise InputError(f"{folder}: no trial has run yet, so there is nothing to report")
    report = user_path(folder) / "report"
    report.mkdir(exist_ok=True)
    if "int8" in rows.filter(status="ok")["precision"]:
        say(f"INT8 report: {_render(report / 'int8.ipynb')}")
    else:  # An earlier run's would now be wrong.
        for stale in (*report.glob("int8.*"), *report.glob("figures/int8_*")):
            stale.unlink()
    return _render(report / "comparison.ipynb")


def _render(notebook: Path) -> Path:
    shutil.copyfile(shipped_dir("notebooks") / notebook.name, notebook)
    with progress("Rendering the report"):
        try:
            executed = papermill.execute_notebook(
                notebook,
                notebook,
                {"results": "..", "figures": "figures"},  # Relative, so that the folder can be moved.
                cwd=notebook.parent,
                progress_bar=False,
                request_save_on_cell_execute=False,
                kernel_manager_class=_OwnKernel,
                extra_arguments=["--log-level=ERROR"],
            )
        except papermill.PapermillExecutionError as error:
            raise HarnessError(f"{notebook}: a cell failed with {error.ename}: {error.evalue}") from None
        # With no scripts, the page needs no network.
        exporter = HTMLExporter(
            exclude_input=True,
            exclude_input_prompt=True,
            exclude_output_prompt=True,
            exclude_anchor_links=True,
        )
        exporter.mathjax_url = exporter.require_js_url = exporter.mermaid_js_url = ""
        page, _ = exporter.from_notebook_node(executed, {"metadata": {"name": notebook.stem}})
    write_bytes(notebook.with_suffix(".html"), page.encode())
    return notebook.with_suffix(".html")
