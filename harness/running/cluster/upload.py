"""A job as it is sent to another machine, with the files that go with it."""

import hashlib
import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from harness.backends.engine_cache import engine_source
from harness.data.dataset import Dataset
from harness.models.model import ModelFiles
from harness.running.worker import TrialJob
from harness.support.cache_checksums import read_entry
from harness.support.digests import file_digests
from harness.support.errors import InputError
from harness.support.files import read_bytes

_CHUNK_BYTES = 32 << 20


class Upload:
    """The model goes as its graph, so a worker needs neither the model's files nor the zoo."""

    def __init__(self, job: TrialJob) -> None:
        self._item, self._images = job.item, dict[str, Path]()
        self._graph = f"graphs/{job.item.engine.graph_sha256}.onnx"
        self.table: bytes | None = None
        dataset, spec = job.dataset, job.item.engine
        wanted = dataset.files if job.item.categories else dataset.files[: job.timing.images]
        names = self._add([file.path for file in wanted], dataset.digests)
        files = [replace(file, path=Path(name)) for file, name in zip(wanted, names, strict=True)]
        if source := spec.calibrator:
            self.table, paths = read_entry(Path(source.table)), list(map(Path, source.images))
            images = tuple(self._add(paths, file_digests(paths)))
            spec = replace(
                spec, calibrator=replace(source, table=f"tuning/{Path(source.table).name}", images=images)
            )
        item = replace(job.item, engine=spec, files=ModelFiles(Path(job.item.files.path.name)))
        self.job = replace(
            job, item=item, dataset=Dataset(dataset.annotations, files, details=dataset.details)
        )

    def _add(self, paths: Sequence[Path], digests: Sequence[str]) -> list[str]:
        names = [f"received/{digest}{_suffix(path)}" for path, digest in zip(paths, digests, strict=False)]
        self._images.update(zip(names, paths, strict=True))
        return names

    @property
    def names(self) -> list[str]:
        return [self._graph, *self._images]

    def chunks(self, names: Sequence[str]) -> Iterator[dict[str, bytes]]:
        """Yield these files, a bounded amount at a time."""
        chunk, size = {}, 0
        for count, name in enumerate(names, start=1):
            chunk[name] = self._read(name)
            size += len(chunk[name])
            if size >= _CHUNK_BYTES or count == len(names):
                yield chunk
                chunk, size = {}, 0

    def _read(self, name: str) -> bytes:
        if name == self._graph:
            return engine_source(self._item.files, self._item.engine)
        data = read_bytes(self._images[name])
        if hashlib.sha256(data).hexdigest() not in name:
            raise InputError(f"{self._images[name]}: it was changed during the run; run it again")
        return data

    def with_user_paths(self, error: str) -> str:
        """Name the user's image where the worker named its copy."""
        match = re.search(r"received/[0-9a-f]{64}(\.\w+)?", error)
        if not (match and match[0] in self._images):
            return error
        start = error.find("/", 0, match.start())
        return f"{error[: max(start, 0)]}{self._images[match[0]]}{error[match.end() :]}"


def _suffix(path: Path) -> str:
    return path.suffix if re.fullmatch(r"\.[A-Za-z0-9]{1,5}", path.suffix) else ""
