"""How a trial appears in figures: colour is the model, shape the precision, and fill or dashes the rest."""

from collections.abc import Iterator
from typing import Any

import polars as pl
from matplotlib.lines import Line2D

from harness.passes.precisions import PRECISIONS
from harness.report.style import COLOURS, GREY, Legend, series_colour
from harness.results.rows import IDENTITY, THRESHOLDS, with_distinct_names
from harness.results.task_aps import with_own_ap
from harness.results.trials import Row

VARIANTS = (("full", "-"), ("none", "--"), ("left", ":"), ("bottom", "-."))
_PHRASES = {"profile": "profile {}", "plugins": "plugins {}", "batch": "batch {}"}


def phrase(key: str, value: object) -> str:
    return str(value).upper() if key == "precision" else _PHRASES.get(key, "{}").format(value)


def labels(rows: pl.DataFrame, *keys: str) -> list[str]:
    """Name each row by those of the keys in which the rows differ, or else by the first key.

    Where the plugins run is named only where it differs within a backend.
    """
    mixed = rows.select((pl.col("plugins").n_unique().over("backend") > 1).any()).item()
    varying = [key for key in keys if (mixed if key == "plugins" else rows[key].n_unique() > 1)] or keys[:1]
    return [", ".join(phrase(key, row[key]) for key in varying) for row in rows.iter_rows(named=True)]


def titled(title: str, rows: pl.DataFrame) -> str:
    """Put the model in the title if there is only one, since `labels` then leaves it out."""
    return f"{rows['model'][0]}, {title}" if len(rows) > 1 and rows["model"].n_unique() == 1 else title


def finished(rows: pl.DataFrame) -> pl.DataFrame:
    """Return the trials that ran, `with_own_ap`, distinct names and a `label` that tells them apart.

    `plain_name` is the model's as it was, and `way` is what its name has gained, apart from a size.
    """
    ran = with_own_ap(with_distinct_names(rows.with_columns(plain_name="model"))).filter(status="ok")
    rest = ("precision", "backend", "batch", "profile", "plugins")
    names = zip(ran["model"], labels(ran, *rest), strict=True)
    ways = (
        x["model"].removeprefix(x["plain_name"]).removeprefix(f" {x.get('size')}") for x in ran.to_dicts()
    )
    return ran.with_columns(
        label=pl.Series([f"{model}, {more}" for model, more in names], dtype=pl.String),
        way=pl.Series(ways, dtype=pl.String),
    )


def at_main_thresholds(rows: pl.DataFrame) -> pl.DataFrame:
    """Of the finished trials of a grid, keep the first of those that let most detections through."""
    if not set(THRESHOLDS) <= set(rows.columns):
        return rows
    same = [name for name in (*IDENTITY, "run", "device") if name not in THRESHOLDS]
    ran = rows.filter(status="ok").with_row_index("place")
    order = ran.sort("score_threshold", -pl.col("max_detections"), "place")
    return order.unique(same, keep="first", maintain_order=True).sort("place").drop("place")


def by_machine(rows: pl.DataFrame, *keys: str) -> Iterator[tuple[str, pl.DataFrame]]:
    """Split rows by device and the keys, and yield a title for each part, which marks a CPU."""
    for group in rows.sort("batch", maintain_order=True).partition_by(
        "timer", "device", *keys, maintain_order=True
    ):
        first = group.row(0, named=True)
        parts = [first["device"] + (" (CPU)" if first["timer"] == "wall_clock" else "")]
        parts += [first["backend"]] if group["backend"].n_unique() == 1 else []
        parts += [phrase(key, first[key]) for key in keys if key not in ("data", "ap_title")]
        is_uniform = "lifted" in group.columns and group["graph"].n_unique() == 1
        parts += [f"{first['graph']} graph"] if is_uniform and group["lifted"].count() else []
        parts += [f"{group['disturbed'].sum()} disturbed"] if group["disturbed"].any() else []
        yield ", ".join(parts), group


class TrialStyles:
    """For the trials of one machine. Where there are more than styles, they take several panels."""

    def __init__(self, rows: pl.DataFrame, models: list[str], ways: bool = False) -> None:
        """`models` are all of a report's, so that each has one colour throughout.

        With `ways`, what `finished` adds to a model's name gives a marker of its own.
        """
        self._models = {name: index for index, name in enumerate(models)}
        names = labels(rows, "backend", "profile", "plugins")
        if ways:
            own = [way.strip(", ") for way in rows["way"]]
            several = len(set(names)) > 1
            names = [
                ", ".join(filter(None, (x * several, way))) or x for x, way in zip(names, own, strict=True)
            ]
        self._variants = {name: index for index, name in enumerate(dict.fromkeys(names))}
        self._rows = rows.with_columns(variant=pl.Series(names))

    def parts(self, by_model: bool = True) -> list[pl.DataFrame]:
        """Where points are labelled, models may share a colour, and need not be `by_model`."""
        model = pl.col("model").replace_strict(self._models) // len(COLOURS) * int(by_model)
        variant = pl.col("variant").replace_strict(self._variants) // len(VARIANTS)
        return self._rows.with_columns(a=model, b=variant).partition_by(
            "a", "b", maintain_order=True, include_key=False
        )

    def colour(self, model: str) -> Any:
        return series_colour(self._models[model])

    def of(self, row: Row, lines: bool = False) -> dict[str, Any]:
        return self._style(self.colour(row["model"]), row["precision"], row["variant"], lines)

    def _style(self, colour: str, precision: str, variant: str, lines: bool) -> dict[str, Any]:
        fill, dashes = VARIANTS[self._variants[variant] % len(VARIANTS)]
        size = 4 if fill == "full" else 6.5  # A ring stays visible around a full marker in the same place.
        style = {
            "color": colour,
            "marker": PRECISIONS[precision].marker,
            "markersize": size,
            "fillstyle": fill,
        }
        return {**style, "linestyle": dashes if lines else "none", "linewidth": 1, "markeredgewidth": 0.8}

    def legend(self, rows: pl.DataFrame, lines: bool = False) -> Legend:
        colours = [
            (name, Line2D([], [], color=self.colour(name), linewidth=4, solid_capstyle="butt"))
            for name in rows["model"].unique(maintain_order=True)
        ]
        return [*colours, *self.markers(rows, lines)]

    def markers(self, rows: pl.DataFrame, lines: bool = False, lead: str | None = None) -> Legend:
        """Return an entry for each marker that is drawn, so that no two look the same.

        Each starts with its precision, or with `lead`.
        """
        several = len(self._variants) > 1
        return [
            (
                (lead or precision.upper()) + f", {variant}" * several,
                Line2D([], [], **self._style(GREY, precision, variant, lines and several)),
            )
            for precision, variant in rows.select("precision", "variant").unique(maintain_order=True).rows()
        ]


def panels_of(
    rows: pl.DataFrame, *keys: str
) -> Iterator[tuple[str, TrialStyles, pl.DataFrame, pl.DataFrame]]:
    """Yield for each panel its title, its styles, its rows, and all rows of its machine and keys."""
    models = rows["model"].unique(maintain_order=True).to_list()
    for title, group in by_machine(rows, *keys):
        styles = TrialStyles(group, models)
        yield from ((title, styles, part, group) for part in styles.parts())
