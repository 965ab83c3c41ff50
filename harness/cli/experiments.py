"""`harness init`, `harness schema` and `harness run`."""

import json
import re
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli.options import Listing, ListingOption
from harness.support.errors import is_full_disk

if TYPE_CHECKING:
    from harness.experiment.schema import Experiment

_GPU_NUMBERS = r" *\d{1,4} *(, *\d{1,4} *)*,?"
_FIRST_CHILDREN = 2
"""One probes the GPU, and one runs the first trial."""
_RESUMING = "Finished trials are kept, and the same command runs the rest."


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path()) -> None:
    """Write the shipped experiments to DIR/experiments/. Files that exist are kept."""
    from harness.support.console import say
    from harness.support.files import create_file, shipped_dir

    target = folder / "experiments"
    target.mkdir(parents=True, exist_ok=True)
    for source in sorted(shipped_dir("experiments").glob("*.*")):
        if create_file(path := target / source.name, source.read_bytes()):
            say(f"Wrote {path}")
        else:
            say(f"Kept {path}, which already exists")
    say(f"Next: harness run {target / 'quickstart.yaml'}")


def schema() -> None:
    """Print the JSON Schema of an experiment file."""
    from harness.experiment.json_schema import experiment_schema

    print(json.dumps(experiment_schema(), indent=1))


def run(
    file: Annotated[Path, typer.Argument(help="An experiment YAML, or a model to run alone.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Results folder. [default: results/<name>]")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="a.b=v", help="Change a key of the file. May be repeated."),
    ] = None,
    dry_run: Annotated[
        bool, typer.Option("--dry-run", help="Check the file, list the trials and estimate the time.")
    ] = False,
    no_report: Annotated[bool, typer.Option("--no-report", help="Do not render the report.")] = False,
    style: ListingOption = Listing.table,
    redo_disturbed: Annotated[
        bool, typer.Option("--redo-disturbed", help="Repeat the finished trials that were disturbed.")
    ] = False,
    gpus: Annotated[
        str | None,
        typer.Option(metavar="[0,1,...]", help="Run a trial on each local GPU, or on each of these."),
    ] = None,
    ray: Annotated[
        str | None,
        typer.Option(metavar="ADDRESS", help="Run the trials on this Ray cluster: HOST:PORT or auto."),
    ] = None,
) -> None:
    """Run or resume a sweep, print its table and render its report."""
    from harness.support.interpreters import spare_interpreters
    from harness.support.machine import usable_cores

    plain = not dry_run and gpus is None and ray is None
    spares = _FIRST_CHILDREN if plain and usable_cores() > _FIRST_CHILDREN else 0
    with spare_interpreters("harness.running.trial", spares):
        from harness.experiment.loading import load_experiment
        from harness.report.tables import format_rows
        from harness.results.rows import load_rows
        from harness.running.runner import run_experiment
        from harness.support.console import output, say

        chosen, experiment = _gpus(gpus), load_experiment(file, overrides or ())
        if dry_run:
            return _dry_run(experiment, out, style)

        try:
            folder = run_experiment(experiment, out, redo_disturbed, chosen, ray)
        except KeyboardInterrupt:
            say(f"Stopped. {_RESUMING}")
            raise
        except OSError as error:
            if is_full_disk(error):
                say(f"The disk is full. {_RESUMING} `harness cache prune` makes room.")
            raise
    rows = load_rows(folder)
    output(format_rows(rows, style.value))
    say(f"Results: {folder}")
    if not no_report:
        from harness.report.freshness import refresh_report

        say(f"Report: {refresh_report(folder)}")
    raise typer.Exit(1 if "failed" in rows["status"] else 0)


def _dry_run(experiment: "Experiment", out: Path | None, style: Listing) -> None:
    from harness.experiment.axes import LABELLED
    from harness.planning.hardware import find_platforms
    from harness.planning.plan import Planner
    from harness.report.tables import plain_table
    from harness.results.rows import SETTINGS
    from harness.running.outlook import outlook
    from harness.running.runner import results_folder
    from harness.support.console import say

    planner = Planner(experiment, make=False)
    trials = planner.preview(found := find_platforms(experiment.sweep.backend, required=False))
    ahead = outlook(planner, found, results_folder(experiment, out))
    optional = ("size", "calibration", "load", *LABELLED)
    values = [{**vars(x), "size": x.size and str(x.size), "load": str(x.load) or None} for x, _ in trials]
    swept = {"size": experiment.sweep.size, **{name: True for x, _ in trials for name in x.swept}}
    swept |= {name: any(x[name] for x in values) for name in ("calibration", "load")}
    names = [*SETTINGS, *filter(swept.get, optional)]
    titles = [*names, "status", "error"]
    cells = [
        [*(settings[name] for name in names), "skipped" if reason else "planned", reason]
        for settings, (_, reason) in zip(values, trials, strict=True)
    ]
    if style is Listing.json:
        print(json.dumps([dict(zip(titles, row, strict=True)) for row in cells], indent=2))
    else:
        print(plain_table([*titles[:-1], "reason"], [["" if x is None else x for x in row] for row in cells]))
    for line in ahead:
        say(line)


def _gpus(text: str | None) -> bool | list[int]:
    if text in (None, "all"):
        return text is not None
    if not re.fullmatch(_GPU_NUMBERS, str(text)):
        raise typer.BadParameter(f"{text} is neither `all` nor numbers such as 0,2", param_hint="--gpus")
    return [int(number) for number in re.findall(r"\d+", str(text))]


def with_gpus_spelt_out(arguments: list[str]) -> list[str]:
    """Let `--gpus` stand alone, which Typer cannot do for an option that may have a value."""
    return [
        "--gpus=all" if argument == "--gpus" and not re.fullmatch(r"all|[\d, ]+", following) else argument
        for argument, following in zip(arguments, [*arguments[1:], ""], strict=False)
    ]
