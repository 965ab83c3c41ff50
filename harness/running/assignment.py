"""Which waiting trial a free worker takes."""

from collections.abc import Iterable, Mapping, Sequence
from itertools import islice

from harness.planning.plan import PlannedTrial
from harness.running.worker import Worker

_LOOK_AHEAD = 256


class Chooser:
    def __init__(self) -> None:
        self._builders: dict[str | None, Worker] = {}

    def choose(
        self,
        worker: Worker,
        waiting: Iterable[int],
        plans: Mapping[Worker, Sequence[PlannedTrial]],
        running: Mapping[Worker, int],
    ) -> int | None:
        """Return a place in the sweep: the first whose engine no other worker has built, if there is one."""
        neighbours = [
            plans[other][place] for other, place in running.items() if other.machine == worker.machine
        ]
        if any(map(_on_cpu, neighbours)):
            return None
        mine, kinds = plans[worker], list({id(plan): plan for plan in plans.values()}.values())
        possible = (
            place
            for place in waiting
            if not (neighbours and _on_cpu(mine[place]))
            and (_runs(mine[place]) or not any(_runs(plan[place]) for plan in kinds))
        )
        first = None
        for place in islice(possible, _LOOK_AHEAD):
            engine = mine[place].record.engine
            if engine is None or self._builders.setdefault(engine, worker) is worker:
                return place
            first = place if first is None else first
        return first


def _runs(item: PlannedTrial) -> bool:
    """What one worker has to skip, such as TF32, is left to one that need not."""
    return item.record.status == "ok"


def _on_cpu(item: PlannedTrial) -> bool:
    """Such a trial uses every core, so it has its machine to itself."""
    return _runs(item) and item.record.timer == "wall_clock"
