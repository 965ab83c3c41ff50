"""Tests are grouped by what they need: `cpu` nothing, `toolchain` NVIDIA's compilers, `gpu` a GPU."""

import gc
import os
from pathlib import Path

import pytest

import harness
from tests.support import ROOT, SHAPES_CFG, small_experiment

SHARED = Path(os.environ.get("HARNESS_TEST_DATA") or ROOT.parent / "shared" / "data")


def pytest_runtest_teardown(nextitem):
    """A test that makes warnings errors must not fail on the garbage of those before it."""
    if nextitem and any(mark.args[0].startswith("error") for mark in nextitem.iter_markers("filterwarnings")):
        gc.collect()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HARNESS_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.delenv("HARNESS_DATA", raising=False)
        yield


@pytest.fixture
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("HARNESS_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real models and COCO images in ../shared/data or HARNESS_TEST_DATA")
    return SHARED


@pytest.fixture
def coco(shared, monkeypatch):
    """The 206-image subset as a `dataset` entry, with the zoo's files at hand."""
    monkeypatch.setenv("HARNESS_DATA", str(shared / "models"))
    return {
        "annotations": str(shared / "coco/annotations/instances_val2017_subset.json"),
        "images": str(shared / "coco/val2017"),
    }


@pytest.fixture(scope="session")
def good_and_poor(tmp_path_factory):
    """A results folder with one model at its own input size, and at one where it does much worse."""
    models = ["shapes-tiny", {"name": "small", "path": SHAPES_CFG, "size": 64}]
    experiment = small_experiment(models=models, dataset={"name": "shapes", "limit": 40})
    harness.run(experiment, folder := tmp_path_factory.mktemp("results"), report=False)
    return folder
