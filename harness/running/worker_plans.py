"""The workers of a run, each with the plan for its kind of hardware."""

from collections.abc import Sequence

from harness.planning.plan import Plan, PlannedTrial, Planner
from harness.planning.sweep import Trial
from harness.results.environment import describe_environment
from harness.running.worker import Worker
from harness.support.console import say, warn


class WorkerPlans:
    def __init__(self, planner: Planner) -> None:
        self.planner = planner
        self.trials: list[Trial] = []
        """The sweep, with `auto` resolved. It is the same for all workers."""
        self.by_worker: dict[Worker, list[PlannedTrial]] = {}
        """Of the workers that have not been lost."""
        self._kinds: dict[str, Plan] = {}
        self._seen: list[Worker] = []

    def add(self, workers: Sequence[Worker]) -> list[Worker]:
        """Return those that can take part. The best equipped of the first to come decides what `auto` is."""
        accepted = []
        for worker in sorted(workers, key=_equipment, reverse=True):
            hardware = worker.hardware
            if hardware.kind not in self._kinds:
                if self.trials and self.planner.trials(hardware) != self.trials:
                    why = ". ".join(hardware.remarks)
                    warn(f"leaving out {worker.name}, where `auto` means something else. {why}")
                    continue
                for remark in hardware.remarks:
                    say(remark)
                self._kinds[hardware.kind] = plan = self.planner.plan(hardware)
                self.trials = [item.trial for item in plan.trials]
            if worker.name:
                say(f"Worker {worker.name}: {', '.join(_devices(worker))}")
            self.by_worker[worker] = self._kinds[hardware.kind].trials
            accepted.append(worker)
        self._seen += accepted
        return accepted

    @property
    def first(self) -> list[PlannedTrial]:
        return next(iter(self._kinds.values())).trials

    def identities(self) -> list[list[str]]:
        """Return each trial's id on every kind of hardware that can run it, or else on those that cannot."""
        variants = zip(*(plan.trials for plan in self._kinds.values()), strict=True)
        return [
            [x.id for x in items if x.record.status == "ok"] or [x.id for x in items] for items in variants
        ]

    def environment(self) -> dict[str, object]:
        described = describe_environment([x for plan in self._kinds.values() for x in plan.platforms])
        workers = {x.name: {"devices": _devices(x), **x.software} for x in self._seen if x.name}
        return {**described, "workers": dict(sorted(workers.items()))} if workers else described


def _equipment(worker: Worker) -> tuple[int, bool]:
    on_gpu = sum(platform.timer == "cuda_events" for platform in worker.hardware.platforms.values())
    return on_gpu, worker.hardware.host is not None


def _devices(worker: Worker) -> list[str]:
    return list(dict.fromkeys(platform.device for platform in worker.hardware.platforms.values()))
