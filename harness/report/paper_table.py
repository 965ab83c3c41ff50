"""A paper's main table: a row for each model, by family, with any quoted figures."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import polars as pl

from harness.passes.precisions import PRECISIONS
from harness.report.text import Table, latex_text
from harness.report.trial_styles import at_main_thresholds, finished
from harness.results.rows import EMULATED
from harness.results.task_aps import APS
from harness.tasks.boxes.head import Thresholds

_APS = {"ap": "", "ap50": "50", "ap75": "75", "ap_small": "S", "ap_medium": "M", "ap_large": "L"}
_AP_FIELDS = (*_APS, *(x.field for x in APS[1:]))
_HEADS = {
    "params": ("Params", "(M)"),
    "gflops": ("GFLOPs", ""),
    "latency_p50_ms": ("Latency", "(ms)"),
    **{x.field: (x.title.split()[0].capitalize(), "AP") for x in APS[1:]},
}
_LOWER_IS_BETTER = {"params": (), "gflops": (), "latency_p50_ms": ("timer", "device", "batch")}
"""Each with the fields in which rows must agree to compete."""
_WAYS = "precision", "backend", "batch", "device", "dataset"
"""Each gets a column if the measured rows differ in it."""
_LONG_NAME = 22


def paper_rows(rows: pl.DataFrame, each_way: bool = True) -> pl.DataFrame:
    """Return a trial for each model and size: the first at the smallest batch and the main thresholds.

    `each_way` gives one for each backend, device and precision too.
    A precision that the CPU only emulates is left out, unless the model ran in no other.
    """
    ran = at_main_thresholds(rows).with_row_index("place")
    ran = ran.filter(~EMULATED | EMULATED.all().over("model"))
    ways = ["backend", "device", "precision", "calibration"] * each_way
    exactness = pl.col("precision").replace_strict(
        {name: n for n, name in enumerate(PRECISIONS)}, default=None
    )
    first = ran.sort(exactness, "batch", "place").unique(
        ["model", "run", "size", "data", *ways], keep="first", maintain_order=True
    )
    return finished(first.sort("place").drop("place"))


@dataclass(frozen=True)
class PaperTable(Table):
    """Its LaTeX needs only booktabs, has its notes under it, and is set tighter if the line is short."""

    def _latex(self) -> str:
        names, cells = list(self.columns), self.cells
        long = max(map(len, cells[:, 0])) > _LONG_NAME
        first = r"p{9em}" if long else "l"
        heads = zip(*(_head(name, title) for name, (title, _) in self.columns.items()), strict=True)
        notes = r"\par ".join(latex_text(x).replace(latex_text("†"), r"$\dagger$") for x in self.remarks)
        return "\n".join(
            [
                r"\begingroup\def\harnessTable{%",
                rf"\begin{{tabular}}{{@{{}}{first}{'r' * (len(names) - 1)}@{{}}}}",
                r"\toprule",
                *(" & ".join(line) + r" \\" for line in heads),
                *self._body(long),
                r"\bottomrule",
                r"\end{tabular}}%",
                r"\footnotesize\setlength{\tabcolsep}{4pt}\sbox0{\harnessTable}%",
                r"\ifdim\wd0>\linewidth\setlength{\tabcolsep}{2pt}\sbox0{\harnessTable}\fi",
                r"\ifdim\wd0>\linewidth\scriptsize\setlength{\tabcolsep}{1.5pt}\sbox0{\harnessTable}\fi",
                r"\noindent\begin{minipage}{\wd0}\vspace*{3pt}\usebox0\par\smallskip\scriptsize\raggedright",
                notes,
                r"\end{minipage}\endgroup",
            ]
        )

    def _body(self, long: bool) -> Iterator[str]:
        bold = {name: self._best(name) for name in self.columns}
        rows, texts = self.values.with_row_index("place"), self.cells.rows()
        groups = rows.partition_by("group", maintain_order=True)
        for number, group in enumerate(groups):
            yield r"\midrule" if not number else r"\addlinespace[3pt]"
            family = group["family"][0]
            if family and not all(_letters(x).startswith(_letters(family)) for x in group["model"]):
                yield rf"\multicolumn{{{len(bold)}}}{{@{{}}l}}{{\emph{{{latex_text(family)}}}}} \\"
            for place, mark in group.select("place", "mark").rows():
                line = [
                    _cell(text.removesuffix(mark), bold[name][place], mark * _is_marked(name, text))
                    for name, text in zip(bold, texts[place], strict=True)
                ]
                yield r"\raggedright " * long + " & ".join(line) + r" \\"

    def _best(self, name: str) -> list[bool]:
        """Only measured rows compete, and those that read the same are equally good."""
        if name not in (*_LOWER_IS_BETTER, *_AP_FIELDS):
            return [False] * len(self.values)
        shown = self.cells[self.columns[name][0]].cast(pl.Float64, strict=False)
        value = pl.when(pl.col("mark") == "").then(-shown if name in _LOWER_IS_BETTER else shown)
        among = _LOWER_IS_BETTER.get(name, ("data",)) or [pl.col("mark")]
        best = (pl.col("value") == pl.col("value").max()) & (pl.col("value").n_unique() > 1)
        rows = self.values.with_columns(value=value)
        return rows.select(best.over([*among, pl.col("value").is_null().alias("absent")]).fill_null(False))[
            :, 0
        ].to_list()


def _is_marked(name: str, text: str) -> bool:
    return name in ("model", "latency_p50_ms") and text != "-"


def _letters(text: str) -> str:
    return re.sub(r"[\W_]", "", text.lower())


def _head(name: str, title: str) -> tuple[str, str]:
    if name in _APS:
        return rf"AP$_{{{_APS[name]}}}$" if _APS[name] else "AP", ""
    return _HEADS.get(name, (title, ""))


def _cell(text: str, bold: bool, mark: str) -> str:
    spelt = "--" if text == "-" else latex_text(text).replace(r"\_", r"\_\allowbreak{}")
    raised = rf"$^{{\dagger{mark[1:]}}}$" * bool(mark)
    is_number = re.fullmatch(r"[\d.]+", text)  # Its mark takes no room, so that the digits line up.
    return (rf"\textbf{{{spelt}}}" if bold else spelt) + (
        rf"\rlap{{{raised}}}" if mark and is_number else raised
    )


def paper_table(rows: pl.DataFrame, quoted: pl.DataFrame | None = None) -> Table | None:
    """`quoted` is `Results.quoted`. APs are times 100, and parameters in millions."""
    if (
        measured := paper_rows(rows).with_columns(mark=pl.lit(""), source=pl.lit(None, pl.String))
    ).is_empty():
        return None
    cited = _with_marks(measured.clear() if quoted is None else quoted)
    both = pl.concat([measured, cited], how="diagonal")
    ways = [name for name in _WAYS if measured[name].n_unique() > 1]
    aps = [name for name in _AP_FIELDS if both[name].count()]
    group = pl.coalesce("family", "plain_name", "model")
    values = (
        both.with_row_index("place")
        .with_columns(group=group)
        .sort(pl.col("place").min().over("group"), "place")
        .select(
            (pl.coalesce(pl.col("plain_name") + pl.col("way"), "model") + pl.col("mark")).alias("model"),
            *("family", "group", "mark", "source", "backend", "batch", "timer", "dataset", "data"),
            pl.col("device").str.strip_prefix("NVIDIA "),
            pl.col("precision").str.to_uppercase(),
            pl.col("size").map_elements(lambda x: "x".join(dict.fromkeys(x.split("x"))), pl.String),
            pl.col("nms").replace_strict({True: "yes", False: "no"}, default=None),
            pl.col("params") / 1e6,
            "gflops",
            "latency_p50_ms",
            *(pl.col(name) * 100 for name in aps),
        )
    )

    def pattern(name: str, usual: int) -> str:
        return f"{{:.{usual + bool((values[name] < 0.1).any())}f}}"

    titles = {x.field: x.title for x in APS} | {name: f"AP{x.lower()}" for name, x in _APS.items()}
    columns = {
        "model": ("Model", "{}"),
        **{name: (name.capitalize(), "{}") for name in (*ways, "size")},
        "nms": ("NMS", "{}"),
        "params": ("Params (M)", pattern("params", 1)),
        "gflops": ("GFLOPs", pattern("gflops", 1)),
        "latency_p50_ms": ("Latency (ms)", pattern("latency_p50_ms", 2)),
        **{name: (titles[name], "{:.1f}") for name in aps},
    }
    return PaperTable(values, columns, list(dict.fromkeys(_notes(measured, cited, ways))))


def _with_marks(quoted: pl.DataFrame) -> pl.DataFrame:
    """Rows of the same source and conditions share a mark, and so a note."""
    facts = quoted.select("source", "device", "precision", "batch", "dataset").rows()
    numbers = {x: number for number, x in enumerate(dict.fromkeys(facts), start=1)}
    marks = [f"†{numbers[x] if len(numbers) > 1 else ''}" for x in facts]
    return quoted.with_columns(mark=pl.Series(marks, dtype=pl.String))


def _notes(measured: pl.DataFrame, cited: pl.DataFrame, ways: list[str]) -> Iterator[str]:
    for row in measured.with_columns(emulated=EMULATED).iter_rows(named=True):
        how = [row["backend"], row["precision"].upper() * ("precision" not in ways)]
        how += [f"batch {row['batch']}" * ("batch" not in ways), "emulated" * row["emulated"]]
        device = row["device"] + " (CPU)" * (row["timer"] == "wall_clock")
        yield f"Latency: the median on {device} ({', '.join(filter(None, how))}), with decoding and any NMS."
        if row["images"]:
            yield f"AP: on {row['images']} images of {row['dataset']}."
        if row["images"] and (row["score_threshold"] or 0) > Thresholds.score:
            yield f"{row['model']}: its score threshold of {row['score_threshold']:g} lowers AP."
    yield from (
        f"{x}: its engine failed the check against the CPU." for x in measured.filter("mismatch")["model"]
    )
    yield from (f"{x}: its timing was disturbed." for x in measured.filter("disturbed")["model"])
    for row in cited.iter_rows(named=True):
        how = [x for x in (row["device"], (row["precision"] or "").upper(), f"batch {row['batch']}") if x]
        facts = [
            row["device"] and f"latency on {', '.join(how)}",
            row["dataset"] and f"AP on {row['dataset']}",
        ]
        yield (
            "; ".join(filter(None, [f"{row['mark']} Quoted from {row['source']}, not ranked", *facts])) + "."
        )
