"""What notebook cells call to show things."""

from collections.abc import Mapping
from html import escape
from pathlib import Path

import pandas as pd
import polars as pl
from IPython.display import HTML, Image, display
from matplotlib.figure import Figure

from harness.report import tables
from harness.report.figures import save_figure
from harness.results import store
from harness.results.quantisation import Quantisation, read_quantisation
from harness.results.rows import with_distinct_names


def show_title(results: str | Path) -> None:
    display(HTML(f"<h1>{escape(store.read_manifest(Path(results)).name)}</h1>"))


def show_table(rows: pl.DataFrame) -> None:
    frame = pd.DataFrame(tables.summary(rows).to_dict(as_series=False))
    display(HTML(frame.to_html(index=False) + _bullets(tables.remarks(rows))))


def show_figure(figure: Figure | None, stem: Path) -> None:
    """Save a figure as PDF and PNG, and show it."""
    if figure is None:
        for suffix in (".pdf", ".png"):  # An earlier run's figure would now be wrong.
            stem.with_suffix(suffix).unlink(missing_ok=True)
        display(HTML("<p>No trial has the measurements for this figure.</p>"))
    else:
        png = save_figure(figure, stem).read_bytes()
        display(Image(png, width=round(110 * figure.get_figwidth()), alt=stem.name.replace("_", " ")))


def quantisations(results: str | Path, rows: pl.DataFrame) -> dict[str, Quantisation]:
    """Return the account of each INT8 trial that has one, by trial."""
    found = {trial: read_quantisation(store.trial_folder(Path(results), trial)) for trial in rows["trial"]}
    return {trial: account for trial, account in found.items() if account}


def by_title(rows: pl.DataFrame, accounts: dict[str, Quantisation]) -> dict[str, Quantisation]:
    """Trials that differ only in batch, profile or backend share an account."""
    named = with_distinct_names(rows, methods=False).select("trial", "model", "calibration").rows()
    return {f"{model}, {method}": accounts[trial] for trial, model, method in named if trial in accounts}


def show_spared_layers(accounts: dict[str, Quantisation]) -> None:
    lines = []
    for title, account in accounts.items():
        spared = sorted((x for x in account.layers if not x.int8), key=lambda layer: -(layer.error or 0))
        lines.append(f"{title}: {', '.join(layer.name for layer in spared) or 'none'}")
    display(HTML(_bullets(lines)))


def show_conditions(results: str | Path, rows: pl.DataFrame) -> None:
    lines = []
    for trial in rows.filter(pl.col("status") == "ok")["trial"]:
        record = store.read_record(store.trial_folder(Path(results), trial))
        groups: dict[str, Mapping[str, object]] = {
            record.device: record.platform,
            "Build": record.build,
            f"Post-processing of {record.model}": record.thresholds,
            f"Input of {record.model}": {"size": record.size, "pixels": record.preprocess},
        }
        for title, values in groups.items():
            if listed := ", ".join(f"{key} {value}" for key, value in values.items() if value is not None):
                lines.append(f"{title}: {listed}")
    display(HTML(_bullets(list(dict.fromkeys(lines)))))


def _bullets(lines: list[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(line)}</li>" for line in lines) + "</ul>"
