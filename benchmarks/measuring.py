"""Are the times right? yolov3-tiny in FP16 at batch 1, against references that share no timing code.

Targets: within 2% of a bare CUDA-graph loop, five repeats within 2% of each other, a kernel of known length
within 2%, and a flag when a second process loads the GPU. The exit status is 1 if one is missed.
"""

import argparse
import sys
import tempfile
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.neighbour import busy_neighbour
from benchmarks.plain_tensorrt import bare_loop
from benchmarks.planning import make_plan
from harness.backends.base import Pipeline
from harness.backends.engine_cache import build_engine, find_engine
from harness.data.images import ImageFile, read_image
from harness.experiment.loading import load_experiment
from harness.measure.timing import StoppingRule, collect, warm_up
from harness.results.conditions import read_observed
from harness.results.rows import row_from_trial
from harness.results.store import write_record
from harness.running.trial import TrialInputs, TrialRunner
from harness.support.child import run_in_child
from harness.support.console import Reporter
from harness.support.files import write_json
from harness.tasks.preprocess import tensor_from_image

LAUNCHES = 4000
KNOWN_MS = (0.5, 2.0, 10.0)


def known_kernels(job: tuple[Pipeline, ImageFile], report: Reporter) -> list[float]:
    """Time, in an engine's place, a kernel that watches the GPU's own timer for each of `KNOWN_MS`."""
    from harness.backends.gpu.detector import GpuDetector
    from harness.cuda.device import open_gpu
    from harness.cuda.launcher import load_program
    from harness.tasks.boxes.kernels import hold_program

    class Waiting:
        def __init__(self, ms: float) -> None:
            self._program = load_program(hold_program(ms))

        def bind(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
            """It reads and writes nothing."""

        def enqueue(self, stream: Any) -> None:
            self._program.enqueue([0], 1, stream)

    open_gpu()
    task, file = job
    samplers = [GpuDetector(Waiting(ms), task, False).samplers([[read_image(file)]])[0] for ms in KNOWN_MS]
    medians = []
    for sampler in samplers:
        warm_up(sampler, 0.1)
        medians.append(median(collect(sampler, StoppingRule(samples=64))["latency"]))
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--set", action="append", default=[], metavar="a.b=v", help="as for `harness run`")
    parser.add_argument("--out", type=Path, default=Path("results/reference/measuring.json"))
    options = parser.parse_args()

    experiment = {
        "models": ["yolov3-tiny"],
        "dataset": {"annotations": options.annotations, "images": options.images, "limit": 1},
        "sweep": {"backend": "tensorrt", "precision": "fp16", "plugins": "engine"},
    }

    settings = load_experiment(experiment, options.set)
    plan = make_plan(settings)
    trial, file = plan.trials[0], plan.dataset.files[0]
    engine = find_engine(trial.engine) or run_in_child(build_engine, (trial.files, trial.engine))

    def run() -> dict[str, Any]:
        """Run a trial as a sweep does, in a new process, but score nothing."""
        with tempfile.TemporaryDirectory() as name:
            folder = Path(name)
            job = TrialInputs(
                trial.engine, engine.path, trial.pipeline, plan.dataset, None, settings.timing, folder
            )
            run_in_child(TrialRunner(), job)
            write_record(folder, trial.record)
            row = row_from_trial(folder) | {"note": read_observed(folder).disturbance}
        print(row["latency_p50_ms"], row["note"] or "", flush=True)
        return row

    repeats = [run() for _ in range(5)]
    pixels = tensor_from_image(read_image(file), trial.pipeline.preprocess)
    bare = run_in_child(bare_loop, (engine.path, trial.engine.embedded.host, pixels, LAUNCHES))
    known = dict(zip(KNOWN_MS, run_in_child(known_kernels, (trial.pipeline, file)), strict=True))
    with busy_neighbour():
        shared = run()

    times = [row["latency_p50_ms"] for row in repeats]
    gaps = {
        **{f"bare_loop_{name}": median(times) / ms - 1 for name, ms in bare.items()},
        "repeats": max(times) / min(times) - 1,
        "known_kernels": max(abs(measured / ms - 1) for ms, measured in known.items()),
    }
    kept = ("latency_p50_ms", "latency_low_ms", "latency_high_ms", "samples", "joules_per_image", "disturbed")
    measured = {
        "repeats": [{name: row[name] for name in kept} for row in repeats],
        "bare_loop_ms": bare,
        "known_kernels_ms": known,
        "beside_another_process": {name: shared[name] for name in (*kept, "note")},
        "gaps": gaps,
    }
    record = trial.record
    conditions = {"device": record.device, "versions": record.platform, "build": record.build}
    write_json(options.out, {**conditions, **measured})
    print(options.out.read_text())
    flagged = shared["disturbed"] and not any(row["disturbed"] for row in repeats)
    sys.exit(not flagged or max(map(abs, gaps.values())) > 0.02)


if __name__ == "__main__":
    import_module("benchmarks.measuring").main()  # A child process finds functions by their module's name.
