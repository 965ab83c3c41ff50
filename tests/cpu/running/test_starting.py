"""Processes that start while the run is still checking its files."""

import os
import sys
from contextlib import closing
from functools import partial

import psutil
import pytest

from harness import HarnessError
from harness.support.child import ChildOptions, ChildProcess, run_in_child
from harness.support.interpreters import spare_interpreters
from tests.processes import wait_for

PREPARED = []


def prepare(sign):
    PREPARED.append(os.environ["COLOUR"])
    sign.write_text("ready")


def answer(argument, report):
    print("called")
    return PREPARED, 1 / argument


def test_a_child_prepares_before_any_call_and_its_successor_starts_afresh(tmp_path):
    with closing(ChildProcess(answer)) as child:
        child.start(partial(prepare, tmp_path / "sign"), environment={"COLOUR": "red"})
        wait_for((tmp_path / "sign").exists)
        assert child.call(2, tmp_path / "log") == (["red"], 0.5)
        assert (tmp_path / "log").read_text() == "called\n"
        with pytest.raises(HarnessError, match="ZeroDivisionError"):
            child.call(0)
        assert not child.is_running and child.call(4) == ([], 0.25)


def test_a_child_that_died_while_preparing_is_replaced():
    with closing(ChildProcess(answer)) as child:
        child.start(partial(os._exit, 3))
        wait_for(lambda: not child.is_running)
        assert child.call(1) == ([], 1)


def has_imported(module, report):
    print("called")
    return module in sys.modules


def test_a_spare_serves_one_child_with_the_usual_environment_and_none_outlives_its_block(tmp_path):
    earlier = set(psutil.Process().children())
    with spare_interpreters("wave", 1):
        assert not run_in_child(has_imported, "wave", options=ChildOptions(environment={"COLOUR": "red"}))
        assert run_in_child(has_imported, "wave", tmp_path / "log")
        assert (tmp_path / "log").read_text() == "called\n"
        assert not run_in_child(has_imported, "wave")
    with spare_interpreters("wave", 2):
        assert len(set(psutil.Process().children()) - earlier) == 2
    assert set(psutil.Process().children()) <= earlier
    assert not run_in_child(has_imported, "wave")
