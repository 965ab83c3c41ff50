"""`harness detections`."""

import json
import re
from pathlib import Path
from typing import Annotated

import typer

from harness.cli.results import Folder


def detections(
    folder: Folder,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Where the files go.")] = Path("detections"),
    chosen: Annotated[
        str | None, typer.Option("--trial", metavar="MODEL|ID", help="Only this model's trials, or this one.")
    ] = None,
) -> None:
    """Write each trial's detections as a COCO results file, as evaluation servers take them."""
    from harness.results.detections import coco_results
    from harness.results.rows import with_distinct_names
    from harness.results.store import DETECTIONS
    from harness.results.trials import Results
    from harness.support.console import output
    from harness.support.errors import InputError, suggest
    from harness.support.files import create_file, numbered_paths, user_path

    results = Results(folder)
    named = results.rows.with_columns(name=with_distinct_names(results.rows)["model"])
    rows = [row for row in named.to_dicts() if (results.path(row) / DETECTIONS).exists()]
    if not rows:
        raise InputError(f"{folder}: no trial has detections; they need a `dataset`")
    if chosen is not None:
        models = dict.fromkeys(row["model"] for row in rows)
        rows = [
            x for x in rows if (x["model"] == chosen if chosen in models else x["trial"].startswith(chosen))
        ]
        if not rows:
            raise InputError(f"{folder}: '{chosen}' is no trial with detections; {suggest(chosen, models)}")
    user_path(out).mkdir(parents=True, exist_ok=True)
    for row in rows:
        found = coco_results(results.path(row), results.truth(row))
        lines = ",\n".join(json.dumps(x, separators=(",", ":")) for x in found)
        name = re.sub(r"[^\w.+-]+|^\.", "_", f"{row['name'][:60]}-{row['precision']}-{row['trial']}")
        paths, content = numbered_paths(user_path(out) / f"{name}.json"), f"[{lines}]\n".encode()
        output(str(next(path for path in paths if create_file(path, content))))
