"""Two results folders, trial by trial: better, worse, or cannot tell."""

from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from typing import Literal

import polars as pl

from harness.experiment.axes import LABELLED
from harness.results.conditions import read_observed
from harness.results.gate import hidden_losses
from harness.results.recovery import unless_damaged
from harness.results.rows import IDENTITY, varies
from harness.results.store import TrialRecord, axis_values
from harness.results.task_aps import APS, BOX_AP, TaskAp, own_ap
from harness.results.trials import Results, Row, ap_difference, latency_ratio
from harness.support.errors import InputError
from harness.support.estimate import Estimate
from harness.tasks.boxes.breakdown import CONFIDENT

Verdict = Literal["better", "worse", "cannot tell"]

LATENCY_TOLERANCE = {"cuda_events": 0.05, "wall_clock": 0.75}
"""An interval knows only one process's samples. Another process, build or day differs by more."""
AP_TOLERANCE = 0.002
"""Rebuilding an FP16 engine, or changing the JPEG decoder, moves AP by up to half of this."""
_UNSURE_LOSS = 0.01
"""A strict comparison does not let so much AP go just because its interval is wide."""
_DISTURBED_TOLERANCE = 0.25
_LOOSENED = ((), ("plugins",), ("plugins", "size"), ("plugins", "size", "backend"))
"""An experiment can leave these to the machine or the model, so they may differ if nothing else matches."""


@dataclass(frozen=True)
class Comparison:
    old: Row | None
    new: Row | None
    verdict: Verdict = "cannot tell"
    latency_verdict: Verdict = "cannot tell"
    ap_verdict: Verdict = "cannot tell"
    latency_ratio: Estimate | None = None
    ap_difference: Estimate | None = None
    notes: list[str] = field(default_factory=list)
    task_difference: Estimate | None = None
    """Of mask or keypoint AP. The accuracy is worse if this or the boxes' is, and else goes by this."""
    concerns: list[str] = field(default_factory=list)
    """What fails a strict comparison, apart from a worse verdict."""


def compare(
    old: Results,
    new: Results,
    latency_tolerance: float | None = None,
    ap_tolerance: float = AP_TOLERANCE,
    score: float = CONFIDENT,
) -> list[Comparison]:
    before, after = old.rows.to_dicts(), new.rows.to_dicts()
    partners = _match(before, after, {*_swept(old.rows), *_swept(new.rows)})
    if not partners:
        names = " and ".join(str(path) for results in (old, new) for path in results.folders.values())
        raise InputError(f"{names} have no trial in common; trials are matched by model name and settings")
    comparer = _Comparer(old, new, latency_tolerance, ap_tolerance, score)
    comparisons = [
        comparer.pair(before[partners[index]], row) if index in partners else _unmatched(None, row)
        for index, row in enumerate(after)
    ]
    gone = (row for index, row in enumerate(before) if index not in partners.values())
    return comparisons + [_unmatched(row, None) for row in gone]


def _unmatched(old: Row | None, new: Row | None) -> Comparison:
    note = f"only the {'old' if old else 'new'} results have this trial"
    return Comparison(old, new, notes=[note], concerns=[note] * ((old or new or {})["status"] != "skipped"))


def _swept(rows: pl.DataFrame) -> Iterator[tuple[str, str]]:
    return ((model, field) for field in LABELLED for model in rows.filter(varies(field))["model"])


def _match(old: list[Row], new: list[Row], swept: Set[tuple[str, str]]) -> dict[int, int]:
    """Return the place of the old partner of each new trial that has exactly one.

    A threshold or build option must agree only for the models that had it `swept`. Else its change is noted.
    """
    partners: dict[int, int] = {}
    for free in _LOOSENED:
        groups: dict[tuple[object, ...], tuple[list[int], list[int]]] = {}
        for side, (rows, taken) in enumerate(((new, set(partners)), (old, set(partners.values())))):
            for index, row in enumerate(rows):
                if index not in taken:
                    names = (x for x in IDENTITY if x not in LABELLED or (row["model"], x) in swept)
                    key = tuple(row[name] for name in names if name not in free)
                    groups.setdefault(key, ([], []))[side].append(index)
        partners |= {ours[0]: theirs[0] for ours, theirs in groups.values() if len(ours) == len(theirs) == 1}
    return partners


@dataclass(frozen=True)
class _Comparer:
    old: Results
    new: Results
    latency_tolerance: float | None
    ap_tolerance: float
    score: float

    def pair(self, old: Row, new: Row) -> Comparison:
        if old["status"] != "ok" or new["status"] != "ok":
            changes: dict[tuple[str, str], Verdict] = {("ok", "failed"): "worse", ("failed", "ok"): "better"}
            sides = (("old", old), ("new", new))
            notes = [f"{side} trial {row['status']}: {row['error']}" for side, row in sides if row["error"]]
            statuses = old["status"], new["status"]
            unjudged = "it cannot be judged, since its status is {} in the old results and {} in the new"
            concerns = [unjudged.format(*statuses)] * (set(statuses) != {"skipped"})
            return Comparison(old, new, changes.get(statuses, "cannot tell"), notes=notes, concerns=concerns)
        notes = list(_differences(self.old.record(old), self.new.record(new)))
        ratio = latency_ratio(new, old) if old["timer"] == new["timer"] else None
        latency, doubt = self._latency(old, new, ratio, notes)

        gains = {
            x: self._gain(old, new, x, notes) for x in APS if (old[x.field], new[x.field]) != (None, None)
        }
        gain, own = gains.get(BOX_AP), gains.get(own_ap(old, new))
        worse = any(x.high < -self.ap_tolerance for x in gains.values() if x)
        ap = _verdict(bool(own and own.low > self.ap_tolerance), worse)
        overall = _verdict("better" in (latency, ap), "worse" in (latency, ap))
        concerns = [*filter(None, [doubt]), *self._accuracy_concerns(old, new, gains)]
        task_gain = None if own is gain else own
        return Comparison(old, new, overall, latency, ap, ratio, gain, notes, task_gain, concerns)

    def _accuracy_concerns(
        self, old: Row, new: Row, gains: Mapping[TaskAp, Estimate | None]
    ) -> Iterator[str]:
        same_data = old["data"] == new["data"]
        for kind, gain in gains.items():
            before, after = ("none" if x[kind.field] is None else f"{x[kind.field]:.3f}" for x in (old, new))
            if gain is None:
                cause = "it has no paired interval" if same_data else "the data sets differ"
                yield f"{kind.title} went from {before} to {after}, which cannot be judged, since {cause}"
            elif gain.value < -max(_UNSURE_LOSS, self.ap_tolerance) and gain.high >= -self.ap_tolerance:
                yield f"{kind.title} fell from {before} to {after}, but the images are too few to be sure"
        if new["mismatch"] and not old["mismatch"]:
            yield "the new engine failed its check against the CPU"
        if same_data and None not in (old["ap"], new["ap"]):
            yield from hidden_losses(self.old, old, self.new, new, self.score)

    def _gain(self, old: Row, new: Row, kind: TaskAp, notes: list[str]) -> Estimate | None:
        gain = ap_difference(new, self.new.accuracy(new, kind.task), old, self.old.accuracy(old, kind.task))
        if not gain:
            same = "" if kind is BOX_AP else f", with the same {kind.task}"
            notes.append(
                f"{kind.title} has no paired interval: "
                f"both trials need resamples of the same 10 or more images{same}"
            )
        return gain

    def _latency(
        self, old: Row, new: Row, ratio: Estimate | None, notes: list[str]
    ) -> tuple[Verdict, str | None]:
        """Also return why it cannot be judged, if so."""
        if ratio is None:
            clocks = old["timer"] != new["timer"]
            notes.append(
                "a CPU time and a GPU time are not compared" if clocks else "too few latency samples"
            )
            return "cannot tell", f"latency cannot be judged: {notes[-1]}"
        tolerance = (
            LATENCY_TOLERANCE[new["timer"]] if self.latency_tolerance is None else self.latency_tolerance
        )
        # A disturbance only ever adds time, so it can explain only the slower side.
        side, results, row = ("new", self.new, new) if ratio.value > 1 else ("old", self.old, old)
        if (observed := unless_damaged(read_observed, results.path(row))) and observed.disturbance:
            notes.append(f"the {side} trial was disturbed: {observed.disturbance.removesuffix('.')}")
            if observed.gpu.shared:
                return "cannot tell", f"latency cannot be judged: the {side} trial shared its GPU"
            tolerance += _DISTURBED_TOLERANCE
        verdict = _verdict(ratio.high < 1 / (1 + tolerance), ratio.low > 1 + tolerance)
        if verdict == "cannot tell" and not ratio.low <= 1 <= ratio.high:
            notes.append(f"the latency moved, but not surely by more than the tolerance of {tolerance:.0%}")
        unsure = verdict == "cannot tell" and ratio.value > 1 + tolerance
        rise = f"latency rose by {ratio.value - 1:.0%}, but the samples are too few to be sure"
        return verdict, rise if unsure else None


def _verdict(better: bool, worse: bool) -> Verdict:
    return "worse" if worse else "better" if better else "cannot tell"


def _differences(old: TrialRecord, new: TrialRecord) -> Iterator[str]:
    if old.source and new.source and old.source != new.source:
        yield "the model's file has changed"
    before, after = _conditions(old), _conditions(new)
    for topic, theirs in before.items():
        ours = after[topic]
        changed = [key for key in theirs if key in ours and theirs[key] != ours[key]]
        if changed:
            yield f"{topic} differ: " + ", ".join(f"{x} {theirs[x]} -> {ours[x]}" for x in changed)


def _conditions(record: TrialRecord) -> dict[str, Mapping[str, object]]:
    """What a release did not record is left out, so that it does not count as a change."""

    def known(**values: object) -> dict[str, object]:
        return {name: value for name, value in values.items() if value is not None}

    decoder = ("GPU" if record.gpu_decoded else "CPU") if record.images else None
    return {
        "hardware or versions": {"device": record.device, **record.platform},
        "data": known(dataset=record.dataset, images=record.images, content=record.data, decoder=decoder),
        "thresholds": record.thresholds,
        "settings": known(
            backend=record.backend,
            plugins=record.plugins,
            graph=axis_values(record)["graph"],
            size=record.size,
            pixels=record.preprocess,
        ),
        "build options": record.build,
        "timing options": record.timing,
    }
