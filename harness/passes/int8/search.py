"""Choosing the layers that stay in FP16, by their effect on the detections."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from functools import cache

import numpy as np
import onnx

from harness.graph.names import INPUT
from harness.graph.sessions import Session
from harness.passes.int8.details import DetailDrift, Drift, harm, share_lost
from harness.passes.int8.sensitivity import PLAUSIBLE, LikelyTruth, disagreement, likely_objects
from harness.support.arrays import Floats
from harness.support.console import Reporter
from harness.tasks.boxes.head import Detections, Thresholds
from harness.tasks.boxes.postprocess import AnyHead, detections_from_outputs

_FIXED_COST = 0.002
"""Sparing a layer counts for this share of the time at least, so errors order those that cost nothing."""
_RANKING_WORK = 2e13
"""Multiply-adds to spend on ranking, within the limits on the number of images."""
_USUAL_SHARE = 0.7


class VariantScorer:
    """Compares variants of a graph with the float one, on calibration images."""

    def __init__(
        self,
        graph: Callable[[Set[str]], onnx.ModelProto],
        head: AnyHead,
        thresholds: Thresholds,
        batches: Sequence[Floats],
    ) -> None:
        """`graph` makes the variant that has the given layers in INT8."""
        self._graph, self._head, self._thresholds, self._batches = graph, head, thresholds, batches
        self._float, self._details = list[Detections](), DetailDrift.of(head, thresholds)
        for image, raw in enumerate(self._outputs(set(), batches)):
            self._float.append(detections_from_outputs(raw, head, thresholds))
            if self._details:
                self._details.remember(image, raw)
        clusters = self._detect(
            set(), batches, replace(thresholds, score=PLAUSIBLE, iou=1.0, max_detections=1000)
        )
        self.truth = LikelyTruth(
            [likely_objects(x, thresholds.class_agnostic) for x in clusters], self._float
        )

    def _outputs(self, int8: Set[str], batches: Sequence[Floats]) -> Iterator[Sequence[Floats]]:
        session = Session(self._graph(int8).SerializeToString())
        return (raw for batch in batches for raw in zip(*session.run({INPUT: batch}), strict=True))

    def _detect(self, int8: Set[str], batches: Sequence[Floats], thresholds: Thresholds) -> list[Detections]:
        return [detections_from_outputs(raw, self._head, thresholds) for raw in self._outputs(int8, batches)]

    def _compare(
        self, int8: Set[str], chosen: Sequence[int], thresholds: Thresholds
    ) -> tuple[list[Detections], list[Drift]]:
        """Return a variant's detections on some batches, and how far their masks or keypoints have moved."""
        size, found, drifts = len(self._batches[0]), [], []
        images = (batch * size + place for batch in chosen for place in range(size))
        for image, raw in zip(images, self._outputs(int8, [self._batches[x] for x in chosen]), strict=True):
            found.append(detections_from_outputs(raw, self._head, thresholds))
            drifts += [self._details.measure(image, raw)] if self._details else []
        return found, drifts

    def loss(self, int8: Set[str]) -> float:
        """For masks or keypoints, their own loss comes on top of the boxes'."""
        if not int8:
            return 0.0
        found, drifts = self._compare(int8, range(len(self._batches)), self._thresholds)
        return self.truth.loss(found) + self.truth.float_ap * share_lost(drifts)

    def errors(self, layers: Sequence[str], work: int, report: Reporter) -> dict[str, float]:
        """Return the harm of each layer when it alone is in INT8, on the images with the most objects."""
        mass = np.reshape([np.square(found.scores).sum() for found in self._float], (len(self._batches), -1))
        count = int(np.clip(_RANKING_WORK / max(work * len(layers), 1), 4, 16))
        chosen = np.argsort(-mass.sum(axis=1), kind="stable")[:count].tolist()
        candidates = replace(self._thresholds, score=0.01, iou=1.0, max_detections=200)
        before, errors = self._detect(set(), [self._batches[x] for x in chosen], candidates), {}
        for done, layer in enumerate(layers):
            report("ranking layers", done, len(layers))
            after, drifts = self._compare({layer}, chosen, candidates)
            errors[layer] = (sum(map(disagreement, before, after)) + sum(map(harm, drifts))) / len(after)
        return errors


def worst_first(errors: Mapping[str, float], time: Callable[[Set[str]], float]) -> list[str]:
    """Order layers by their error for the time that sparing them adds, once those before are spared."""
    order, left = list[str](), dict(errors)
    while left:
        before = time(spared := set(order))
        costs = {name: max(time(spared | {name}) - before, 0) + _FIXED_COST for name in left}
        order.append(max(left, key=lambda name: left[name] / costs[name]))
        del left[order[-1]]
    return order


def count_to_keep(
    most: int, loss: Callable[[int], float], share: Callable[[int], float], budget: float
) -> int:
    """Return how many of the worst layers must stay in FP16, given the loss and INT8 share for each count.

    The loss is only an estimate, so this aims for half the budget. Below the share at which INT8 stops
    paying, it settles for the whole.
    """
    loss = cache(loss)

    def enough(count: int) -> bool:
        return loss(count) <= (budget / 2 if share(min(count + 1, most)) >= _USUAL_SHARE else budget)

    return 0 if enough(0) else bisect_left(range(most), True, key=enough)
