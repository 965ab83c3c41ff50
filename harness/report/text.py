"""Tables of text in each format. Whatever a user has named stays text in all of them."""

import re
import unicodedata
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from html import escape
from io import StringIO
from pathlib import Path

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table as RichTable

from harness.report.ownership import write_output
from harness.support.console import printable

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "*": "{*}"}
_LATEX |= {"`": r"\textasciigrave{}", '"': r"\texttt{\char34}"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}
_PLAIN_ACCENTS = "\u0300\u0301\u0302\u0303\u0308\u030a\u030c\u0327"
"""Those that LaTeX's default font encoding has."""

Columns = Mapping[str, tuple[str, str]]
"""A title and a format for each column. One whose format is `{}` and that holds strings is text."""


def markdown_text(text: str) -> str:
    """Escape what Markdown would interpret. An underscore inside a word is safe."""
    return re.sub(r"[\\`*\[\]<>|$&~]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def latex_text(text: str) -> str:
    """A character that pdfLaTeX lacks becomes its code point there, but stays for XeTeX and LuaTeX."""

    def spelt(character: str) -> str:
        parts = unicodedata.normalize("NFD", character)
        accented = character < "\u0180" and parts[0].isascii() and parts[-1] in _PLAIN_ACCENTS
        if " " <= character <= "~" or accented or character in "ßæÆøØœŒłŁ":
            return _LATEX.get(character, character)
        kept = character if character.isprintable() else ""
        return rf"{{\ifdefined\Umathcode {kept}\else(U+{ord(character):04X})\fi}}"

    return re.sub("-(?=-)", "-{}", "".join(map(spelt, unicodedata.normalize("NFC", " ".join(text.split())))))


def csv_text(frame: pl.DataFrame) -> str:
    """A spreadsheet would run a text that starts like a formula, so that gets an apostrophe in front."""
    return frame.with_columns(pl.col(pl.String).str.replace(r"^(\s*[=+\-@]|[\t\r])", "'$1")).write_csv()


def between(values: Collection[float], pattern: str = "{:,.10g}") -> str:
    """Return "least to greatest", or just one of them if they read the same."""
    return " to ".join(dict.fromkeys(pattern.format(value) for value in (min(values), max(values))))


def bullets(lines: Sequence[str]) -> str:
    return "<ul>" + "".join(f"<li>{escape(line)}</li>" for line in lines) + "</ul>" if lines else ""


def aligned(titles: Sequence[str], rows: Sequence[Sequence[object]], numeric: Collection[str]) -> str:
    """Lay out a table at its full width, since a cut number would be a wrong one."""
    table = RichTable(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, padding=(0, 1), collapse_padding=True
    )
    for title in titles:
        table.add_column(title, justify="right" if title in numeric else "left")
    for row in rows:
        table.add_row(*(printable(str(cell)) for cell in row))
    text = StringIO()
    Console(file=text, width=10_000, markup=False, emoji=False, color_system=None, force_jupyter=False).print(
        table
    )
    return "\n".join(line.rstrip() for line in text.getvalue().replace("─", "-").splitlines())


@dataclass(frozen=True)
class Table:
    values: pl.DataFrame
    """All of it goes into the CSV, at full precision."""
    columns: Columns
    remarks: Sequence[str] = ()

    @property
    def cells(self) -> pl.DataFrame:
        shown = {
            title: [
                "-" if value is None else pattern.format(*_spread(value))
                for value in self.values[name].to_list()
            ]
            for name, (title, pattern) in self.columns.items()
        }
        return pl.DataFrame(shown, dict.fromkeys(shown, pl.String))

    @property
    def _numeric(self) -> list[str]:
        return [title for name, (title, _) in self.columns.items() if self.values[name].dtype != pl.String]

    def formatted(self, style: str) -> str:
        writers = {"csv": self._csv, "latex": self._latex, "markdown": self._markdown, "html": self._html}
        return writers.get(style, self._plain)()

    def save(self, stem: Path, write: Callable[[Path, bytes], object] = write_output) -> None:
        for style, suffix in (("latex", ".tex"), ("markdown", ".md"), ("csv", ".csv")):
            write(stem.with_suffix(suffix), f"{self.formatted(style)}\n".encode())

    def _csv(self) -> str:
        return csv_text(self.values.select(pl.exclude(pl.List(pl.Float64)))).removesuffix("\n")

    def _plain(self) -> str:
        cells = self.cells
        return "\n".join([aligned(cells.columns, cells.rows(), self._numeric), "", *self.remarks])

    def _markdown(self) -> str:
        cells = self.cells
        rule = ["---:" if title in self._numeric else "---" for title in cells.columns]
        lines = [cells.columns, rule, *([markdown_text(cell) for cell in row] for row in cells.rows())]
        table = [f"| {' | '.join(line)} |" for line in lines]
        return "\n".join([*table, "", *(f"- {markdown_text(line)}" for line in self.remarks)])

    def _latex(self) -> str:
        cells = self.cells
        numeric = [title in self._numeric for title in cells.columns]

        def line(row: Sequence[str]) -> str:
            texts = zip(map(latex_text, row), numeric, strict=True)
            return " & ".join(re.sub(r"-(?=\d)", "$-$", x) if number else x for x, number in texts) + r" \\"

        return "\n".join(
            [
                *(f"% {' '.join(remark.split())}" for remark in self.remarks),
                rf"\begin{{tabular}}{{{''.join('r' if number else 'l' for number in numeric)}}}",
                r"\toprule",
                line(cells.columns),
                r"\midrule",
                *map(line, cells.rows()),
                r"\bottomrule",
                r"\end{tabular}",
            ]
        )

    def _html(self) -> str:
        cells = self.cells
        sides = ["right" if title in self._numeric else "left" for title in cells.columns]

        def line(tag: str, row: Sequence[str]) -> str:
            pairs = zip(sides, map(escape, row), strict=True)
            return (
                "<tr>"
                + "".join(f'<{tag} style="text-align:{side}">{x}</{tag}>' for side, x in pairs)
                + "</tr>"
            )

        body = "".join(line("td", row) for row in cells.rows())
        table = f"<table><thead>{line('th', cells.columns)}</thead><tbody>{body}</tbody></table>"
        return f'<div style="overflow-x:auto">{table}</div>{bullets(self.remarks)}'


def _spread(value: object) -> Sequence[object]:
    return value if isinstance(value, list) else [value]


def span(low: str, high: str) -> pl.Expr:
    """Return an interval as one column, to be shown by a format with two fields."""
    return pl.when(pl.col(low).is_not_null()).then(pl.concat_list(pl.col(low, high).cast(pl.Float64)))
