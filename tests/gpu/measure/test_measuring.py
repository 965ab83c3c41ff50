"""What is recorded with the times, the ways to load the GPU, and ONNX Runtime as the baseline."""

import onnx
import pytest

import harness
from benchmarks.neighbour import busy_neighbour
from harness.backends.probing import probe
from harness.graph.builder import GraphBuilder
from harness.graph.sessions import cuda_session
from harness.results.conditions import read_layer_times
from harness.support.child import run_in_child
from tests.support import small_experiment

TIMING = {"images": 4, "warmup_seconds": 0.1, "seconds": 1}


def on_gpu(out, timing=None, **options):
    sweep = {"backend": "tensorrt", "plugins": "attached", **options.pop("sweep", {})}
    settings = {"timing": TIMING | (timing or {}), "build": {"optimization_level": 0, "jobs": 2}}
    rows = harness.run(small_experiment(sweep=sweep, **settings), out, report=False, **options)
    assert rows.filter(status="failed")["error"].to_list() == []
    return rows.filter(status="ok").to_dicts()


@pytest.fixture(scope="module")
def baseline():
    try:
        return probe("onnxruntime-cuda")
    except harness.HarnessError as error:
        pytest.skip(f"needs ONNX Runtime on an NVIDIA GPU: {error}")


def test_stages_layers_and_conditions_are_recorded(cpp_host, tmp_path):
    for row in on_gpu(tmp_path, sweep={"plugins": ["attached", "engine"]}):
        stages = ("copy_in_ms", "preprocess_ms", "network_ms", "postprocess_ms", "copy_out_ms")
        for name in (*stages, "clock_mhz", "celsius", "engine_mib", "build_s"):
            assert row[name] > 0, name
        assert row["latency_low_ms"] <= row["latency_p50_ms"] <= row["latency_high_ms"]
        times = read_layer_times(tmp_path / "trials" / row["trial"])
        assert {"0_convolutional", "3_shortcut"} <= {name for item in times for name in item.layers}
        assert sum(item.kind == "plugin" for item in times) == (row["plugins"] == "engine")


def test_every_load_gives_the_same_detections(tensorrt, tmp_path):
    rows = on_gpu(tmp_path / "a", {"cuda_graph": [True, False], "streams": [1, 2], "samples": 40})
    rows += on_gpu(tmp_path / "b", {"flush_l2": True, "pace_ms": [0, 2], "samples": 40})
    assert len({row["load"] for row in rows}) == 6
    assert len({(row["ap"], row["engine"]) for row in rows}) == 1


def test_a_second_process_is_flagged_and_the_trial_can_be_redone(tensorrt, tmp_path):
    on_gpu(tmp_path / "built", {"samples": 1})
    with busy_neighbour():
        (row,) = on_gpu(tmp_path / "out")
    assert row["disturbed"] and "another process" in row["note"] and row["joules_per_image"] is None
    assert on_gpu(tmp_path / "out") == [row]
    assert on_gpu(tmp_path / "out", redo_disturbed=True) != [row]


def test_onnxruntime_cuda_scores_like_the_cpu(baseline, tmp_path):
    cpu = harness.run(small_experiment(), tmp_path / "cpu", report=False)["ap"][0]
    sweep = {"backend": "onnxruntime-cuda", "precision": ["fp32", "fp16"], "batch": 3}
    rows = on_gpu(tmp_path / "gpu", {"cuda_graph": [True, False], "samples": 40}, sweep=sweep)
    assert [row["timer"] for row in rows] == ["cuda_events"] * 4
    assert [row["ap"] for row in rows] == pytest.approx([cpu] * 4, abs=0.003)


def open_session(graph, report):
    cuda_session(graph, 1)


def test_onnxruntime_cuda_leaves_nothing_to_the_cpu(baseline):
    graph = GraphBuilder((2, 2, 2))
    graph.add_output(graph.add("Hardmax", graph.input))  # The CUDA provider has no kernel for it.
    onnx.checker.check_model(graph.model)
    with pytest.raises(harness.HarnessError, match="cannot run all of the graph on the GPU"):
        run_in_child(open_session, graph.model.SerializeToString())
