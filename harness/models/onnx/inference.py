"""Choosing among the readings of a graph's outputs, or checking the one that was asked for."""

from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import fields
from typing import NamedTuple

import yaml

from harness.models.layout import Layout
from harness.models.onnx.arrangements import every_layout, paired_outputs
from harness.models.onnx.carrying import keypoint_forms
from harness.models.onnx.evidence import MOST_QUERIES, Evidence
from harness.models.onnx.fitting import Reading, fit
from harness.models.onnx.layouts import BUILT_IN
from harness.models.onnx.metadata import stored_keypoints
from harness.models.onnx.plausibility import Objection
from harness.support.errors import InputError

Judge = Callable[[Sequence[Reading]], list[list[Objection]]]
_MOST_SHOWN = 8
_POSE = ("yolov8", "end2end")


class Candidate(NamedTuple):
    reading: Reading
    objections: list[Objection]

    @property
    def fault(self) -> str | None:
        return next((item.text for item in self.objections if item.certain), None)


class LayoutChooser:
    def __init__(self, evidence: Evidence, judge: Judge, classes: int | None, likely: str | None) -> None:
        """`classes` is how many the model is said to have, and `likely` a family that wins a tie."""
        self._evidence, self._judge, self._classes, self._likely = evidence, judge, classes, likely
        self._paired = paired_outputs(evidence)

    def choose(self, given: str | Layout | None, check: bool) -> tuple[Reading, str | None]:
        """Return the reading, and a warning if the values speak against one that was given or declared.

        Without `check`, they are looked at only if there is a choice.
        """
        if given is None:
            stated = self._evidence.metadata.items()
            declared = [
                name for name, x in BUILT_IN.items() if x.declared_by & stated and self._built_in([name])
            ]
            if not declared:
                return self._infer(), None
            given = declared[-1]
        if len(readings := self._asked_for(given)) == 1 and not check:
            return readings[0], None
        candidates = self._judged(readings)
        if possible := [x for x in candidates if not x.fault]:
            return self._best(possible)[0].reading, None
        if isinstance(given, str) and (posed := self._possible(self._with_keypoints([given]))):
            return posed[0].reading, None
        others = self._possible(self._built_in(BUILT_IN))
        hint = f"; it looks like {others[0].reading.family}" if len(others) == 1 else ""
        name = f"the layout {given}" if isinstance(given, str) else "the layout that was given"
        return candidates[0].reading, f"{name} is probably wrong: {candidates[0].fault}{hint}"

    def choose_among(self, forms: Sequence[Layout]) -> tuple[Reading, str | None]:
        """Choose as `choose` does, where no other layout can be right."""
        candidates = self._judged([fit(None, form, self._evidence) for form in forms])
        if possible := [x for x in candidates if not x.fault]:
            return self._best(possible)[0].reading, None
        return candidates[0].reading, f"what goes into its NMS looks wrong: {candidates[0].fault}"

    def _infer(self) -> Reading:
        known = self._possible(self._built_in(BUILT_IN)) or self._possible(self._with_keypoints(BUILT_IN))
        if len(known) == 1:
            return known[0].reading
        outputs = f"its outputs, {self._evidence},"
        if readings := [
            x.reading for x in known or self._possible(self._fitting(None, every_layout(self._evidence)))
        ]:
            cause = "can be read in several ways" if known else "are in no known form"
            families = [x.family for x in readings]
            lines = [
                f"\n  layout: {_as_yaml(x, families.count(x.family) == 1)}" for x in readings[:_MOST_SHOWN]
            ]
            raise InputError(
                f"{outputs} {cause}. Give the model the right one, and its `preprocess`:" + "".join(lines)
            )
        fitting = self._judged(self._built_in(BUILT_IN))
        reasons = {x.reading.family: x.fault for x in reversed(fitting) if x.fault}
        raise InputError(
            f"{outputs} fit none of the layouts {', '.join(BUILT_IN)}. If it is a detector, "
            "describe them with a mapping under `layout`, which for raw heads has their `strides`"
            + "".join(f"\n  as {name}, {reasons[name]}" for name in BUILT_IN if name in reasons)
        )

    def _asked_for(self, given: str | Layout) -> list[Reading]:
        family, forms = (
            (given, BUILT_IN[given].forms(self._evidence)) if isinstance(given, str) else (None, [given])
        )
        if readings := self._fitting(family, forms) or (family and self._with_keypoints([family])):
            return readings
        cause = ""
        try:
            for form in forms[:1]:
                fit(family, form, self._evidence)
        except InputError as error:
            cause = f": {error}"
        raise InputError(
            f"its outputs, {self._evidence}, do not fit the layout {family or 'that was given'}{cause}"
        )

    def _built_in(self, names: Iterable[str]) -> list[Reading]:
        return [x for name in names for x in self._fitting(name, BUILT_IN[name].forms(self._evidence))]

    def _with_keypoints(self, names: Iterable[str]) -> list[Reading]:
        """An engine, or a file that has lost its metadata, does not say that its last columns are such."""
        evidence = self._evidence
        if len(evidence.outputs) > 1 or stored_keypoints(evidence.metadata):
            return []
        forms = ((name, form) for name in names if name in _POSE for form in BUILT_IN[name].forms(evidence))
        return [
            x
            for name, form in forms
            for x in self._fitting(name, keypoint_forms(form, evidence, self._classes))
        ]

    def _fitting(self, family: str | None, forms: Iterable[Layout]) -> list[Reading]:
        readings = []
        for form in forms:
            with suppress(InputError):
                readings.append(fit(family, form, self._evidence))
        return readings

    def _judged(self, readings: Sequence[Reading]) -> list[Candidate]:
        pairs = zip(readings, self._judge(readings), strict=True)
        return [Candidate(reading, [*found, *self._doubts(reading)]) for reading, found in pairs]

    def _possible(self, readings: Iterable[Reading]) -> list[Candidate]:
        def needs_nms(boxes: int) -> bool:
            return boxes > MOST_QUERIES and self._evidence.is_dense(boxes)

        candidates = self._judged([x for x in readings if x.layout.nms or not needs_nms(x.head.boxes)])
        return self._best([x for x in candidates if not (x.fault or self._is_partial(x.reading))])

    def _is_partial(self, reading: Reading) -> bool:
        return len(reading.outputs) == 1 and reading.outputs[0] in self._paired

    def _doubts(self, reading: Reading) -> list[Objection]:
        ending, labelled = self._evidence.ending, bool(reading.head.label)
        doubts = {
            "no operator chooses a class": labelled
            and "Sigmoid" in ending
            and not ending & {"ArgMax", "TopK"},
            "it decodes as YOLOX does, which has an objectness": "Exp" in ending
            and reading.family == "yolov8"
            and not reading.head.transposed,
            "it reads only one of the outputs that belong together": self._is_partial(reading),
            "an operator chooses a class": not labelled and "ArgMax" in ending,
        }
        return [Objection(text, False) for text, applies in doubts.items() if applies]

    def _best(self, candidates: list[Candidate]) -> list[Candidate]:
        """Apply each kind of evidence in turn, from the strongest, to keep those that it favours."""
        merits: tuple[Callable[[Candidate], int], ...] = (
            lambda x: self._classes is None or x.reading.head.classes in (None, self._classes),
            lambda x: -len(x.objections),
            lambda x: self._is_typical(x.reading),
            lambda x: x.reading.family == self._likely,
        )
        for merit in merits:
            highest = max(map(merit, candidates), default=0)
            candidates = [x for x in candidates if merit(x) == highest]
        return candidates

    def _is_typical(self, reading: Reading) -> bool:
        if reading.family:
            return BUILT_IN[reading.family].is_typical(reading, self._evidence)
        return reading.layout.nms == self._evidence.is_dense(reading.head.boxes)


def _as_yaml(reading: Reading, by_name: bool) -> str:
    if by_name and reading.family:
        return reading.family
    usual, layout = Layout((0, 0), (0, 0)), reading.layout
    own = {
        x.name: getattr(layout, x.name)
        for x in fields(Layout)
        if getattr(layout, x.name) != getattr(usual, x.name)
    }
    if "preprocess" in own:
        own["preprocess"] = dict(sorted(vars(layout.preprocess).items() - vars(usual.preprocess).items()))
    return yaml.safe_dump(own, default_flow_style=True, sort_keys=False, width=10_000).strip()
