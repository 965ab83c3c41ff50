"""What a run would have to do, and how long that would take. Nothing is downloaded or built."""

from collections.abc import Sequence
from pathlib import Path

from harness.backends.base import Platform
from harness.backends.engine_cache import find_engine
from harness.backends.table import BACKENDS
from harness.planning.hardware import Hardware, likely_host
from harness.planning.plan import PlannedTrial, Planner
from harness.planning.sweep import Trial
from harness.results.writer import ResultWriter
from harness.running.durations import Durations, TrialKeys, time_left
from harness.running.grids import passes


def outlook(planner: Planner, found: dict[str, Platform], folder: Path) -> list[str]:
    """Return it in sentences, for one worker on this machine. `found` has the backends that can run here."""
    experiment, platforms = planner.experiment, {x.backend: x for x in found.values()}
    hardware = Hardware(found, likely_host(experiment.sweep.plugins, found), [])
    planned = planner.plan_if_at_hand(hardware)
    trials = [item.trial for item in planned] or planner.trials(hardware)
    places = [n for n, trial in enumerate(trials) if not planner.reason_to_skip(trial, found)]
    pending, lines = places, []
    if planned:
        unfinished = set(ResultWriter(folder, experiment.name).unfinished([[item.id] for item in planned]))
        pending = [place for place in places if place in unfinished]
    if kept := len(places) - len(pending):
        lines.append(f"{kept} of {len(trials)} trials are already finished in {folder}")

    engines = {_engine(trials, planned, place): place for place in pending}
    missing = [
        x for key, x in engines.items() if not (isinstance(key, str) and find_engine(planned[x].engine))
    ]
    if not pending:
        return lines
    lines.append(f"Engines: {len(engines) - len(missing)} cached, {len(missing)} to build")

    durations, images, estimates = Durations(), planner.images_scored(), list[float | None]()
    for trial in (trials[place] for place in missing):
        platform = platforms.get(trial.backend)
        estimates.append(durations.of_build(trial, platform) if platform else None)
    for place, served in passes(pending, trials, images or 0).items():
        if (platform := platforms.get(trials[place].backend)) and images is not None:
            keys = TrialKeys(trials[place], platform, experiment.timing, images, served)
            estimates.append(durations.of_trial(keys))
        else:
            estimates.append(None)
    if words := time_left(estimates):
        return [*lines, f"Time for builds and trials: {words}, going by earlier runs on this machine"]
    return [*lines, "Time: unknown, since this machine has run nothing like it yet"]


def _engine(trials: Sequence[Trial], planned: Sequence[PlannedTrial], place: int) -> object:
    """Return an engine's key, or if its graph is yet to be made, the settings that will decide it."""
    if planned and (key := planned[place].record.engine):
        return key
    x = trials[place]
    options = x.build if BACKENDS[x.backend].on_gpu else None
    inside = tuple(x.section("postprocess").values()) if x.plugins == "engine" else None
    size = x.sizes or x.size
    return x.model, size, x.backend, x.precision, x.calibration, x.graph, x.stem, x.range, options, inside
