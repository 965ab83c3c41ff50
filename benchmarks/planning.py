"""What the benchmarks need of a run's inside: its plan, and one engine's AP."""

from harness.backends.base import Detector
from harness.data.dataset import Dataset
from harness.experiment.schema import Experiment
from harness.planning.hardware import probe_hardware
from harness.planning.plan import Plan, PlannedTrial, Planner
from harness.running.scoring import score_dataset


def make_plan(experiment: Experiment) -> Plan:
    """Plan for this machine."""
    return Planner(experiment).plan(probe_hardware(experiment.sweep))


def ap_of(detector: Detector, trial: PlannedTrial, dataset: Dataset) -> float:
    (scored,) = score_dataset(detector, dataset, [trial.pipeline], trial.categories, lambda *_: None)
    return scored.scores["ap"]
