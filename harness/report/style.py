"""The one style of all figures: one or two columns wide, with panels stacked, and text wrapped to fit."""

import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cache, partial
from io import BytesIO
from pathlib import Path
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure, SubFigure
from matplotlib.font_manager import FontProperties, findfont, get_font
from matplotlib.ticker import AutoLocator, LogLocator, MaxNLocator, NullFormatter

from harness.report.ownership import write_output
from harness.support.console import warn
from harness.support.errors import InputError

COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#8C6D31")
"""Okabe and Ito's, which stay apart under colour blindness, with a brown for their faint yellow."""
_FURTHER_COLOURS = ("#332288", "#882255", "#117733", "#AA4499", "#999933", "#44AA99", "#661100", "#777777")
"""Paul Tol's, for a panel of more than eight labelled curves."""
GREY = "#555555"
WIDTH = 3.4
"""Inches."""
_WIDTHS = {1: WIDTH, 2: 7.0}
HEIGHT = 9.0
"""The most inches of a page, which is the text's height on letter paper."""
MOST_PAGES = 5
_FOOTER = 0.4
ROW_LABELS = 1.55
_ROW_AXIS = 0.5
_POINTS = 7.5
STYLE: dict[Any, Any] = {
    "font.size": _POINTS,
    "figure.constrained_layout.h_pad": 0.06,
    "figure.titlesize": "medium",
    "axes.titlesize": "medium",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "axes.formatter.useoffset": False,
    "grid.color": "#E5E5E5",
    "legend.frameon": False,
    "legend.labelspacing": 0.35,
    "legend.columnspacing": 1.0,
    "legend.handletextpad": 0.5,
    "legend.borderpad": 0,
    "pdf.fonttype": 42,
    "svg.fonttype": "path",
    "svg.hashsalt": "harness",
}
_PLAIN_TEXT: dict[Any, Any] = {"text.usetex": False, "text.parse_math": False}
"""Users' names may hold dollar signs and underscores."""

Legend = Sequence[tuple[str, Artist]]
Target = Axes | Iterable[Axes] | None
"""The user's own axes to draw on: one for each panel."""


def _is_set(key: Any) -> bool:
    return bool(matplotlib.rcParams[key] != matplotlib.rcParamsDefault[key])


def _styled() -> AbstractContextManager[None]:
    """What the user has set in matplotlib stays as it is."""
    return matplotlib.rc_context({key: x for key, x in STYLE.items() if not _is_set(key)} | _PLAIN_TEXT)


def series_colour(index: int) -> Any:
    """For a model, a family or a class. The user's own cycle wins, if it tells as many apart."""
    own = (
        matplotlib.rcParams["axes.prop_cycle"].by_key().get("color", ()) if _is_set("axes.prop_cycle") else ()
    )
    usual = (*COLOURS, *_FURTHER_COLOURS)
    place = index % len(usual)
    return own[place] if place < len(own) else usual[place]


def _points() -> float:
    return float(matplotlib.rcParams["font.size"]) if _is_set("font.size") else _POINTS


def _line() -> float:
    return 0.018 * _points()


@cache
def _ems(path: str, character: str) -> float | None:
    """Return a character's width, or None if the font lacks it."""
    font = get_font(path)
    if not font.get_char_index(ord(character)) or not character.isprintable():
        return None
    font.set_size(_POINTS, 72)
    return float(font.load_char(ord(character)).linearHoriAdvance) / 65536 / _POINTS


def _width(font: str, text: str) -> float:
    return 1.04 * sum(_ems(font, character) or 0 for character in text) * _points() / 72


def wrapped(text: str, inches: float) -> str:
    """Break a text into lines of a width. A character that the font lacks becomes its code point."""
    lines, font = [""], findfont(FontProperties())
    for raw in re.findall(r"[\S\xa0]+", text):
        word = "".join(f"(U+{ord(x):04X})" if _ems(font, x) is None else x for x in raw.replace("\xa0", " "))
        if lines[-1] and _width(font, f"{lines[-1]} {word}") > inches:
            lines.append("")
        for character in f" {word}" if lines[-1] else word:
            if lines[-1] and _width(font, lines[-1] + character) > inches:
                lines.append("")
            lines[-1] += character
    return "\n".join(lines)


def _lines(text: str) -> int:
    return text.count("\n") + 1


@dataclass(frozen=True)
class Panel:
    title: str
    draw: Callable[[Axes], object]
    legend: Legend = field(default_factory=list)
    height: float = 1.9
    """Of the plot with its axis labels."""
    stretches: bool = True
    """Whether it is taller in two columns."""


def row_panel(
    title: str, labels: Sequence[str], draw: Callable[[Axes], object], legend: Legend = ()
) -> Panel:
    """Return a panel with a row for each label, from the top, at y = 0, 1, 2 and so on."""
    texts = [wrapped(label, ROW_LABELS) for label in labels]

    def draw_rows(axes: Axes) -> None:
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        draw(axes)
        axes.set_yticks(range(len(texts)), texts)
        axes.set_ylim(len(texts) - 0.5, -0.5)
        axes.tick_params(axis="y", length=0)
        axes.grid(False, axis="y")

    return Panel(title, draw_rows, legend, _ROW_AXIS + len(texts) * _row_height(texts), False)


def _row_height(texts: Sequence[str]) -> float:
    return 0.04 + _line() * max(map(_lines, texts))


def row_panels(
    title: str, rows: Any, labels: Sequence[str], draw: Callable[[Any, Axes], object], legend: Legend = ()
) -> Iterator[Panel]:
    """Yield as many `row_panel` as it takes for each to fit a page. `draw` gets a slice of the `rows`."""
    room = HEIGHT - _FOOTER - _laid_out(Panel(title, lambda _: None, legend, _ROW_AXIS)).height
    most = max(1, int(room / _row_height([wrapped(label, ROW_LABELS) for label in labels])))
    step = math.ceil(len(labels) / math.ceil(len(labels) / most))
    for part in (slice(start, start + step) for start in range(0, len(labels), step)):
        yield row_panel(title, labels[part], partial(draw, rows[part]), legend)


class Page(Figure):
    """A figure whose panels may go on over further pages."""

    following: Sequence[Figure] = ()


def pages_of(figure: Figure, stem: Path) -> list[tuple[Figure, Path]]:
    """Return each page with the stem of its files. From the second on, that ends in the page's number."""
    following = enumerate(figure.following if isinstance(figure, Page) else (), start=2)
    return [(figure, stem), *((page, stem.with_stem(f"{stem.stem}_{number}")) for number, page in following)]


class _LaidOut(NamedTuple):
    panel: Panel
    title: str
    labels: list[str]
    across: int
    height: float


def _laid_out(panel: Panel, width: float = WIDTH) -> _LaidOut:
    title, font = wrapped(panel.title, width - 0.2), findfont(FontProperties())
    labels = [wrapped(label, width - 0.6) for label, _ in panel.legend]
    widest = max((_width(font, line) for label in labels for line in label.split("\n")), default=0)
    across = max(1, int(width / (widest + 0.056 * _points())))
    down = -(-len(labels) // across) * (0.035 + _line() * max(map(_lines, labels), default=1))
    height = panel.height * (1.3 if width > WIDTH and panel.stretches else 1)
    return _LaidOut(panel, title, labels, across, 0.25 + _line() * _lines(title) + height + down)


def column(panels: Iterable[Panel], ax: Target = None, columns: int = 1) -> Figure | None:
    """Stack panels, each with its title above and its legend below. Without any, there is no figure.

    Return the first `Page`. Panels beyond the last of `MOST_PAGES` are not drawn, and its foot says so.
    """
    if columns not in _WIDTHS:
        raise InputError(f"a figure is 1 or 2 columns wide, not {columns!r}")
    if ax is not None:
        with matplotlib.rc_context(_PLAIN_TEXT):
            return _draw_on(list(panels), list(np.ravel(np.array(ax, object))))
    with _styled():
        return _pages([_laid_out(panel, _WIDTHS[columns]) for panel in panels], _WIDTHS[columns])


def _draw_on(panels: Sequence[Panel], targets: Sequence[Axes]) -> Figure | None:
    if len(panels) > len(targets):
        warn(f"the figure has {len(panels)} panels, but `ax` takes {len(targets)}; pass more, or fewer rows")
    figure = None
    for panel, axes in zip(panels, targets, strict=False):
        figure = axes.figure.figure
        item = _laid_out(panel, max(axes.bbox.width / figure.dpi, 2))
        axes.set_title(item.title, fontsize="medium")
        panel.draw(axes)
        _add_legend(axes, item, fontsize="small")
    return figure


def _add_legend(owner: Axes | SubFigure, item: _LaidOut, **options: Any) -> None:
    if item.labels:
        legend = owner.legend(
            [handle for _, handle in item.panel.legend], ["x"] * len(item.labels), **options
        )
        for text, label in zip(legend.get_texts(), item.labels, strict=True):
            text.set_text(label)  # Passed as a label, a name that starts with _ would be dropped.


def _pages(items: Sequence[_LaidOut], width: float) -> Figure | None:
    pages = list[list[_LaidOut]]()
    if sum(item.height for item in items) <= HEIGHT:
        return _page(items, "", width) if items else None
    for item in items:
        if not pages or sum(x.height for x in pages[-1]) + item.height > HEIGHT - _FOOTER:
            pages.append([])
        pages[-1].append(item)
    drawn, left_out = pages[:MOST_PAGES], sum(map(len, pages[MOST_PAGES:]))
    more = f". Not drawn: {left_out} of {len(items)} panels; pass fewer rows to see them" if left_out else ""
    first, *others = (
        _page(x, f"Page {n} of {len(drawn)}{more}", width) for n, x in enumerate(drawn, start=1)
    )
    first.following = others
    return first


def _page(items: Sequence[_LaidOut], footer: str, width: float) -> Page:
    heights = [item.height for item in items] + [_FOOTER] * bool(footer)
    figure = Page((width, sum(heights)), layout="constrained")
    parts = figure.subfigures(len(heights), 1, squeeze=False, height_ratios=heights, hspace=0)[:, 0]
    if footer:
        parts[-1].text(0.5, 0.5, wrapped(footer, width - 0.2), color=GREY, ha="center", va="center")
    for part, item in zip(parts, items, strict=False):
        part.suptitle(item.title)
        item.panel.draw(part.add_subplot())
        _add_legend(part, item, loc="outside lower center", ncols=item.across)
    return figure


def scale_to(axes: Axes, which: str, low: float, high: float) -> None:
    """Start an axis of positive values at zero, or make it logarithmic if they are far apart."""
    axis = getattr(axes, f"{which}axis")
    if high <= 20 * low or low <= 0:
        axes.set(**{f"{which}lim": (0, 1.1 * high)})
        if isinstance(axis.get_major_locator(), AutoLocator):
            axis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        return
    axes.set(**{f"{which}scale": "log", f"{which}lim": (low / 1.4, 1.4 * high)})
    plain_logarithms(axis)


def plain_logarithms(axis: Axis) -> None:
    low, high = axis.get_view_interval()
    axis.set_major_locator(LogLocator(subs=(1, 3) if high < 100 * low else (1,), numticks=5))
    axis.set_major_formatter("{x:g}")
    axis.set_minor_formatter(NullFormatter())


def save_figure(figure: Figure, stem: Path) -> Path:
    """Write a PDF, an SVG and a PNG of each page, and return the first PNG."""
    first, *_ = (save_page(*page) for page in pages_of(figure, stem))
    return first


def save_page(figure: Figure, stem: Path) -> Path:
    def save(kind: str, **options: Any) -> Path:
        with _styled():
            figure.savefig(content := BytesIO(), format=kind, **options)
        return write_output(stem.with_suffix(f".{kind}"), content.getvalue())

    png, engine = save("png", dpi=min(300, 30_000 / figure.get_figheight())), figure.get_layout_engine()
    figure.set_layout_engine("none")  # Laying it out again would take longer than drawing it.
    save("pdf", dpi=300, metadata={"CreationDate": None})
    save("svg", dpi=300, metadata={"Date": None})
    figure.set_layout_engine(engine)
    return png
