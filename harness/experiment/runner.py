"""Running a sweep: first every missing engine is built, then the trials run one at a time."""

import re
import shutil
from concurrent.futures import ThreadPoolExecutor, as_completed
from dataclasses import asdict, replace
from pathlib import Path

from harness.backends.cache import CachedEngine, build_engine, engine_log, find_engine
from harness.child import run_in_child
from harness.console import progress, say, warn
from harness.errors import HarnessError, InputError
from harness.experiment.plan import Plan, PlannedTrial, joined, make_plan
from harness.experiment.schema import Experiment
from harness.experiment.trial import TrialJob, run_trial
from harness.files import staged_folder, user_path, write_json
from harness.precision.table import TABLE, copy_table
from harness.report.choice import keep_sources
from harness.results import store
from harness.results.accuracy import read_image_counts
from harness.results.conditions import read_observed
from harness.results.environment import describe_environment
from harness.results.quantisation import QUANTISATION
from harness.results.rows import row_from_trial
from harness.results.truth import keep_pictures, write_truth


def run_experiment(experiment: Experiment, folder: Path | None = None, redo_disturbed: bool = False) -> Path:
    """Run the trials that the results folder does not already hold, and return that folder."""
    folder = user_path(folder or Path("results") / re.sub(r"[^\w.+ -]|^\.", "_", experiment.name))
    store.check_writable(folder)
    plan = make_plan(experiment)
    resolved = _resolved(experiment, plan)
    with store.writing(
        folder, resolved, describe_environment(plan.platforms), [item.id for item in plan.trials]
    ):
        trials = [store.trial_folder(folder, item.id) for item in plan.trials]
        pending = [
            x for x, path in zip(plan.trials, trials, strict=True) if not _is_kept(path, redo_disturbed)
        ]
        keep_sources(folder, experiment.report.notebooks)
        if scored := any(item.categories for item in plan.trials):
            write_truth(folder, plan.dataset)
        if kept := len(plan.trials) - len(pending):
            say(f"{kept} of {len(plan.trials)} trials are already finished in {folder}")
        engines = _build_missing(pending, experiment.build.jobs)
        for number, item in enumerate(pending, start=kept + 1):
            title = f"[{number}/{len(plan.trials)}] {item.trial}"
            destination = store.trial_folder(folder, item.id).absolute()
            engine = engines.get(item.record.engine or "")
            with staged_folder(destination) as temporary:
                record = _perform(item, engine, plan, experiment, temporary, title)
                store.write_record(temporary, record)
            say(f"{title}: {_outcome(destination)}", style="red" if record.status == "failed" else None)
        if scored:
            keep_pictures(folder, plan.dataset, trials, experiment.report.pictures)
    return folder


def _is_kept(trial: Path, redo_disturbed: bool) -> bool:
    """A trial is run again if any file that a row or the pictures need is damaged."""
    try:
        read_image_counts(trial)
        return store.is_finished(trial) and not (row_from_trial(trial)["disturbed"] and redo_disturbed)
    except InputError:
        return False


def _resolved(experiment: Experiment, plan: Plan) -> dict[str, object]:
    """Return the experiment with its defaults written out, in a form that gives the same trials again."""
    resolved = experiment.model_dump(mode="json", exclude_none=True)
    resolved["models"] = [{key: x for key, x in entry.items() if x != {}} for entry in resolved["models"]]
    if any(item.record.thresholds != resolved["postprocess"] for item in plan.trials):
        resolved["postprocess"] = experiment.postprocess.given()  # The rest would override a model's own.
    return resolved


def _build_missing(trials: list[PlannedTrial], jobs: int) -> dict[str, CachedEngine | HarnessError]:
    users = {item.record.engine: item for item in trials if item.record.engine}
    engines: dict[str, CachedEngine | HarnessError] = {
        key: engine for key, item in users.items() if (engine := find_engine(item.engine))
    }
    missing = {key: item for key, item in users.items() if key not in engines}
    if users:
        say(f"Engines: {len(engines)} cached, {len(missing)} to build")
    pool = ThreadPoolExecutor(jobs)
    try:
        builds = {
            pool.submit(run_in_child, build_engine, (item.files, item.engine), engine_log(item.engine)): key
            for key, item in missing.items()
        }
        with progress("Building engines") as report:
            report("", 0, len(builds))
            for done, build in enumerate(as_completed(builds), start=1):
                try:
                    engines[builds[build]] = build.result()
                except HarnessError as error:
                    engines[builds[build]] = error
                report("", done, len(builds))
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
    return engines


def _perform(
    item: PlannedTrial,
    engine: CachedEngine | HarnessError | None,
    plan: Plan,
    experiment: Experiment,
    folder: Path,
    title: str,
) -> store.TrialRecord:
    if engine is None:
        return item.record
    if isinstance(engine, HarnessError):
        shutil.copyfile(engine_log(item.engine), folder / store.LOG)
        return replace(item.record, status="failed", error=f"the build failed: {engine}")
    record = _explain(item, engine, folder)
    job = TrialJob(
        item.engine, engine.path, item.task, plan.dataset, item.categories, experiment.timing, folder
    )
    try:
        with progress(title) as report:
            scores, gpu_decoded = run_in_child(run_trial, job, folder / store.LOG, report)
    except HarnessError as error:
        return replace(record, status="failed", error=str(error))
    if (observed := read_observed(folder)) and observed.disturbance:
        warn(note := f"Disturbed ({item.trial}): {observed.disturbance}")
        record = replace(record, note=joined(record.note, note))
    return replace(
        record, scores=scores, images=len(plan.dataset.files) if scores else None, gpu_decoded=gpu_decoded
    )


def _explain(item: PlannedTrial, engine: CachedEngine, folder: Path) -> store.TrialRecord:
    """Store how the engine came about and what it really runs."""
    if engine.layers.exists():
        shutil.copy(engine.layers, folder)
    if item.quantisation:
        write_json(folder / QUANTISATION, asdict(item.quantisation))
    if item.engine.calibrator and (table := Path(item.engine.calibrator.table)).exists():
        copy_table(table, folder / TABLE, item.input_name, item.engine.platform.details["tensorrt"])
    surprise = engine.surprise and f"{item.trial.model}, {item.trial.precision}: {engine.surprise}"
    if surprise:
        warn(surprise)
    return replace(
        item.record,
        build_s=engine.build_s,
        engine_mib=engine.path.stat().st_size / 2**20,
        note=joined(item.record.note, surprise),
        int8_mac_share=engine.shares.int8 if engine.shares else None,
        fp16_mac_share=engine.shares.fp16 if engine.shares else None,
    )


def _outcome(folder: Path) -> str:
    row = row_from_trial(folder)
    if row["status"] == "skipped":
        return f"skipped: {row['error']}"
    if row["status"] == "failed":
        return f"failed: {row['error']} (see {folder / store.LOG})"
    return f"{row['latency_p50_ms']:.3f} ms" + ("" if row["ap"] is None else f", AP {row['ap']:.4f}")
