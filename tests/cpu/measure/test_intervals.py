"""Confidence intervals on simulated data, and the AP behind them against pycocotools."""

import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from harness.data.coco_results import read_detections
from harness.data.formats import read_annotations
from harness.measure.intervals import median_estimate, ratio_estimate
from harness.tasks.boxes.bootstrap import aps_by_class, by_class, draws
from harness.tasks.boxes.breakdown import break_down, count_by_image
from harness.tasks.boxes.matching import Matches, match
from tests.cpu.tasks.test_scoring import made_up
from tests.simulated import ap_coverage, median_coverage
from tests.support import cli


@pytest.mark.parametrize(("samples", "correlation"), [(12, 0), (100, 0), (2000, 0), (2000, 0.9)])
def test_the_medians_interval_covers_the_truth(samples, correlation):
    assert 0.93 <= median_coverage(np.random.default_rng(0), samples, correlation, 1000) <= 0.995


def test_a_ratios_interval_covers_the_truth():
    times = np.random.default_rng(0).lognormal(0, 0.2, (1000, 2, 300))
    ratios = [ratio_estimate(median_estimate(2 * new), median_estimate(old)) for new, old in times]
    assert 0.93 <= np.mean([ratio.low <= 2 <= ratio.high for ratio in ratios]) <= 0.99


def test_aps_intervals_cover_the_truth():
    covered = ap_coverage(np.random.default_rng(0), images=60, classes=3, repeats=150, endless=10_000)
    assert 0.89 <= covered["ap"] <= 0.99 and 0.89 <= covered["difference"] <= 0.99


@pytest.fixture
def files(tmp_path):
    truth, detections = made_up()
    detections += [{**detections[0], "score": 0.35}] * 120  # Only 100 of a class count in an image.
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    (tmp_path / "found.json").write_text(json.dumps(detections))
    return tmp_path / "truth.json", tmp_path / "found.json"


def oracle(files, images=None):
    truth = COCO(files[0])
    evaluation = COCOeval(truth, truth.loadRes(str(files[1])), "bbox")
    evaluation.params.imgIds = images or evaluation.params.imgIds
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation


def test_classes_curves_and_resamples_are_pycocotools(files):
    truth = read_annotations(files[0])
    ours = break_down(truth, match(truth, read_detections(files[1], truth)))
    precision = oracle(files).eval["precision"][:, :, [0, 1, 3], 0, 2]  # Category 6 has no objects.
    assert [item.category_id for item in ours.classes] == [2, 5, 90]
    assert [item.ap for item in ours.classes] == pytest.approx(precision.mean((0, 1)), abs=1e-12)
    assert ours.precision["0.75"] == pytest.approx(precision[5].mean(1), abs=1e-6)
    for resample in (0, 7, 399):
        half = [
            image["id"] for image, drawn in zip(truth.images, draws(32)[:, resample], strict=True) if drawn
        ]
        assert ours.resamples[resample] == pytest.approx(oracle(files, half).stats[0], abs=1e-9)


@pytest.mark.parametrize("objects", [1, 7, 100, 101, 230, 3000])
def test_every_resample_is_a_plain_count(objects):
    """With runs of misses longer than a byte counts, and classes on both sides of 101 objects."""
    rng, rows = np.random.default_rng(objects), 3 * objects + 900
    hit = np.zeros((rows, 10), bool)
    hit[rng.choice(np.r_[: 2 * objects, rows - objects : rows], objects, replace=False)] = True
    image = rng.integers(0, 3 if objects == 230 else 40, rows)
    owners, hit = image[hit[:, 0]], hit & (rng.random(hit.shape) < np.linspace(1, 0, 10))
    ignored, weights = ~hit & (rng.random(hit.shape) < 0.4), draws(40)[:, :91]
    matches = Matches(40, image, 0 * image, -np.arange(rows), hit, ignored, owners, 0 * owners)

    def plain(drawn):
        for level in range(10):
            right = hit[drawn[image] & ~ignored[:, level], level].cumsum()
            precision, recall = right / np.arange(1, len(right) + 1), right / drawn[owners].sum()
            yield [precision[recall >= least].max(initial=0) for least in np.linspace(0, 1, 101)]

    expected = [np.mean([*plain(x)]) if x[owners].any() else np.nan for x in weights.T.astype(bool)]
    (ours,) = aps_by_class(list(by_class(matches)), weights)
    np.testing.assert_allclose(ours, expected, atol=1e-12)


def test_counts_by_image_are_pycocotools(files):
    truth = read_annotations(files[0])
    expected = np.zeros((32, 3), int)
    for item in oracle(files).evalImgs:
        if item and item["aRng"] == [0, 1e10]:
            counted = (np.array(item["dtScores"]) >= 0.25) & ~item["dtIgnore"][0].astype(bool)
            hit = item["dtMatches"][0] > 0
            expected[item["image_id"] // 7] += (
                sum(item["gtIgnore"] == 0),
                sum(counted & hit),
                sum(counted & ~hit),
            )
    assert (
        count_by_image(match(truth, read_detections(files[1], truth))).to_numpy().tolist()
        == expected.tolist()
    )


def test_score_gives_an_interval_and_classes(files):
    scores = json.loads(cli("score", *files, "--interval", "--classes", "--format", "json").stdout)
    assert 0 < scores["ap_low"] < scores["ap"] < scores["ap_high"] < 1
    assert np.mean([item["ap"] for item in scores["classes"]]) == pytest.approx(scores["ap"])
    files[1].write_text("[]")
    assert "ap_high    0.000000" in (text := cli("score", *files, "--interval", "--classes").stdout)
    assert "class 90" in text
