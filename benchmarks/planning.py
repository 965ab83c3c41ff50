"""What the benchmarks need of a run's inside: its plan, and one engine's AP."""

from harness.backends.base import Detector
from harness.data.dataset import Dataset
from harness.experiment.schema import Experiment
from harness.planning.hardware import probe_hardware
from harness.planning.plan import Plan, PlannedTrial, Planner
from harness.running.trial import detect_dataset
from harness.tasks.table import TASKS


def make_plan(experiment: Experiment) -> Plan:
    """Plan for this machine."""
    return Planner(experiment).plan(probe_hardware(experiment.sweep))


def ap_of(detector: Detector, trial: PlannedTrial, dataset: Dataset) -> float:
    task, found = TASKS[trial.pipeline.task], detect_dataset(detector, dataset, lambda *_: None)
    return task.evaluate(dataset.annotations, task.tabulate(found, trial.categories))[0]["ap"]
