"""What runs on a cluster's worker. It sees none of the run's files, so all that it needs is sent to it."""

import os
import tempfile
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from harness.experiment.schema import Sweep
from harness.planning.hardware import Hardware, probe_hardware
from harness.results.environment import describe_machine
from harness.results.store import TrialRecord
from harness.running.executor import TrialExecutor
from harness.running.worker import TrialJob
from harness.support.cache_checksums import has_digest, is_intact, write_entry
from harness.support.cache_locks import shared_lock
from harness.support.digests import file_digests
from harness.support.files import cache_dir, content_key, plugins_key, write_bytes
from harness.support.version import __version__


def code_identity() -> str:
    """Two checkouts can have one version number."""
    sources = sorted(Path(__file__).parents[2].rglob("*.py"))
    return f"{__version__} ({content_key(sorted(file_digests(sources)), plugins_key())[:8]})"


class NodeActor:
    """Files are named by their place in the cache, and each name starts with the file's SHA-256."""

    def __init__(self) -> None:
        self._executor, self._held = TrialExecutor(), ExitStack()

    def identify(self) -> str:
        return code_identity()

    def probe_hardware(self, sweep: Sweep) -> tuple[Hardware, dict[str, object], str | None]:
        """The last is the number of the GPU that Ray gave it."""
        self._held.enter_context(shared_lock())
        return probe_hardware(sweep), describe_machine(), os.environ.get("CUDA_VISIBLE_DEVICES")

    def lacking(self, names: Sequence[str]) -> list[str]:
        return [name for name in names if not has_digest(cache_dir(name), Path(name).name[:64])]

    def receive(self, files: dict[str, bytes]) -> None:
        for name, data in files.items():
            write_bytes(cache_dir(name), data)

    def perform(self, job: TrialJob, table: bytes | None) -> tuple[TrialRecord, dict[str, bytes]]:
        """Return a trial's record and files. The job's paths are places in the cache."""
        files = [replace(file, path=cache_dir(str(file.path))) for file in job.dataset.files]
        item, spec = job.item, job.item.engine
        if source := spec.calibrator:
            path, images = cache_dir(source.table), tuple(str(cache_dir(name)) for name in source.images)
            if table and not is_intact(path):
                write_entry(path, table)
            item = replace(
                item, engine=replace(spec, calibrator=replace(source, table=str(path), images=images))
            )
        job = replace(job, item=item, dataset=replace(job.dataset, files=files))
        with tempfile.TemporaryDirectory() as folder:
            record = self._executor.perform(job, Path(folder), lambda *_: None)
            return record, {path.name: path.read_bytes() for path in Path(folder).glob("[!.]*")}
