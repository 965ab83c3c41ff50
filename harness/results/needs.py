"""The one trial that meets a deployment's needs, among all batch sizes, input sizes and precisions."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import polars as pl

from harness.results.best import ROUNDING, ranked_rows
from harness.results.trials import Row

TIMES = {"latency_p50_ms": "median", "latency_p99_ms": "p99", "end_to_end_ms": "end to end"}


@dataclass(frozen=True)
class Needs:
    rate: float | None = None
    """Images a second."""
    limits: Mapping[str, float] = field(default_factory=dict)
    """The most milliseconds, by one of the `TIMES`."""
    loss: float | None = None
    """From the highest AP. With it the answer is the fastest that fits, and else the most accurate."""
    relative: bool = False
    """That loss is a share of the highest AP."""

    def conditions(self, title: str, top: float) -> dict[str, pl.Expr]:
        """Return each in words and as a test, where the highest AP is `top`."""
        tests = {f"{TIMES[x]} up to {ms:g} ms": pl.col(x) <= ms for x, ms in self.limits.items()}
        if self.rate is not None:
            tests = {f"{self.rate:g} images a second": pl.col("throughput") >= self.rate, **tests}
        if self.loss is not None:
            words = f"{100 * self.loss:g}% of the best" if self.relative else f"{self.loss:g}"
            least = top - self.loss * (top if self.relative else 1)
            tests[f"within {words} {title}"] = pl.col("own_ap") >= least - ROUNDING
        return tests


def rows_that_fit(rows: pl.DataFrame, needs: Needs) -> tuple[pl.DataFrame, list[str]]:
    """Return as `best_rows` does, with one answer for each device, data set and task."""
    ranked, remarks = ranked_rows(rows)
    if len(sound := ranked.filter(~pl.col("mismatch").fill_null(False))) < len(ranked):
        remarks.append(f"Not ranked: {len(ranked) - len(sound)} trials whose engines failed their check.")
    answers = [ranked.clear().with_columns(best=pl.lit(None, pl.String))]
    aim, order = "most accurate", ["own_ap", "throughput"]
    if needs.loss is not None:
        aim, order = "fastest", order[::-1]
    for group in sound.partition_by("timer", "device", "data", "dataset", "ap_title", maintain_order=True):
        tests = needs.conditions(group["ap_title"][0], max(group["own_ap"]))
        best = group.filter(*tests.values()).sort(order, descending=True, maintain_order=True).head(1)
        answers.append(best.with_columns(best=pl.lit(f"{aim}: {', '.join(tests)}")))
        remarks += _cautions(best.row(0, named=True), needs) if len(best) else [_nothing_fits(group, tests)]
        remarks += [
            f"{group[name].null_count()} of {len(group)} trials have too few samples for a {TIMES[name]}, "
            "so they cannot fit. Raise timing.seconds."
            for name in needs.limits
            if group[name].null_count()
        ]
    return pl.concat(answers).select(*rows.columns, "best"), remarks


def _cautions(row: Row, needs: Needs) -> Iterator[str]:
    if needs.rate and (ms := row["end_to_end_ms"]) and (whole := 1000 * row["batch"] / ms) < needs.rate:
        yield (
            f"{row['model']} reaches that rate only if copies and preprocessing overlap with the network. "
            f"One batch after another, end to end, it takes {whole:.0f} images a second."
        )


def _nothing_fits(group: pl.DataFrame, tests: Mapping[str, pl.Expr]) -> str:
    counts = "; ".join(f"{words}: {len(group.filter(test))}" for words, test in tests.items())
    return (
        f"Nothing fits on {group['device'][0]}. Of {len(group)} trials, so many meet each need: {counts}. "
        f"The highest rate is {max(group['throughput']):.0f} images a second, "
        f"and the shortest median {min(group['latency_p50_ms']):.3f} ms."
    )
