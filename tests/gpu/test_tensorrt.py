import pytest

import harness
from harness.files import cache_dir
from tests.support import small_experiment


def test_engines_score_like_the_cpu(tensorrt, tmp_path):
    common = {"dataset": "shapes", "build": {"optimization_level": 0, "workspace_mib": 512, "jobs": 3}}
    sweep = {"backend": "auto", "precision": ["fp32", "tf32", "fp16"], "batch": [1, 7], "profile": "dynamic"}
    sweep["plugins"] = "attached"
    (cpu,) = harness.run(small_experiment(**common), tmp_path / "cpu", report=False).to_dicts()
    rows = harness.run(small_experiment(sweep=sweep, **common), tmp_path / "gpu", report=False)
    rows = [row for row in rows.to_dicts() if tensorrt.has_tf32 or row["precision"] != "tf32"]
    for row in rows:
        assert (row["status"], row["backend"], row["timer"]) == ("ok", "tensorrt", "cuda_events"), row[
            "error"
        ]
        assert row["ap"] == pytest.approx(cpu["ap"], abs=1e-4 if row["precision"] == "fp32" else 0.003)
        assert (
            min(row[name] for name in ("latency_p50_ms", "network_ms", "postprocess_ms", "end_to_end_ms")) > 0
        )
    assert len({row["engine"] for row in rows}) == len(rows) // 2

    # One more build meets the timing cache that those left, and one meets a damaged cache.
    (timings,) = cache_dir("timing").glob("*.cache")
    for batch in (2, 3):
        again = small_experiment(
            sweep={"backend": "tensorrt", "batch": batch, "plugins": "attached"}, **common
        )
        assert harness.run(again, tmp_path / "gpu", report=False)["ap"][0] == pytest.approx(
            cpu["ap"], abs=1e-4
        )
        timings.write_bytes(b"junk" * 100)
