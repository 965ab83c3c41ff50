"""From a checkpoint to a `Model`, by way of an ONNX file in the cache."""

import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from pydantic import TypeAdapter

from harness.models.checkpoints.framework import Facts, Framework
from harness.models.model import Model, ModelFiles, Outline
from harness.models.onnx.importer import model_from_onnx, outline_from_onnx
from harness.support.cache_checksums import is_intact, staged_entry
from harness.support.child import ChildOptions, run_in_child
from harness.support.console import Reporter, progress
from harness.support.digests import file_digests
from harness.support.errors import HarnessError, InputError
from harness.support.files import cache_dir, content_key, write_bytes
from harness.support.version import __version__

_FACTS = TypeAdapter(Facts)
_GRAPH, _FACTS_FILE = "model.onnx", "facts.json"
_Export = Callable[[ModelFiles, str | None, Path], Facts]


class NotExported(HarnessError):
    """It is not in the cache, and must not be made."""


def model_from_checkpoint(framework: Framework, files: ModelFiles) -> Model:
    files, facts = _exported(framework, files)
    model = model_from_onnx(files)
    caveats, size = [*facts.caveats, *model.caveats], model.preprocess.size
    if facts.trained_size not in (None, size):
        caveats.append(f"it was trained at {facts.trained_size}, but runs at {size}")
    return replace(
        model,
        names=facts.names or model.names,
        params=facts.params,
        caveats=tuple(caveats),
        usual_preprocess=model.usual_preprocess or facts.layout is not None,
        best_class_shown=True,
        own_shape=facts.own_shape,
        source_digest=None if files.path.is_file() and not files.function else model.source_digest,
    )


def outline_from_checkpoint(framework: Framework, files: ModelFiles) -> Outline:
    files, facts = _exported(framework, files)
    outline = outline_from_onnx(files)
    own: dict[str, str | int] = {
        "format": framework.extra,
        **({"layout": "its own"} if facts.layout else {}),
        "params": facts.params,
    }
    return replace(outline, facts={**outline.facts, **own})


def _exported(framework: Framework, files: ModelFiles) -> tuple[ModelFiles, Facts]:
    graph = files.exported or _export_folder(framework, files) / _GRAPH
    if not graph.exists():
        raise HarnessError(f"{files.path}: its export left the cache during the run; run it again")
    facts = _FACTS.validate_json(graph.with_name(_FACTS_FILE).read_bytes())
    if facts.layout and not files.layout:  # The framework's word needs no check.
        files = replace(files, layout=facts.layout, images=None)
    return replace(files, exported=graph), facts


def _export_folder(framework: Framework, files: ModelFiles) -> Path:
    if absent := [package for package in framework.packages if not find_spec(package)]:
        raise InputError(
            f"{files.path}: it needs {' and '.join(absent)}; run: pip install 'harness[{framework.extra}]' "
            f"(in a checkout of harness, pip install '.[{framework.extra}]')"
        )
    source, versions = framework.identify(files), [*map(version, framework.packages), __version__]
    folder = cache_dir("checkpoints") / content_key(
        source or str(files.path), files.size, files.free_size, versions
    )
    if source and is_intact(folder):
        return folder
    if not files.make:
        raise NotExported("it is not exported yet")
    with tempfile.TemporaryDirectory() as name, progress(f"Exporting {files.path.name}"):
        scratch, log = Path(name), folder.with_suffix(".log")
        (made := scratch / "export").mkdir()
        options = ChildOptions(environment={"CUDA_VISIBLE_DEVICES": "", **framework.environment(scratch)})
        try:
            facts = run_in_child(
                _export, (framework.export, files, source, made / _GRAPH), log, options=options
            )
        except InputError:
            raise
        except HarnessError as error:
            raise InputError(
                f"{files.path}: it cannot be exported to ONNX: {error}\nThe log is {log}"
            ) from None
        write_bytes(made / _FACTS_FILE, _FACTS.dump_json(facts))
        if not source:
            folder = folder.with_name(content_key(file_digests(sorted(made.iterdir()))))
        if not is_intact(folder):
            with staged_entry(folder) as temporary:
                shutil.move(made, temporary)
        log.unlink()
    return folder


def _export(job: tuple[_Export, ModelFiles, str | None, Path], report: Reporter) -> Facts:
    export, files, source, target = job
    return export(files, source, target)
