"""What the command prints, and how it stops."""

import os
import signal
import subprocess
import sys

import pytest

from tests.folders import made_up_results
from tests.processes import written
from tests.support import cli, small_experiment

RED = "a\x1b[31mb\x9b2J"


@pytest.mark.parametrize("style", ["table", "csv", "markdown", "latex", "json"])
def test_a_name_neither_steers_the_terminal_nor_needs_utf8(style, good_and_poor, tmp_path):
    trials = [{"model": f"{RED} 模型"}, {"model": "b", "status": "failed", "error": RED}]
    folder = made_up_results(good_and_poor, tmp_path / "r", trials)
    for encoding in ("utf-8", "cp1252"):
        shown = cli(
            "show", folder, "--format", style, env={**os.environ, "PYTHONIOENCODING": encoding}
        ).stdout
        assert "31m" in shown and "\x1b" not in shown and "\x9b" not in shown


def test_messages_spell_out_control_characters(tmp_path):
    file = written(tmp_path, small_experiment(models=[{"path": f"{RED}.cfg"}]))
    assert r"a\x1b[31mb\x9b2J.cfg: cannot read it" in cli("run", file, status=2).stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
@pytest.mark.parametrize(
    "library",
    [
        "try:\n    stop()\nexcept BaseException:\n    raise ImportError('initialization failed')",
        "try:\n    stop()\nexcept BaseException:\n    pass",
        "try:\n    stop()\nexcept BaseException:\n    os.abort()",
    ],
    ids=["converts", "swallows", "aborts"],
)
def test_a_signal_waits_until_a_library_has_loaded(library, number, tmp_path):
    start = f"import os, time\ndef stop():\n    os.kill(os.getpid(), {int(number)})\n    time.sleep(0.1)\n"
    (tmp_path / "library.py").write_text(start + library)
    program = "import time, harness.cli as cli, harness.cli.commands as commands\n"
    program += "commands.dispatch = lambda: (__import__('library'), time.sleep(100))"
    ended = subprocess.run(
        [sys.executable, "-c", f"{program}\ncli.main()"],
        cwd=tmp_path,
        capture_output=True,
        timeout=60,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    assert (ended.returncode, ended.stderr) == (130, b"")
