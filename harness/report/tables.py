"""Rows as text: for the terminal, for programs, and for documents."""

import json
import re
from collections.abc import Sequence
from io import StringIO

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table

from harness.results.rows import SETTINGS, with_distinct_names

_MEASURES = {
    "ap": ("AP", "{:.4f}"),
    "ap50": ("AP50", "{:.4f}"),
    "int8_mac_share": ("in INT8", "{:.1%}"),
    "latency_p50_ms": ("p50 ms", "{:.3f}"),
    "latency_p99_ms": ("p99 ms", "{:.3f}"),
    "throughput": ("images/s", "{:.0f}"),
    "network_ms": ("network ms", "{:.3f}"),
    "postprocess_ms": ("post ms", "{:.3f}"),
    "end_to_end_ms": ("end to end ms", "{:.3f}"),
}
NUMERIC = {"batch", "weights", "FLOPs", *(title for title, _ in _MEASURES.values())}
_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}


def summary(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the main columns, formatted for reading. `plugins` and `status` appear only if they vary."""
    rows = with_distinct_names(rows)
    names = [name for name in SETTINGS if name != "plugins" or rows[name].n_unique() > 1]
    names += [] if (rows["status"] == "ok").all() else ["status"]
    columns = {name: [str(value) for value in rows[name]] for name in names}
    for name, (title, pattern) in _MEASURES.items():
        if name == "int8_mac_share" and "int8" not in rows["precision"]:
            continue
        columns[title] = ["-" if value is None else pattern.format(value) for value in rows[name]]
    return pl.DataFrame(columns, dict.fromkeys(columns, pl.String))


def remarks(rows: pl.DataFrame) -> list[str]:
    """Return what a reader of the summary must also know."""
    lines = []
    for row in rows.iter_rows(named=True):
        if row["status"] == "ok":
            clock = "CUDA events" if row["timer"] == "cuda_events" else "the wall clock, on the CPU"
            lines.append(f"{row['backend']}: {row['device']}, timed by {clock}. Times are for one batch.")
        if row["images"]:
            decoded = f", {row['gpu_decoded']} of them decoded on the GPU" if row["gpu_decoded"] else ""
            lines.append(f"AP is over {row['images']} images of {row['dataset']}{decoded}.")
    lines += rows["note"].drop_nulls().to_list()
    for row in with_distinct_names(rows).filter(pl.col("status") != "ok").iter_rows(named=True):
        settings = ", ".join(str(row[name]) for name in SETTINGS)
        lines.append(f"{row['status'].capitalize()} ({settings}): {row['error']}")
    return list(dict.fromkeys(lines))


def format_rows(rows: pl.DataFrame, style: str) -> str:
    """JSON and CSV hold every field at full precision; the other styles hold the summary."""
    if style == "json":
        return json.dumps(rows.to_dicts(), indent=2)
    if style == "csv":
        return rows.write_csv().removesuffix("\n")
    cells = summary(rows)
    if style == "latex":
        comments = [f"% {' '.join(line.split())}" for line in remarks(rows)]
        return "\n".join([*comments, _latex(cells)])
    if style == "markdown":
        return "\n".join([_markdown(cells), "", *(f"- {markdown_text(line)}" for line in remarks(rows))])
    return "\n".join([plain_table(cells.columns, cells.rows()), "", *remarks(rows)])


def plain_table(titles: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    """Lay out a table at its full width, since a cut number would be a wrong one."""
    table = Table(box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1), collapse_padding=True)
    for title in titles:
        table.add_column(title, justify="right" if title in NUMERIC else "left")
    for row in rows:
        table.add_row(*map(str, row))
    text = StringIO()
    Console(file=text, width=10_000, markup=False, emoji=False, color_system=None, force_jupyter=False).print(
        table
    )
    return "\n".join(line.rstrip() for line in text.getvalue().replace("─", "-").splitlines())


def markdown_text(text: str) -> str:
    """Escape what Markdown would interpret. An underscore inside a word is safe."""
    return re.sub(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def _markdown(cells: pl.DataFrame) -> str:
    rule = ["---:" if title in NUMERIC else "---" for title in cells.columns]
    lines = [cells.columns, rule, *([markdown_text(cell) for cell in row] for row in cells.rows())]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def _latex(cells: pl.DataFrame) -> str:
    escapes = str.maketrans(_LATEX)
    head, *body = (
        " & ".join(cell.translate(escapes) for cell in row) + r" \\" for row in (cells.columns, *cells.rows())
    )
    alignment = "".join("r" if title in NUMERIC else "l" for title in cells.columns)
    return "\n".join(
        [
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            head,
            r"\midrule",
            *body,
            r"\bottomrule",
            r"\end{tabular}",
        ]
    )
