"""A quick, seeded share of `python -m tests.fuzzing`."""

from collections import Counter

import pytest

from harness import InputError
from harness.graph.folding import StaticGraph
from harness.models.formats import load_model
from harness.models.model import ModelFiles
from tests import fuzzing
from tests.crafted import const, export, graphdef, lite, node, saved


@pytest.mark.parametrize("parser", fuzzing.CASES)
def test_only_our_own_errors_come_out(parser, tmp_path):
    outcomes = Counter(fuzzing.run_case(parser, 0, number, tmp_path) for number in range(150))
    assert outcomes["accepted"] and outcomes["refused"], "the damage must be neither too light nor too heavy"


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ('z = Sum(table, "")', "one of its inputs is left out"),
        ("z = RandomNormalLike<scale=-1.0>(x)", "its distribution is empty"),
        ("z = RandomUniformLike<low=2.0>(x)", "its distribution is empty"),
    ],
)
def test_what_would_crash_onnx_runtime_is_refused(body, message, tmp_path):
    with pytest.raises(InputError, match=f"net.onnx.*{message}"):
        load_model(ModelFiles(saved(export(body), tmp_path)))


@pytest.mark.parametrize("file", [export("z = Neg(x)"), graphdef(), lite()], ids=lambda file: file[0])
@pytest.mark.parametrize("fault", [IndexError, KeyError, TypeError, ValueError])
def test_a_programming_error_is_not_blamed_on_the_file(file, fault, tmp_path, monkeypatch):
    def broken(*_):
        raise fault

    monkeypatch.setattr(StaticGraph, "enter", broken)
    with pytest.raises(fault):
        load_model(ModelFiles(saved(file, tmp_path)))


@pytest.mark.parametrize(
    ("nodes", "message"),
    [
        ([node("a", "Pad", "x")], "'a' has too few inputs"),
        (
            [node("a", "MaxPool", "x", ksize=[1, 1, 1, 1], strides=[1, 1, 1, 1])],
            "'a' lacks its attribute padding",
        ),
        ([node("a", "Pack", "x", axis=b"0")], "the attribute axis of 'a' is of the wrong kind"),
        ([const("c", 9), node("a", "ExpandDims", "x", "c")], "'a' does not suit a tensor of"),
        ([const("c", [1.0]), node("a", "Conv2D", "x", "c", padding=b"SAME", strides=[1] * 4)], "not 4"),
    ],
)
def test_a_malformed_operator_is_named(nodes, message, tmp_path):
    with pytest.raises(InputError, match=f"net.pb: .*{message}"):
        load_model(ModelFiles(saved(graphdef(*nodes), tmp_path)))
