"""ONNX Runtime as a backend that notes what each process does, and that crashes or hangs on request."""

import json
import os
import signal
import time
from pathlib import Path

import harness
from harness.backends.onnxruntime import OnnxRuntime, SessionDetector
from harness.running import trial
from tests.support import ROOT

BACKEND = harness.Backend("Traced", "tests.traced:Traced")
if os.environ.get("DECODES_ON_GPU"):
    trial.decodes_on_gpu = lambda *_: True


def environment(folder, faults=None):
    """That of a Python with the backend `traced`. `faults` maps events to `crash`, `hang` or `error`."""
    (info := folder / "traced-1.dist-info").mkdir(exist_ok=True)
    (info / "METADATA").write_text("Name: traced\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[harness.backends]\ntraced = tests.traced:BACKEND\n")
    settings = {"TRACE": str(folder / "trace"), "FAULTS": json.dumps(faults or {})}
    return {**os.environ, **settings, "PYTHONPATH": os.pathsep.join([str(ROOT), str(folder)])}


def events(folder, kind):
    """Return each event of this kind, with the number of its process among those that had one."""
    lines = [json.loads(line) for line in (folder / "trace").read_text().splitlines()]
    lines = [(event, pid) for event, pid in lines if event.startswith(kind)]
    pids = list(dict.fromkeys(pid for _, pid in lines))
    return [(event, pids.index(pid)) for event, pid in lines]


def note(event):
    print(f"traced {event}")
    with Path(os.environ["TRACE"]).open("a") as file:
        print(json.dumps([event, os.getpid()]), file=file)
    match json.loads(os.environ["FAULTS"]).get(event):
        case "crash":
            os.kill(os.getpid(), signal.SIGSEGV)
        case "hang":
            time.sleep(600)
        case "error":
            raise harness.HarnessError("it does not fit")


class Traced(OnnxRuntime):
    def build(self, graph, spec):
        note(f"build {spec.profile.max}")
        return super().build(graph, spec)

    def open(self, engine, spec, pipeline):
        note(f"open {pipeline.thresholds.score}")
        return TracedDetector(engine, pipeline)


class TracedDetector(SessionDetector):
    def detect_files(self, files, pipelines):
        note(f"pass {[pipeline.thresholds.score for pipeline in pipelines]}")
        for pipeline in pipelines:
            note(f"select {pipeline.thresholds.score}")
        return super().detect_files(files, pipelines)
