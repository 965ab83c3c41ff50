"""One answer for a deployment's needs, and chosen columns."""

import csv
import json

import pytest

from tests.folders import made_up_results
from tests.support import cli

TRIALS = {
    "exact": ({"ms": 10}, 0.4),
    "batched": ({"batch": 8, "ms": 25}, 0.399),
    "half": ({"precision": "fp16", "ms": 4}, 0.397),
    "eight": ({"precision": "int8", "ms": 2, "samples": 50}, 0.39),
    "broken": ({"precision": "fp16", "ms": 0.1, "mismatch": True}, 0.4),
}


@pytest.fixture(scope="module")
def folder(good_and_poor, tmp_path_factory):
    trials = [{**fields, "model": name, "scores": {"ap": ap}} for name, (fields, ap) in TRIALS.items()]
    return made_up_results(good_and_poor, tmp_path_factory.mktemp("needs") / "r", trials)


@pytest.mark.parametrize(
    ("question", "answer", "remark"),
    [
        ("--best --rate 8x30", "batched", "only if copies and preprocessing overlap"),
        ("--rate 240 --under 5", "half", ""),
        ("--under-p99 3", None, "too few samples for a p99"),
        ("--under-end-to-end 3.5", "eight", ""),
        ("--within 1%", "batched", "failed their check"),
        ("--within 1% --under-end-to-end 7", "half", ""),
        ("--within 0.02 --rate 1", "eight", ""),
        ("--rate 1000", None, "Nothing fits on Made-up GPU"),
    ],
)
def test_one_answer(question, answer, remark, folder):
    result = cli("show", folder, *question.split(), "--format", "json")
    assert [row["model"] for row in json.loads(result.stdout)] == [answer] * bool(answer)
    assert remark in result.stderr


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ("--within 99%", "write 1%"),
        ("--rate 8x", "as in 240 or 8x30"),
        ("--columns model,gflop", "did you mean 'gflops'"),
        ("--columns ,", "is not a row field"),
    ],
)
def test_wrong_options(options, cause, folder):
    assert cause in cli("show", folder, *options.split(), status=2).stderr


def test_columns_in_every_format(folder):
    def shown(style):
        return cli("show", folder, "--columns", "ap, model,params", "--format", style).stdout

    first = json.loads(shown("json"))[0]
    assert list(first) == next(csv.reader(shown("csv").splitlines())) == ["ap", "model", "params"]
    cells = ["0.4000", "exact", f"{first['params']:,}"]
    assert cells == shown("table").splitlines()[2].split()
    assert " | ".join(cells) in shown("markdown") and " & ".join(cells) in shown("latex")
