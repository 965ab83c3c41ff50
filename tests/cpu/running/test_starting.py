"""Processes that start while the run is still checking its files."""

import os
from contextlib import closing
from functools import partial

import pytest

from harness import HarnessError
from harness.support.child import ChildProcess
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
