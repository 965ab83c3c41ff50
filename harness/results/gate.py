"""What `compare --strict` also fails on: losses that AP hides, and whatever cannot be judged."""

from collections.abc import Iterator

import numpy as np

from harness.results.task_aps import APS
from harness.results.trials import Results, Row
from harness.tasks.boxes.accuracy import Accuracy
from harness.tasks.boxes.changes import threshold_changes
from harness.tasks.boxes.matching import Matches

SHARE_TOLERANCE = 0.005
"""Of recall and precision. Rounding moves a few detections across any threshold."""
_LEAST_AP_LOST, _LEAST_OBJECTS_WORTH = 0.05, 0.75
"""Rounding can halve a tiny AP, or that of a class with one object."""
_LEAST_OBJECTS_LOST = 5
_MOST_NAMED = 5


def hidden_losses(before: Results, old: Row, after: Results, new: Row, score: float) -> Iterator[str]:
    """Take two finished trials that were scored on the same data."""
    for kind in (x for x in APS if None not in (old[x.field], new[x.field])):
        theirs, ours = before.accuracy(old, kind.task), after.accuracy(new, kind.task)
        if theirs and ours and (classes := list(_collapsed(theirs, ours))):
            yield f"{kind.title} collapsed for {_listed(classes)}"
    first, second = before.judged(old), after.judged(new)
    if not (first and second):
        yield f"recall and precision at score {score:g} cannot be judged without the detections and truth/"
        return
    matches = first.matches_from(score), second.matches_from(score)
    found = [_found_by_class(x, len(first.truth.categories)) for x in matches]
    for name, change in threshold_changes(*matches, score).items():
        if change.gain.high < -SHARE_TOLERANCE:
            counts = f", and the objects found from {found[0].sum()} to {found[1].sum()}" * (name == "recall")
            yield f"at score {score:g}, {name} fell from {change.old:.3f} to {change.new:.3f}{counts}"
    counted = zip(first.names, *found, strict=True)
    if lost := [f"{x} ({a} to {b})" for x, a, b in counted if b < a / 2 and a - b >= _LEAST_OBJECTS_LOST]:
        yield f"at score {score:g}, the objects found collapsed for {_listed(lost)}"


def _collapsed(old: Accuracy, new: Accuracy) -> Iterator[str]:
    now = {x.category_id: x.ap for x in new.classes}
    for item in (x for x in old.classes if x.category_id in now):
        lost = item.ap - (ap := now[item.category_id])
        if lost > max(item.ap / 2, _LEAST_AP_LOST, _LEAST_OBJECTS_WORTH / item.objects):
            yield f"{item.name} ({item.ap:.2f} to {ap:.2f})"


def _found_by_class(matches: Matches, classes: int) -> np.ndarray:
    return np.bincount(matches.label[matches.hit[:, 0]], minlength=classes)


def _listed(items: list[str]) -> str:
    more = f" and {len(items) - _MOST_NAMED} more classes" if len(items) > _MOST_NAMED else ""
    return ", ".join(items[:_MOST_NAMED]) + more
