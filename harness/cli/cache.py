"""`harness cache`."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import nullcontext
from datetime import datetime
from typing import TYPE_CHECKING, Annotated

import typer

from harness.cli.options import Listing, ListingOption, amount

if TYPE_CHECKING:
    from harness.running.cache_contents import Entry

app = typer.Typer(rich_markup_mode=None)
_DAYS = 30
_UNITS = ("", "K", "M", "G", "T")
Kinds = Annotated[
    list[str] | None,
    typer.Option("--kind", metavar="KIND", help="Only these, such as engines. May be repeated."),
]


@app.callback(invoke_without_command=True)
def summary(context: typer.Context, style: ListingOption = Listing.table) -> None:
    """Show, list or prune the cache of engines, calibrations and downloads."""
    if context.invoked_subcommand:
        return
    from harness.running.cache_contents import list_entries

    groups: dict[str, list[Entry]] = {}
    for entry in (entries := list_entries()):
        groups.setdefault(entry.kind, []).append(entry)
    rows = [
        {"kind": kind, "entries": len(group), "bytes": sum(x.bytes for x in group), "used": _date(group[0])}
        for kind, group in sorted(groups.items())
    ]
    _print(rows, style, entries)


@app.command("list")
def list_(kinds: Kinds = None, style: ListingOption = Listing.table) -> None:
    """List each entry, the most recently used first."""
    from harness.running.cache_contents import list_entries

    _check(kinds)
    _list([entry for entry in list_entries() if not kinds or entry.kind in kinds], style)


@app.command()
def prune(
    older_than: Annotated[
        float | None,
        typer.Option(metavar="DAYS", callback=amount, help=f"Unused for this long. [default: {_DAYS}]"),
    ] = None,
    max_size: Annotated[
        str | None,
        typer.Option(metavar="SIZE", help="The least recently used, until the cache fits, as in 20G."),
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="However recent, and downloads too.")] = False,
    kinds: Kinds = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only list what would go.")] = False,
    style: ListingOption = Listing.table,
) -> None:
    """Remove entries. Downloads and data sets stay, unless --all or --kind asks for them."""
    from harness.running import cache_contents
    from harness.support.cache_locks import exclusive_lock

    _check(kinds)
    if everything and (older_than, max_size) != (None, None):
        raise typer.BadParameter("it takes no --older-than or --max-size", param_hint="--all")
    limit = None if max_size is None else _bytes(max_size)
    days = 0 if everything else _DAYS if older_than is None and limit is None else older_than
    kinds = kinds or [
        kind for kind in cache_contents.KINDS if everything or kind not in cache_contents.FETCHED
    ]
    with nullcontext() if dry_run else exclusive_lock():
        chosen = cache_contents.choose(cache_contents.list_entries(), kinds, days, limit)
        for entry in () if dry_run else chosen:
            cache_contents.delete(entry)
    _list(chosen, style, "would be removed from" if dry_run else "removed from")


def _check(kinds: list[str] | None) -> None:
    from harness.running.cache_contents import KINDS, LEFTOVERS
    from harness.support.errors import InputError, suggest

    for kind in set(kinds or ()) - {*KINDS, LEFTOVERS}:
        raise InputError(f"--kind {kind}: there is no such kind; {suggest(kind, [*KINDS, LEFTOVERS])}")


def _bytes(text: str) -> int:
    if not (match := re.fullmatch(r"(\d{1,20}(?:\.\d+)?) ?([KMGT]?)(?:I?B)?", text.upper())):
        raise typer.BadParameter(f"{text} is not a size such as 500M or 20G", param_hint="--max-size")
    return int(float(match[1]) * 1024 ** _UNITS.index(match[2]))


def _size(count: float) -> str:
    power = min(max(int(count).bit_length() - 1, 0) // 10, len(_UNITS) - 1)
    return f"{count / 1024**power:.1f} {_UNITS[power]}iB" if power else f"{count:.0f} B"


def _date(entry: "Entry") -> str:
    return datetime.fromtimestamp(entry.used).astimezone().isoformat(timespec="seconds")


def _list(entries: list["Entry"], style: Listing, verb: str = "in") -> None:
    rows = [
        {"kind": x.kind, "name": x.path.name, "bytes": x.bytes, "used": _date(x), "about": x.about}
        for x in entries
    ]
    _print(rows, style, entries, verb)


def _print(
    rows: Sequence[Mapping[str, object]], style: Listing, entries: list["Entry"], verb: str = "in"
) -> None:
    from harness.report.text import aligned
    from harness.support.console import say
    from harness.support.files import cache_dir

    if style is Listing.json:
        print(json.dumps(rows, indent=2))
    elif rows:
        titles = ["size" if key == "bytes" else key for key in rows[0]]
        cells = [
            [_size(int(str(x))) if key == "bytes" else x or "" for key, x in row.items()] for row in rows
        ]
        print(aligned(titles, cells, {"size", "entries"}), flush=True)
    say(f"{len(entries)} entries of {_size(sum(x.bytes for x in entries))} {verb} {cache_dir()}")
