import hashlib
import socket
import threading
import zipfile
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

import harness
from harness import InputError
from harness.data import download
from harness.data.download import Download, fetch, fetch_unpacked
from harness.data.scenes import CLASS_NAMES
from harness.models import zoo
from tests.support import SHAPES_CFG, small_experiment


@pytest.fixture
def publish(tmp_path, empty_cache, monkeypatch):
    """Return a function that puts a file on a loopback server."""
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    (site := tmp_path / "site").mkdir()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=site)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()

        def add(name, data):
            (site / name).write_bytes(data)
            return Download(f"http://127.0.0.1:{server.server_port}/{name}", hashlib.sha256(data).hexdigest())

        yield add
        server.shutdown()


def test_a_file_is_downloaded_once(publish, tmp_path):
    file = publish("a.weights", b"abc" * 200_000)
    assert fetch(file).read_bytes() == b"abc" * 200_000
    (tmp_path / "site/a.weights").unlink()
    assert fetch(file).read_bytes() == b"abc" * 200_000


def test_a_damaged_copy_is_replaced(publish):
    file = publish("a.weights", b"abc")
    fetch(file).write_bytes(b"ab")
    assert fetch(file).read_bytes() == b"abc"


def test_a_wrong_or_absent_file_leaves_nothing(publish, tmp_path, empty_cache):
    file = publish("a.weights", b"abc")
    (tmp_path / "site/a.weights").write_bytes(b"<html>")
    with pytest.raises(InputError, match="wrong checksum"):
        fetch(file)
    (tmp_path / "site/a.weights").unlink()
    with pytest.raises(InputError, match="HTTP status 404"):
        fetch(file)
    assert [path.name for path in (empty_cache / "downloads").iterdir() if path.suffix != ".lock"] == []


def test_sources_are_tried_in_turn(publish):
    good, page = publish("a.weights", b"abc"), publish("home.html", b"<html>")
    absent = good.url.replace("a.weights", "gone/a.weights")
    with pytest.raises(
        InputError, match=r"gone/a.weights \(HTTP status 404\) or .*home.html \(wrong checksum"
    ):
        fetch(Download(absent, good.sha256, mirrors=(page.url,)))
    assert fetch(Download(absent, good.sha256, mirrors=(page.url, good.url))).read_bytes() == b"abc"


def test_a_model_that_cannot_be_downloaded_costs_only_its_trials(publish, tmp_path, empty_cache, monkeypatch):
    weights = SHAPES_CFG.with_suffix(".weights").read_bytes()
    monkeypatch.setitem(
        zoo.MODELS, "moved", zoo.ZooModel(SHAPES_CFG, publish("a.weights", weights), CLASS_NAMES)
    )
    (tmp_path / "site/a.weights").write_bytes(b"<html>")
    experiment = small_experiment(models=["moved", "shapes-tiny"], sweep={"batch": [1, 2]})
    rows = harness.run({**experiment, "report": {"notebooks": "comparison"}}, tmp_path / "out")
    assert rows["status"].to_list() == ["failed", "failed", "ok", "ok"]
    assert f"put it in {empty_cache / 'downloads'}" in rows["error"][0]
    (empty_cache / "downloads/a.weights").write_bytes(weights)
    again = harness.run(experiment, tmp_path / "out", report=False)
    assert again.tail(2).equals(rows.tail(2)) and again["ap"][0] == rows["ap"][2]


def test_offline_error_says_what_to_put_where(empty_cache, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        file = Download(
            f"http://127.0.0.1:{closed.getsockname()[1]}/a.cfg", hashlib.sha256(b"abc").hexdigest()
        )
        with pytest.raises(InputError) as caught:
            fetch(file)
        assert all(
            part in str(caught.value) for part in (file.url, str(empty_cache / "downloads"), "HARNESS_DATA")
        )
        (empty_cache / "downloads/a.cfg").write_bytes(b"abc")
        assert fetch(file) == empty_cache / "downloads/a.cfg"


def test_local_copies_come_first(publish, tmp_path, monkeypatch):
    file = publish("a.cfg", b"abc")
    for folder, data in (("edited", b"abd"), ("data/models", b"abc")):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "a.cfg").write_bytes(data)
    monkeypatch.setenv("HARNESS_DATA", f"{tmp_path / 'edited'}:{tmp_path / 'data'}")
    assert fetch(file) == tmp_path / "data/models/a.cfg"


def test_files_and_folders_come_out_of_archives(publish, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("annotations/val.json", "annotations/train.json", "val/1.jpg", "val/2.jpg"):
            archive.writestr(name, name)
    file = publish("a.zip", (tmp_path / "a.zip").read_bytes())
    assert fetch_unpacked(file, "annotations/val.json").read_text() == "annotations/val.json"
    folder = fetch_unpacked(file, "val")
    assert sorted(path.name for path in folder.iterdir()) == ["1.jpg", "2.jpg"]
    assert sorted(path.name for path in folder.parent.iterdir() if path.suffix != ".lock") == [
        "val",
        "val.json",
    ]


def test_checksums_are_those_of_the_published_files(shared, monkeypatch):
    monkeypatch.setenv("HARNESS_DATA", str(shared))
    monkeypatch.setattr(download, "_download", lambda file, target: pytest.fail(f"no local {file.name}"))
    files = [
        file
        for model in zoo.MODELS.values()
        for file in (model.model, model.weights)
        if isinstance(file, Download)
    ]
    for file in files:
        if file.name not in (
            "yolov4.weights",
            "yolov4-tiny.weights",
            "yolov7-tiny.weights",
        ) and not file.name.endswith(".pt"):
            assert shared in fetch(file).parents
    assert (
        zoo.MODELS["yolov3-tiny"].files().path.read_text().split()
        == (shared / "models/yolov3-tiny-mask123.cfg").read_text().split()
    )
