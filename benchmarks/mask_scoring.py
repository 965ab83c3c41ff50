"""From JPEG files to mask AP for 5,000 images, beside box AP alone from the same FP16 engine at batch 32.

The data set is repeated under new ids. Each time runs from reading the annotations to the stored detections
and the scores with their intervals. Targets: at most three times as long, and under 4 GB of host memory.
The exit status is 1 if one is missed.
"""

import argparse
import sys
import tempfile
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from time import perf_counter

from benchmarks.memory import peak_memory_gb
from benchmarks.planning import make_plan
from benchmarks.scoring import BATCH, Job, write_repeated
from harness.backends.engine_cache import build_engine, find_engine
from harness.backends.table import load_runtime
from harness.data.dataset import load_dataset
from harness.experiment.loading import load_experiment
from harness.running.scoring import score_dataset
from harness.support.child import run_in_child
from harness.support.console import Reporter
from harness.support.files import write_json
from harness.support.machine import cpu_name, usable_cores
from harness.tasks.objects import read_task_truth


def measure(job: Job, report: Reporter) -> dict[str, float]:
    trial, pipeline = job.trial, job.trial.pipeline
    detector = load_runtime(trial.engine.platform.backend).open(
        job.engine.read_bytes(), trial.engine, pipeline
    )
    start, dataset = perf_counter(), load_dataset(job.annotations, job.images)
    if task := pipeline.task:
        dataset = replace(dataset, details={task.name: read_task_truth(task, dataset.annotations)})
    read = perf_counter()
    (scored,) = score_dataset(detector, dataset, [pipeline], trial.categories, report)
    aps = {name: scored.scores.get(name) for name in ("ap", "mask_ap")}
    seconds = {"total_s": perf_counter() - start, "reading_s": read - start}
    return {**seconds, **aps, "stored_mb": len(scored.detections) / 1e6, "memory_gb": peak_memory_gb()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("annotations", type=Path)
    parser.add_argument("images", type=Path)
    parser.add_argument("--count", type=int, default=5000)
    parser.add_argument("--set", action="append", default=[], metavar="a.b=v", help="as for `harness run`")
    parser.add_argument("--out", type=Path, default=Path("results/reference/mask_scoring.json"))
    options = parser.parse_args()

    experiment = {
        "models": [options.model],
        "dataset": {"annotations": options.annotations, "images": options.images},
        "sweep": {"backend": "tensorrt", "precision": "fp16", "plugins": "attached", "batch": BATCH},
    }
    trial = make_plan(load_experiment(experiment, options.set)).trials[0]
    engine = find_engine(trial.engine) or run_in_child(build_engine, (trial.files, trial.engine))
    head = replace(trial.pipeline.head, carried=None)
    trials = {"boxes": replace(trial, pipeline=replace(trial.pipeline, head=head)), "masks": trial}
    with tempfile.TemporaryDirectory() as folder:
        write_repeated(options.annotations, options.count, repeated := Path(folder) / "annotations.json")
        jobs = {name: Job(x, engine.path, repeated, options.images) for name, x in trials.items()}
        # The first of each compiles its kernels.
        runs = [{name: run_in_child(measure, job) for name, job in jobs.items()} for _ in range(2)][-1]
    record, times = trial.record, runs["masks"]["total_s"] / runs["boxes"]["total_s"]
    facts = {"device": record.device, "versions": record.platform, "cpu": cpu_name(), "cores": usable_cores()}
    settings = {"model": options.model.name, "images": options.count, "build": record.build}
    write_json(options.out, {**facts, **settings, **runs, "times": times})
    print(options.out.read_text())
    sys.exit(times > 3 or runs["masks"]["memory_gb"] > 4)


if __name__ == "__main__":
    import_module("benchmarks.mask_scoring").main()  # A child process finds functions by their module's name.
