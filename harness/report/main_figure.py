"""A paper's main figure: a curve of AP for each family, against latency, parameters or GFLOPs."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from harness.report.paper_table import paper_rows
from harness.report.point_labels import PointLabel, label_points
from harness.report.style import COLOURS, Legend, Panel, Target, column, scale_to, series_colour, wrapped
from harness.report.trial_styles import VARIANTS, TrialStyles, at_main_thresholds, by_machine, finished
from harness.results.rows import EMULATED, SCHEMA
from harness.results.task_aps import with_own_ap

LATENCY = "Median latency (ms a batch)"
_FRONT: dict[str, Any] = {"color": "#CCCCCC", "linewidth": 0.8}
_OTHERS: dict[str, Any] = {"color": "#BBBBBB", "marker": ".", "markersize": 3, "linestyle": "none"}
_QUOTED: dict[str, Any] = {"marker": "x", "markersize": 4, "linestyle": ":", "linewidth": 1}
_MOST_LABELS, _SURELY_LABELLED = 40, 10
_LABEL_INCHES, _HEIGHT = 1.5, 2.3


def pareto_front(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """Return the (latency, AP) points that no other point beats on one without losing on the other."""
    front: list[tuple[float, float]] = []
    for latency, ap in sorted(points, key=lambda point: (point[0], -point[1])):
        if not front or ap > front[-1][1]:
            front.append((latency, ap))
    return front


def extent(rows: pl.DataFrame, names: Sequence[str], least: float, *more: float) -> tuple[float, float]:
    """Without a `least` margin, an axis would make rounding look like a gap."""
    values = [*more, *(value for name in names for value in rows[name].drop_nulls())]
    margin = max(least, 0.08 * (max(values) - min(values)))
    return min(values) - margin, max(values) + margin


def accuracy_against_latency(
    rows: pl.DataFrame,
    quoted: pl.DataFrame | None = None,
    *,
    intervals: bool = False,
    ax: Target = None,
    columns: int = 1,
) -> Figure | None:
    """One panel for each batch size, data set and task, since their latencies and APs do not compete.

    `quoted` is `Results.quoted`. Each of those goes where the batch size is nearest its own.
    """
    x = pl.col("latency_p50_ms")
    if len(main := at_main_thresholds(rows)) * len(VARIANTS) < len(rows.filter(status="ok")):
        rows = main  # The ablations show a grid that has more points than there are markers.
    scored, cited, panels = _points(finished(rows), x), _quoted_points(quoted, x), list[Panel]()
    for title, group in by_machine(scored, "batch", "data", "ap_title"):
        batches = sorted(set(scored.filter(device=group["device"][0])["batch"]))
        near = [min(batches, key=lambda x: abs(x - own)) == group["batch"][0] for own in cited["batch"]]
        here = cited.filter(pl.Series(near, dtype=pl.Boolean), ap_title=group["ap_title"][0])
        where = (
            here.select(pl.format("{} at batch {}", "device", "batch"))
            .to_series()
            .unique(maintain_order=True)
        )
        label = LATENCY + f". Quoted: {', '.join(where)}" * len(here.head(1))
        panels += _panels(title, label, group, here, _series(scored, cited), intervals, True)
    return column(panels, ax, columns)


def accuracy_against_params(
    rows: pl.DataFrame, quoted: pl.DataFrame | None = None, *, ax: Target = None, columns: int = 1
) -> Figure | None:
    return column(_against_cost(rows, quoted, pl.col("params") / 1e6, "Parameters (millions)"), ax, columns)


def accuracy_against_gflops(
    rows: pl.DataFrame, quoted: pl.DataFrame | None = None, *, ax: Target = None, columns: int = 1
) -> Figure | None:
    return column(_against_cost(rows, quoted, pl.col("gflops"), "GFLOPs an image"), ax, columns)


def _against_cost(rows: pl.DataFrame, quoted: pl.DataFrame | None, x: pl.Expr, label: str) -> Iterator[Panel]:
    """These costs do not depend on how a model runs, so its first row in the paper's table stands for it."""
    scored = _points(paper_rows(rows, each_way=False), x)
    cited, series = _quoted_points(quoted, x), _series(_points(finished(rows), x), _quoted_points(quoted, x))
    for group in scored.partition_by("data", "ap_title", maintain_order=True):
        here = cited.filter(ap_title=group["ap_title"][0])
        if len({*group["x"], *here["x"]}) > 1:
            yield from _panels(f"On {group['dataset'][0]}", label, group, here, series, False, False)


def _points(rows: pl.DataFrame, x: pl.Expr) -> pl.DataFrame:
    """A model without a family is a series by itself."""
    family = pl.col("family") if "family" in rows.columns else pl.lit(None, pl.String)
    series = pl.coalesce(family, "plain_name")
    return rows.with_columns(x=x, family=family, series=series).drop_nulls("own_ap").filter(pl.col("x") > 0)


def _quoted_points(quoted: pl.DataFrame | None, x: pl.Expr) -> pl.DataFrame:
    given = pl.DataFrame(schema={**SCHEMA, "source": pl.String}) if quoted is None else quoted
    return _points(with_own_ap(given).with_columns(plain_name="model"), x)


def _series(scored: pl.DataFrame, cited: pl.DataFrame) -> list[str]:
    return list(dict.fromkeys([*scored["series"], *cited["series"]]))


def _front_of(group: pl.DataFrame) -> list[tuple[float, float]]:
    return pareto_front(group.filter(~EMULATED).select("x", "own_ap").rows())


def _by_merit(group: pl.DataFrame) -> pl.DataFrame:
    """Those on the Pareto front come first, and then the most accurate."""
    front = set(_front_of(group))
    on_front = pl.Series([point in front for point in group.select("x", "own_ap").rows()], dtype=pl.Boolean)
    return group.with_columns(front=on_front).sort("front", "own_ap", descending=True, maintain_order=True)


def _panels(
    title: str,
    label: str,
    group: pl.DataFrame,
    cited: pl.DataFrame,
    series: list[str],
    bars: bool,
    timed: bool,
) -> Iterator[Panel]:
    """With very many series, only as many as there are colours get one."""
    if group["series"].n_unique() > 2 * len(COLOURS):
        leading = _by_merit(group)["series"].unique(maintain_order=True).head(len(COLOURS))
        series = list(dict.fromkeys([*leading, *cited["series"]]))
    elif len(series) > 2 * len(COLOURS):
        series = _series(group, cited)
    named = pl.col("series").is_in(series)
    styles = TrialStyles(group.filter(named), group["model"].unique().to_list(), ways=True)
    for part in styles.parts(by_model=False):
        plot = _Plot(part, group.filter(~named), cited, styles, series, label, bars, timed)
        markers, way = styles.markers(part, lines=True), ""
        if len(markers) == 1:
            markers, way = [], f", {markers[0][0]}"
        elif part.select("plain_name", "precision").n_unique() == 1:
            markers, way = (
                styles.markers(part, True, part["plain_name"][0]),
                f", {part['precision'][0].upper()}",
            )
        yield Panel(title + way, plot.draw, [*plot.legend(), *markers], _HEIGHT)


@dataclass(frozen=True)
class _Plot:
    rows: pl.DataFrame
    others: pl.DataFrame
    cited: pl.DataFrame
    styles: TrialStyles
    series: list[str]
    label: str
    bars: bool
    timed: bool

    def _colour(self, rows: pl.DataFrame) -> Any:
        return series_colour(self.series.index(rows["series"][0]))

    def _curves(self) -> list[pl.DataFrame]:
        return self.rows.sort("x").partition_by("series", "precision", "variant", maintain_order=True)

    def _cited_curves(self) -> list[pl.DataFrame]:
        return self.cited.sort("x").partition_by("series", "source", "device", "dataset", maintain_order=True)

    def _front(self) -> list[tuple[float, float]]:
        """Where families have curves, one more line would only be in the way."""
        everything = pl.concat([self.rows.drop("variant"), self.others])
        bare = self.timed and all(len(curve) == 1 for curve in self._curves())
        return _front_of(everything) if bare and len(everything) > 1 else []

    def draw(self, axes: Axes) -> None:
        everything = pl.concat(x.select("x", "own_ap") for x in (self.rows, self.others, self.cited))
        scale_to(axes, "x", min(everything["x"]), 1.05 * max(everything["x"]))
        if front := self._front():
            axes.step(*zip(*front, strict=True), where="post", **_FRONT)
        if len(self.others):
            axes.plot(self.others["x"], self.others["own_ap"], **_OTHERS)
        for curve in self._curves():
            style = self.styles.of(curve.row(0, named=True), lines=True) | {"color": self._colour(curve)}
            axes.plot(curve["x"], curve["own_ap"], **style)
            if self.bars and len(ends := curve.drop_nulls("own_ap_low")):
                axes.vlines(*ends["x", "own_ap_low", "own_ap_high"], color=style["color"], lw=0.5, alpha=0.4)
        for curve in self._cited_curves():
            axes.plot(curve["x"], curve["own_ap"], color=self._colour(curve), **_QUOTED)
        reach = self.rows.select(pl.col("own_ap_low", "own_ap_high")).drop_nulls().to_numpy().ravel()
        axes.set(
            ylim=extent(everything, ["own_ap"], 0.01, *(reach if self.bars else ())),
            xlabel=wrapped(self.label, 2.9),
            ylabel=f"COCO {self.rows['ap_title'][0]} ({self.rows['images'][0]} images)",
        )
        label_points(axes, list(self._labels()))

    def _labels(self) -> Iterator[PointLabel]:
        """A model that ran in several ways is named once, at its slowest."""
        size, name = pl.col("size") if "size" in self.rows.columns else pl.lit(""), pl.col("plain_name")
        sized = pl.when(pl.col("family").is_null()).then(size).otherwise(pl.format("{} {}", name, size))
        named = self.rows.with_columns(
            model=pl.when(size.n_unique().over(name) > 1).then(sized).otherwise(name)
        )
        slowest = named.sort("x").unique(["plain_name", "model"], keep="last", maintain_order=True)
        for rows, mark in ((_by_merit(slowest).head(_MOST_LABELS), ""), (self.cited, "†")):
            for row in rows.iter_slices(1):
                text = wrapped(row["model"][0] + mark, _LABEL_INCHES)
                yield PointLabel(text, (row["x"][0], row["own_ap"][0]), self._colour(row))

    def legend(self) -> Legend:
        """A lone model's label says all that an entry would, unless it may find no room."""
        crowded, entries = self.rows["plain_name"].n_unique() > _SURELY_LABELLED, list[Any]()
        for rows in self.rows.partition_by("series", maintain_order=True):
            if crowded or len(rows) > len(rows.unique(["precision", "variant"])):
                line = Line2D([], [], color=self._colour(rows), linewidth=4, solid_capstyle="butt")
                entries.append((rows["series"][0], line))
        for rows in self._cited_curves():
            facts = rows["source"][0], rows["dataset"][0], rows["device"][0] if self.timed else None
            name = f"†{rows['series'][0]}, quoted: {', '.join(filter(None, facts))}"
            entries.append((name, Line2D([], [], color=self._colour(rows), **_QUOTED)))
        entries += [("Pareto front", Line2D([], [], **_FRONT))] * bool(self._front())
        others = self.others["model"].n_unique()
        return entries + [(f"{others} other models", Line2D([], [], **_OTHERS))] * bool(others)
