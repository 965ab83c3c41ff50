"""F1, the confusion matrix and the kinds of error, against plain loops."""

from collections import Counter
from pathlib import Path

import numpy as np
import pytest

from harness.data.coco import annotations_from_coco
from harness.report.pictures import marked_boxes
from harness.results.detections import Judged
from harness.tasks.boxes.breakdown import count_by_image
from harness.tasks.boxes.changes import class_changes, threshold_changes
from harness.tasks.boxes.errors import KINDS, confusion, error_kinds
from harness.tasks.boxes.f1 import f1_scores, score_curve
from harness.tasks.boxes.matching import match

CATEGORIES, IMAGES = (3, 7, 20), 14
each_case = pytest.mark.parametrize("seed", range(5))


def case(seed, crowds=False):
    """Return objects as (image, category, box), and detections by falling score, with that at their end."""
    rng, objects, found = np.random.default_rng(seed), [], []
    for image in range(IMAGES):
        for _ in range(rng.integers(0, 6)):
            box, category = np.r_[rng.uniform(0, 200, 2), rng.uniform(20, 60, 2)], int(rng.choice(CATEGORIES))
            objects.append((image, category, box.tolist()))
            for _ in range(rng.integers(0, 3)):
                named = category if rng.random() < 0.75 else int(rng.choice(CATEGORIES))
                moved = np.abs(box + rng.normal(0, rng.choice([1, 9]), 4))
                found.append((image, named, moved.tolist(), float(np.float32(rng.random()))))
        found.append((image, CATEGORIES[0], [400, 400, 30, 30], float(np.float32(rng.random()))))
    found.sort(key=lambda x: -x[3])
    records = [
        {"image_id": f"i{image:02}", "category_id": category, "bbox": box, "iscrowd": crowds and n % 5 == 0}
        for n, (image, category, box) in enumerate(objects)
    ]
    content = {"images": [{"id": f"i{n:02}"} for n in range(IMAGES)], "annotations": records}
    truth = annotations_from_coco(Path("a"), content | {"categories": [{"id": x} for x in CATEGORIES]})
    return objects, found, truth, np.array([[image, *box, score, x] for image, x, box, score in found])


def iou(a, b):
    sides = (min(a[n] + a[n + 2], b[n] + b[n + 2]) - max(a[n], b[n]) for n in (0, 1))
    common = np.prod([max(side, 0) for side in sides])
    return common / (a[2] * a[3] + b[2] * b[3] - common)


def nearest(detection, objects, places):
    same = (n for n in places if objects[n][0] == detection[0])
    return max(((iou(detection[2], objects[n][2]), n) for n in same), default=(0, None))


def taken_objects(objects, found, any_class=False):
    taken = []
    for item in found:
        free = [n for n, x in enumerate(objects) if n not in taken and (any_class or x[1] == item[1])]
        overlap, place = nearest(item, objects, free)
        taken.append(place if overlap >= 0.5 else None)
    return taken


def shares(objects, found, score):
    taken = taken_objects(objects, kept := [x for x in found if x[3] >= score])
    hits = len(kept) - taken.count(None)
    precision, recall = hits / len(kept) if kept else 1, hits / len(objects)
    return precision, recall, 2 * precision * recall / (precision + recall) if hits else 0


def ap50(outcomes, counts):
    """Take (category, score, is right) for each detection, and the objects of each category."""
    aps = []
    for category in (x for x in counts if counts[x]):
        right = np.cumsum([x[2] for x in sorted(outcomes, key=lambda x: -x[1]) if x[0] == category])
        points = [(hits / counts[category], hits / n) for n, hits in enumerate(right, start=1)]
        aps += [max((p for r, p in points if r >= level), default=0) for level in np.linspace(0, 1, 101)]
    return np.mean(aps)


@each_case
def test_f1(seed):
    objects, found, truth, rows = case(seed)
    matches, best = match(truth, rows), max(shares(objects, found, x[3])[2] for x in found)
    scores = f1_scores(matches)
    assert scores["best_f1"] == pytest.approx(best)
    above = [x for x in found if np.float32(x[3]) > np.float32(scores["best_f1_threshold"])]
    assert shares(objects, above, 0)[2] == pytest.approx(best)
    for label, category in [(None, None), *enumerate(CATEGORIES)]:
        own = [[x for x in items if category in (None, x[1])] for items in (objects, found)]
        levels = np.array([0, 0.25, found[9][3], 0.9, 1])
        expected = [shares(*own, score) for score in levels]
        np.testing.assert_allclose(np.transpose(score_curve(matches, label).at(levels)), expected)


@each_case
def test_confusion(seed):
    objects, found, truth, rows = case(seed)
    expected, kept = np.zeros((4, 4), int), [x for x in found if x[3] >= 0.25]
    for item, place in zip(kept, taken := taken_objects(objects, kept, any_class=True), strict=True):
        expected[3 if place is None else CATEGORIES.index(objects[place][1]), CATEGORIES.index(item[1])] += 1
    for place in set(range(len(objects))) - set(taken):
        expected[CATEGORIES.index(objects[place][1]), 3] += 1
    assert confusion(truth, rows, 0.25).tolist() == expected.tolist()


def diagnosis(item, objects, used):
    own = [n for n, x in enumerate(objects) if x[1] == item[1]]
    mine, other = nearest(item, objects, own), nearest(item, objects, set(range(len(objects))) - set(own))
    if 0.1 <= mine[0] <= 0.5:
        return "Loc", mine[1]
    if other[0] >= 0.5:
        return "Cls", other[1]
    if nearest(item, objects, set(own) & used)[0] >= 0.5:
        return "Dupe", None
    return "Bkg" if max(mine[0], other[0]) <= 0.1 else "Both", None


@each_case
def test_kinds_of_error(seed):
    objects, found, truth, rows = case(seed)
    taken, counts = taken_objects(objects, found), Counter(x[1] for x in objects)
    right = [(x[1], x[3], True) for x, place in zip(found, taken, strict=True) if place is not None]
    wrong = [(x, *diagnosis(x, objects, set(taken))) for x, n in zip(found, taken, strict=True) if n is None]
    missed = set(range(len(objects))) - {*taken, *(place for *_, place in wrong)}
    base, results = (
        ap50([*right, *((x[1], x[3], False) for x, *_ in wrong)], counts),
        error_kinds(truth, rows),
    )
    for kind in KINDS:
        outcomes, claimed = list(right), {None, *taken}
        for item, own, place in wrong:  # Of the errors that could find an object, only the best is mended.
            if own != kind:
                outcomes.append((item[1], item[3], False))
            elif place not in claimed:
                outcomes.append((objects[place][1], item[3], True))
            claimed.add(place)
        left = counts - Counter(objects[n][1] for n in missed if kind == "Miss")
        count = len(missed) if kind == "Miss" else sum(own == kind for _, own, _ in wrong)
        assert results[kind] == (count, pytest.approx(max(ap50(outcomes, left) - base, 0), abs=1e-9)), kind


def test_no_detections_at_all():
    objects, _, truth, rows = case(0)
    assert f1_scores(match(truth, rows[:0])) == {"best_f1": 0, "best_f1_threshold": None}
    assert error_kinds(truth, rows[:0])["Miss"].errors == len(objects)
    assert confusion(truth, rows, 2)[:, -1].sum() == len(objects)


@each_case
def test_the_marks_on_an_image_are_its_counts(seed):
    *_, truth, rows = case(seed, crowds=True)
    judged = Judged(truth, rows)
    for position, (objects, found, false) in enumerate(count_by_image(judged.matches).rows()):
        marks = Counter(x.outcome for x in marked_boxes(judged, position))
        assert marks == Counter({"Found": found, "False": false, "Missed": objects - found})


def test_changes_between_two_trials():
    objects, found, truth, rows = case(1)
    old, new = match(truth, rows), match(truth, rows[rows[:, 6] != 7])
    changes = list(class_changes(old, new))
    assert [x.new for x in changes] == [changes[0].old, 0, changes[2].old] and changes[1].old > 0
    assert all(x.low is None or x.low <= x.new - x.old <= x.high for x in changes)
    before, after = (shares(objects, x, 0.3) for x in (found, [x for x in found if x[1] != 7]))
    at = threshold_changes(old, new, 0.3)
    assert [at["precision"][:2], at["recall"][:2]] == list(zip(before[:2], after[:2], strict=True))
