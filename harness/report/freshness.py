"""Rendering a run's report only if it would change. Finding that out needs no Jupyter."""

from contextlib import suppress
from pathlib import Path

from harness.report.ownership import RENDERED, ReportFolder
from harness.results import store
from harness.results.notebooks import entries_of
from harness.support.digests import file_digests
from harness.support.files import content_key, shipped_dir, write_bytes
from harness.support.version import __version__


def refresh_report(folder: Path) -> Path:
    """Return the main page."""
    report, key = ReportFolder(folder / "report"), _key(folder)
    with suppress(OSError, KeyError):
        written = {item.wanted: item.path for item in report.written()}
        if (report.private / RENDERED).read_bytes() == key.encode() and all(
            map(Path.exists, written.values())
        ):
            return written[report.path / "index.html"]
    from harness.report.render import render_report

    page = render_report(folder)
    write_bytes(report.private / RENDERED, key.encode())
    return page


def _key(folder: Path) -> str:
    """A stored trial never changes, so its name stands for it."""
    own = [entry.path for entry in entries_of(folder) if entry.path]
    files = [folder / name for name in (store.MANIFEST, store.EXPERIMENT, store.ENVIRONMENT)]
    files += [*own, *sorted(shipped_dir("notebooks").glob("*.ipynb"))]
    return content_key(file_digests(filter(Path.exists, files)), store.trial_names(folder), __version__)
