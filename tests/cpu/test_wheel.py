import json
import subprocess
import sys
import zipfile

from tests.support import ROOT, SHAPES_CFG, cli


def test_quickstart_from_a_wheel_outside_the_checkout(tmp_path, monkeypatch, empty_cache):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=ROOT, check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path / "site")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"))
    where = subprocess.check_output(
        [sys.executable, "-c", "import harness; print(harness.__file__)"], cwd=tmp_path
    )
    assert where.decode().startswith(str(tmp_path / "site"))
    assert (tmp_path / "site/harness/shipped/plugins/select.cuh").exists()

    cli("init", ".", cwd=tmp_path)
    cli("run", "experiments/quickstart.yaml", cwd=tmp_path)
    rows = json.loads(cli("show", "results/quickstart", "--format", "json", cwd=tmp_path).stdout)
    assert len(rows) >= 4 and all(row["ap50"] >= 0.8 for row in rows)
    assert (tmp_path / "results/quickstart/report/index.html").exists()
    assert SHAPES_CFG.with_suffix(".weights").stat().st_size < 500_000
