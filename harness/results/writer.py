"""The trials of a results folder during one run. Trials are only ever added, each in one step.

A trial's first attempt is stored under its id, and later ones under `<id>-2`, `<id>-3` and so on.
"""

import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from harness.results import store
from harness.results.accuracy import read_accuracy
from harness.results.checksums import CHECKSUMS, require_intact, write_checksums
from harness.results.conditions import read_layer_times, read_observed
from harness.results.quantisation import read_quantisation
from harness.support.console import warn
from harness.support.errors import InputError
from harness.support.files import STAGED, commit, remove, temporary_in


class ResultWriter:
    def __init__(
        self, folder: Path, name: str, redo_disturbed: bool = False, dataset: str | None = None
    ) -> None:
        """For anything but `unfinished`, the folder must be `store.locked`."""
        self.folder, self._name, self._redo_disturbed = folder, name, redo_disturbed
        self._lock = threading.Lock()
        self._dataset, self._earlier = dataset, set[str]()
        with suppress(store.LostManifest):  # The trials are found by their ids, so it is made again.
            self._earlier.update(
                store.read_manifest(folder).trials if (folder / store.MANIFEST).exists() else ()
            )
        self._listed: list[str] = []
        self._whole: set[int] = set()
        """The places in the manifest that have a result, even if it is to be redone."""
        self._attempts: dict[str, list[int]] = {}
        for identity, _, number in (name.partition("-") for name in store.trial_names(folder)):
            if number.isdecimal() or not number:
                self._attempts.setdefault(identity, []).append(int(number or 1))

    @property
    def trials(self) -> list[Path]:
        return [store.trial_folder(self.folder, name) for name in self._listed]

    def unfinished(self, identities: Sequence[Sequence[str]]) -> list[int]:
        """Return the places of a sweep's trials that are still to run.

        Each trial has an id for each kind of hardware that could run it, and a result on any one will do.
        """
        self._listed = [self._next_name(ids[0]) for ids in identities]
        return [place for place, ids in enumerate(identities) if not self._adopt(place, ids)]

    def open(self, identities: Sequence[Sequence[str]]) -> list[int]:
        """List a sweep in the manifest, and return what is `unfinished`."""
        for place in ("", "trials/", "truth/*/"):
            for leftover in self.folder.glob(place + STAGED):
                remove(leftover)
        pending = self.unfinished(identities)
        self._write()
        return pending

    def reconsider(self, identities: dict[int, str]) -> set[int]:
        """Return the places that turn out to be finished, given their ids on further hardware."""
        with self._lock:
            finished = {place for place, identity in identities.items() if self._adopt(place, [identity])}
            self._write()
        return finished

    def _adopt(self, place: int, ids: Sequence[str]) -> bool:
        for identity in sorted(ids, key=lambda x: self._earlier.isdisjoint(self._names(x))):
            for name in self._names(identity):
                if (disturbed := _disturbed(store.trial_folder(self.folder, name))) is not None:
                    self._listed[place] = name
                    self._whole.add(place)
                    return not (disturbed and self._redo_disturbed)
        return False

    def _names(self, identity: str) -> list[str]:
        """The latest comes first."""
        return [_name(identity, n) for n in sorted(self._attempts.get(identity, ()), reverse=True)]

    def _next_name(self, identity: str) -> str:
        return _name(identity, max(self._attempts.get(identity, [0])) + 1)

    def draft(self) -> Path:
        """Return an empty folder to fill with a trial. The next run clears away any that is left."""
        (draft := temporary_in(self.folder.absolute() / "trials")).mkdir(parents=True)
        return draft

    def add(self, place: int, identity: str, draft: Path, record: store.TrialRecord) -> Path:
        """Commit a trial. One that failed does not displace an earlier result."""
        store.write_record(draft, record)
        write_checksums(draft, {path.name for path in draft.glob("[!.]*")} - {store.LOG})
        with self._lock:
            trial = store.trial_folder(self.folder, self._next_name(identity))
            commit(draft, trial)
            self._attempts.setdefault(identity, []).append(int(trial.name.partition("-")[2] or 1))
            if trial.name != self._listed[place] and (record.status == "ok" or place not in self._whole):
                self._listed[place] = trial.name
                self._write()
        return trial

    def _write(self) -> None:
        store.write_manifest(self.folder, self._name, self._listed, self._dataset)


def _name(identity: str, attempt: int) -> str:
    return identity if attempt == 1 else f"{identity}-{attempt}"


def _disturbed(trial: Path) -> bool | None:
    """Return None for a trial that failed, or that has a damaged file."""
    try:
        if (record := store.read_record(trial)).status == "failed":
            return None
        if not (trial / CHECKSUMS).exists():
            raise InputError(f"{trial / CHECKSUMS}: it is missing")
        require_intact(trial)
        if record.status == "ok":  # A JSON file that was edited passes its checksum.
            for read in (read_accuracy, read_layer_times, read_quantisation):
                read(trial)
            read_accuracy(trial, record.task)
        return bool((observed := read_observed(trial)) and observed.disturbance)
    except InputError as error:
        warn(f"{error}; the trial runs again")
        return None
