"""What users' programs and notebooks import stays where it is. Only ever add to the snapshot."""

import inspect
import re
import shutil
import subprocess
import sys
from importlib import import_module

import pytest

from harness.aliases import ALIASES
from tests.support import ROOT, cli

SNAPSHOT = {
    path: parameters
    for path, *parameters in map(str.split, (ROOT / "tests/data/public-api.txt").read_text().splitlines())
}
"""Each `module:name`, with its parameters. One that ends in = has a default."""


def test_every_name_takes_the_arguments_that_it_took():
    for path, then in SNAPSHOT.items():
        module, name = path.split(":")
        found = getattr(import_module(module), name)
        now = list(inspect.signature(found).parameters.values()) if then else []
        assert [x.name for x in now[: len(then)]] == [x.rstrip("=") for x in then], path
        required = {x.name for x in now if x.default is x.empty}
        assert required <= set(then), path


def test_the_aliases_and_the_manual_hold_nothing_else():
    for alias in ALIASES:
        path = f"harness{'' if alias.startswith(':') else '.'}{alias}"
        assert any(re.match(rf"{re.escape(path)}($|[.:])", known) for known in SNAPSHOT), alias
    rows = re.findall(
        r"^\| `(harness[\w.]*)` \| (.*?) \|", (ROOT / "docs/python.md").read_text(), re.MULTILINE
    )
    listed = {f"{module}:{name}" for module, names in rows for name in re.findall(r"`(\w+)", names)}
    assert len(listed) > 50 and listed <= SNAPSHOT.keys()


def test_an_alias_is_the_object_itself_and_an_unknown_name_fails():
    import harness.detect.kernels

    from harness.tasks.boxes import kernels

    assert harness.detect.kernels.nms_plugin is kernels.nms_plugin
    exec("from harness.detect.kernels import *", starred := {})
    assert starred["yolo_plugin"] is kernels.yolo_plugin
    with pytest.raises(ImportError):
        from harness.detect.kernels import no_plugin  # noqa: F401
    with pytest.raises(ModuleNotFoundError):
        import_module("harness.detect.nothing")


def test_importing_is_lazy_and_changes_no_warning_filter():
    code = """if True:
        import pkgutil, sys, traceback, warnings
        import harness.cli.commands, harness.detect.kernels
        assert not {"numpy", "onnx", "polars", "pydantic"} & set(sys.modules)

        def refusing(function):
            def call(*arguments, **options):
                assert not traceback.extract_stack()[-2].filename.startswith(harness.__path__[0])
                function(*arguments, **options)
            return call

        warnings.filterwarnings = refusing(warnings.filterwarnings)
        warnings.simplefilter = refusing(warnings.simplefilter)
        for module in pkgutil.walk_packages(harness.__path__, "harness."):
            try:
                __import__(module.name)
            except ModuleNotFoundError as error:
                assert error.name in ("cuda", "ray"), error
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_notebooks_of_0_3_0_render_as_they_are(tmp_path):
    folder = shutil.copytree(ROOT / "tests/data/results-v1", tmp_path / "results")
    notebooks = sorted((ROOT / "tests/data/notebooks-0.3.0").glob("*.ipynb"))
    cli("report", folder, *(f"--notebook={path}" for path in notebooks))
    assert len(list(folder.glob("report/*_2.html"))) == len(notebooks) == 6
    figures = {path.stem for path in folder.glob("report/figures/*.png")}
    assert {"accuracy_latency", "latency_batch", "latency_stages", "class_ap", "int8_ranges"} <= figures
