"""`harness init` and `harness run`."""

import json
import shutil
from pathlib import Path
from typing import Annotated

import typer

from harness.cli.options import Listing, ListingOption


def init(folder: Annotated[Path, typer.Argument(metavar="DIR")] = Path()) -> None:
    """Write the shipped experiments to DIR/experiments/. Files that exist are kept."""
    from harness.console import say
    from harness.files import shipped_dir

    target = folder / "experiments"
    target.mkdir(parents=True, exist_ok=True)
    for source in sorted(shipped_dir("experiments").glob("*.yaml")):
        if (target / source.name).exists():
            say(f"Kept {target / source.name}, which already exists")
        else:
            say(f"Wrote {shutil.copyfile(source, target / source.name)}")
    say(f"Next: harness run {target / 'quickstart.yaml'}")


def run(
    file: Annotated[Path, typer.Argument(help="An experiment YAML.")],
    out: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Results folder. [default: results/<name>]")
    ] = None,
    overrides: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="a.b=v", help="Change a key of the file. May be repeated."),
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Check the file and list the trials.")] = False,
    no_report: Annotated[bool, typer.Option("--no-report", help="Do not render the report.")] = False,
    style: ListingOption = Listing.table,
    redo_disturbed: Annotated[
        bool, typer.Option("--redo-disturbed", help="Repeat the finished trials that were disturbed.")
    ] = False,
) -> None:
    """Run or resume a sweep, print its table and render its report."""
    from harness.console import say
    from harness.experiment import plan
    from harness.experiment.loading import load_experiment
    from harness.experiment.runner import run_experiment
    from harness.report.tables import format_rows, plain_table
    from harness.results.rows import SETTINGS, load_rows

    experiment = load_experiment(file, overrides or ())
    if dry_run:
        swept = {"size": experiment.sweep.size, "calibration": "int8" in experiment.sweep.precision}
        swept["load"] = any(map(str, experiment.timing.loads))
        names = [*SETTINGS, *filter(swept.get, swept)]
        titles, cells = [*names, "status", "error"], []
        for trial, reason in plan.dry_run(experiment):
            settings = {**vars(trial), "size": str(trial.size), "load": str(trial.load) or None}
            cells.append([*(settings[name] for name in names), "skipped" if reason else "planned", reason])
        if style is Listing.json:
            print(json.dumps([dict(zip(titles, row, strict=True)) for row in cells], indent=2))
        else:
            print(plain_table([*titles[:-1], "reason"], [[cell or "" for cell in row] for row in cells]))
        return

    folder = run_experiment(experiment, out, redo_disturbed)
    rows = load_rows(folder)
    print(format_rows(rows, style.value), flush=True)
    say(f"Results: {folder}")
    if not no_report:
        from harness.report.render import render_report

        say(f"Report: {render_report(folder)}")
    raise typer.Exit(1 if "failed" in rows["status"] else 0)
