"""Precision, recall and F1 against the score threshold, at an IoU of 0.5."""

from dataclasses import dataclass

import numpy as np

from harness.tasks.boxes.matching import Matches, Reals
from harness.tasks.boxes.scores import Scores


@dataclass(frozen=True)
class ScoreCurve:
    """The detections that are right or wrong, and the objects. Those of several classes are pooled."""

    hits: Reals
    """The scores of the detections that found an object, rising."""
    false: Reals
    objects: int

    def at(self, thresholds: Reals) -> tuple[Reals, Reals, Reals]:
        """Return the precision, recall and F1 from each of these scores up. With no detections, 1, 0, 0."""
        hits, false = (len(x) - np.searchsorted(x, thresholds) for x in (self.hits, self.false))
        precision = np.divide(hits, hits + false, out=np.ones(len(hits)), where=hits + false > 0)
        return precision, hits / self.objects, 2 * hits / (hits + false + self.objects)

    def best(self) -> tuple[float, float | None]:
        """Return the highest F1, and the highest threshold that gives it, if anything is found.

        That lies just below a detection's score, since post-processing keeps the scores above it.
        """
        if not len(scores := self.hits[::-1]):
            return 0.0, None
        place = int((f1 := self.at(scores)[2]).argmax())
        return float(f1[place]), float(np.nextafter(np.float32(scores[place]), np.float32(-np.inf)))


def score_curve(matches: Matches, label: int | None = None) -> ScoreCurve:
    """For one class that has objects, or for all."""
    part = np.s_[:] if label is None else slice(*np.searchsorted(matches.label, [label, label + 1]))
    score, hit, ignored = matches.score[part], matches.hit[part, 0], matches.ignored[part, 0]
    objects = len(matches.object_label) if label is None else int((matches.object_label == label).sum())
    return ScoreCurve(np.sort(score[hit & ~ignored]), np.sort(score[~hit & ~ignored]), objects)


def f1_scores(matches: Matches) -> Scores:
    f1, threshold = score_curve(matches).best() if len(matches.object_label) else (None, None)
    return {"best_f1": f1, "best_f1_threshold": threshold}
