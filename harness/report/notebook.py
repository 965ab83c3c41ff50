"""What notebook cells call to show things."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from html import escape
from itertools import islice
from pathlib import Path

import polars as pl
from IPython.display import HTML, Image, display
from matplotlib.figure import Figure

from harness.passes.int8.record import Quantisation
from harness.passes.precisions import FLOATING, QUANTISED
from harness.report import tables
from harness.report.findings import findings
from harness.report.int8_layers import outside_int8
from harness.report.methods import methods
from harness.report.paper_table import paper_table
from harness.report.style import pages_of, save_page
from harness.report.text import Table, bullets
from harness.report.trial_styles import finished
from harness.results.quantisation import read_quantisation
from harness.results.recovery import unless_damaged
from harness.results.rows import with_distinct_names
from harness.results.task_aps import own_ap
from harness.results.trials import Folders, Results, Row
from harness.support.errors import InputError
from harness.tasks.boxes.head import thresholds_in_use

Choice = str | Mapping[str, object]
"""A model's name, the start of a trial's id, or values of a row's fields."""
_PIXELS_AN_INCH = 150
_MOST_ENGINES = 12


def output_folders(results: Results, figures: str | Path | None) -> tuple[Path, Path]:
    """Return where figures go, and tables."""
    folder = Path(figures) if figures else next(iter(results.folders.values())) / "report" / "figures"
    return folder, folder.parent / "tables"


def show_title(results: Folders) -> None:
    display(HTML(f"<h1>{escape(Results(results).name)}</h1>"))


def show_text(text: str) -> None:
    display(HTML(f"<p>{escape(text)}</p>"))


def show_findings(results: Results) -> None:
    display(HTML(bullets(findings(results))))


def show_methods(results: Results) -> None:
    show_text(methods(results))


def show_table(rows: pl.DataFrame) -> None:
    display(HTML(tables.trials_table(rows).formatted("html")))


def show_paper_table(results: Results) -> None:
    if table := paper_table(results.rows, results.quoted):
        display(HTML(table.formatted("html")))


def show_saved_table(table: Table | None, stem: Path) -> None:
    """Save a table as LaTeX, Markdown and CSV, and show it."""
    if table is None:
        show_text("No trial has the measurements for this table.")
    else:
        table.save(stem)
        display(HTML(table.formatted("html")))


def show_part(
    heading: str, text: str, *items: tuple[Figure | Table | None, Path], most_rows: int | None = None
) -> None:
    """Save and show figures and tables under a heading. If there is none of them, show nothing at all."""
    if any(item is not None for item, _ in items):
        display(HTML(f"<h3>{escape(heading)}</h3>" + f"<p>{escape(text)}</p>" * bool(text)))
    for item, stem in items:
        if isinstance(item, Table):
            item.save(stem)
            rest = [f"The other rows are in {stem.name}.csv."] * (len(item.values) > (most_rows or math.inf))
            some = replace(item, values=item.values[:most_rows], remarks=[*item.remarks, *rest])
            display(HTML(some.formatted("html")))
        elif item is not None:
            show_figure(item, stem)


def show_figure(
    figure: Figure | None, stem: Path, absent: str = "No trial has the measurements for this figure."
) -> None:
    """Save a figure as PDF, SVG and PNG, and show it."""
    if figure is None:
        show_text(absent)
        return
    for page, name in pages_of(figure, stem):
        png, width = save_page(page, name).read_bytes(), round(_PIXELS_AN_INCH * page.get_figwidth())
        display(Image(png, width=width, alt=name.name.replace("_", " ")))


def choose(rows: pl.DataFrame, choice: Choice) -> pl.DataFrame:
    """Return the finished trials that fit, as `finished` names them."""

    def fits(row: Row) -> bool:
        if isinstance(choice, Mapping):
            return all(key in row and str(row[key]) == str(value) for key, value in choice.items())
        return row["model"] == str(choice) or (len(str(choice)) >= 6 and row["trial"].startswith(str(choice)))

    chosen = [fits(row) for row in rows.filter(status="ok").to_dicts()]
    if not any(chosen):
        raise InputError(f"no finished trial fits {choice!r}")
    return finished(rows).filter(pl.Series(chosen))


def representatives(rows: pl.DataFrame, choices: Sequence[Choice] | None, most: int) -> pl.DataFrame:
    """Return the chosen trials, or else one for each model, backend and precision, at its largest batch."""
    if choices:
        return pl.concat(
            choose(rows, x) for x in ([choices] if isinstance(choices, str | Mapping) else choices)
        )
    largest = finished(rows).sort("batch", descending=True, maintain_order=True)
    return largest.unique(["model", "backend", "precision"], keep="first", maintain_order=True).head(most)


def two_trials(results: Results, first: Choice | None = None, second: Choice | None = None) -> list[Row]:
    """Return up to two scored trials on the same data.

    `first` defaults to the most accurate model in FP32, and `second` to the trial furthest from it in AP, of
    the same model if that has any that differ.
    """

    def candidates(choice: Choice | None) -> pl.DataFrame:
        rows = (choose(results.rows, choice) if choice else finished(results.rows)).drop_nulls(["ap", "data"])
        return rows.filter(
            pl.Series(
                [bool(x["ap_low"] is not None or results.accuracy(x)) for x in rows.to_dicts()],
                dtype=pl.Boolean,
            )
        )

    scored = candidates(first)
    if scored.is_empty():
        return []
    standing = pl.col("own_ap").max().over("model"), pl.col("precision") == FLOATING[0], pl.col("own_ap")
    one = scored.sort(standing, descending=True, maintain_order=True).row(0, named=True)
    others = candidates(second).filter(
        pl.col("label") != one["label"], data=one["data"], ap_title=one["ap_title"]
    )
    gap = (pl.col("own_ap") - one["own_ap"]).abs()
    own = (pl.col("model") == one["model"]) & (gap > 1e-3)
    return [one, *others.sort(own, gap, descending=True, maintain_order=True).head(1).to_dicts()]


def show_difference(results: Results, pair: Sequence[Row]) -> None:
    lines = [
        f"{letter} is {row['label']}, with {own_ap(row).title} {row[own_ap(row).field]:.4f}."
        for letter, row in zip("AB", pair, strict=False)
    ]
    if len(pair) == 2 and (gain := results.ap_difference(pair[1], pair[0])):
        verdict = "These images cannot tell them apart." if gain.low <= 0 <= gain.high else ""
        lines.append(
            "B minus A is {:+.4f}, with a paired 95% interval of {:+.4f} to {:+.4f}. ".format(*gain) + verdict
        )
    show_text(" ".join(lines) or "No trial has AP by class and by image.")


def quantisations(results: Folders, rows: pl.DataFrame) -> dict[str, Quantisation]:
    """Return the account of each INT8 trial that has one, by trial."""
    stored = Results(results)
    found = {row["trial"]: unless_damaged(read_quantisation, stored.path(row)) for row in rows.to_dicts()}
    return {trial: account for trial, account in found.items() if account}


def by_title(rows: pl.DataFrame, accounts: dict[str, Quantisation]) -> dict[str, Quantisation]:
    """Trials that differ only in batch or profile share an account. Backends mostly do."""
    titled: dict[str, Quantisation] = {}
    for row in (
        with_distinct_names(rows, methods=False).filter(pl.col("trial").is_in(list(accounts))).to_dicts()
    ):
        title, account = f"{row['model']}, {row['calibration']}", accounts[row["trial"]]
        titled[title if titled.get(title, account) == account else f"{title}, {row['backend']}"] = account
    return titled


def show_spared_layers(accounts: dict[str, Quantisation]) -> None:
    lines = []
    for title, account in accounts.items():
        spared = sorted((x for x in account.layers if not x.int8), key=lambda layer: -(layer.error or 0))
        lines.append(f"{title}: {', '.join(layer.name for layer in spared) or 'none'}")
    display(HTML(bullets(lines)))


def show_outside_int8(results: Results) -> None:
    """Show one TensorRT trial of each model and method, at its largest batch."""
    rows = finished(results.rows).filter(pl.col("precision").is_in(QUANTISED))
    largest = rows.sort("batch", descending=True, maintain_order=True)
    chosen = largest.unique(["model", "backend", "calibration"], keep="first", maintain_order=True).to_dicts()
    found = ((row["label"], table) for row in chosen if (table := outside_int8(results.path(row))))
    shown = [
        f"<h4>{escape(label)}</h4>{table.formatted('html')}" for label, table in islice(found, _MOST_ENGINES)
    ]
    display(HTML("".join(shown) or "<p>No INT8 trial ran on TensorRT.</p>"))


def show_conditions(results: Folders, rows: pl.DataFrame) -> None:
    lines = []
    for record in map(Results(results).record, rows.filter(status="ok").to_dicts()):
        groups: dict[str, Mapping[str, object]] = {
            record.device: record.platform,
            "Build": record.build,
            f"Post-processing of {record.model}": thresholds_in_use(record.thresholds),
            f"Input of {record.model}": {"size": record.size, "pixels": record.preprocess},
        }
        for title, values in groups.items():
            if listed := ", ".join(f"{key} {value}" for key, value in values.items() if value is not None):
                lines.append(f"{title}: {listed}")
    display(HTML(bullets(list(dict.fromkeys(lines)))))
