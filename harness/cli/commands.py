"""The subcommands. Each imports what it needs, so that starting is quick."""

import io
import sys
import warnings
from typing import Annotated

import typer

from harness.cli import cache, detect, detections, doctor, experiments, export, inspect, results, score
from harness.support.errors import HarnessError, InputError
from harness.support.version import __version__

app = typer.Typer(no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)
for command in (
    experiments.init,
    experiments.run,
    results.show,
    results.compare,
    results.report,
    score.score,
    detections.detections,
    inspect.inspect,
    detect.detect,
    export.export,
    doctor.doctor,
    experiments.schema,
):
    app.command()(command)
app.add_typer(cache.app, name="cache")


def _print_version(asked: bool) -> None:
    if asked:
        print(__version__)
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """How fast and how accurate is this object detector on TensorRT?

    Exit status: 0 all done, 1 a trial failed or got worse, 2 bad input.
    """


def dispatch() -> None:
    """Run the command that `sys.argv` names. `main` does so with Ctrl-C taken care of."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A name may have characters that its encoding lacks.
        sys.stdout.reconfigure(errors="backslashreplace")
    warnings.filterwarnings("ignore", "Image size")  # Pillow warns from half of the limit that we state.
    try:
        app(experiments.with_gpus_spelt_out(sys.argv[1:]), prog_name="harness")
    except HarnessError as error:
        _fail(str(error), 2 if isinstance(error, InputError) else 1)
    except OSError as error:  # A folder that cannot be written, or a full disk.
        _fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 2)


def _fail(message: str, status: int) -> None:
    from harness.support.console import printable

    print(f"error: {printable(message)}", file=sys.stderr)
    sys.exit(status)
