from harness.measure.layers import LayerTime
from harness.results import store
from harness.results.conditions import write_layer_times
from harness.results.rows import load_rows
from tests.folders import made_up_results


def test_an_int8_row_says_when_it_does_not_pay_and_where_its_time_goes(good_and_poor, tmp_path):
    int8, cpu = {"precision": "int8", "calibration": "entropy"}, {"timer": "wall_clock", "batch": 8}
    trials = [
        {"precision": "fp16", "ms": 2, "batch": 1},
        {**int8, "ms": 3, "batch": 1},
        {"precision": "fp16", "ms": 4, "batch": 2},
        {**int8, "ms": 3.5, "batch": 2},
        {**int8, "ms": 9, "batch": 4},
        {"precision": "fp16", "ms": 2, **cpu},
        {**int8, "ms": 3, **cpu},
    ]
    folder = made_up_results(good_and_poor, tmp_path / "made", trials)
    times = [LayerTime(["0_conv"], "compute", "a", 0.9), LayerTime(["1_conv"], "compute", "b", 0.6)]
    times += [LayerTime([], "reformat", "c", 0.5)] * 2 + [LayerTime([], "plugin", "d", 0.5)]
    write_layer_times(store.trial_folder(folder, f"{1:020}"), times)
    first, slow, *others = load_rows(folder)["note"]
    assert {first, *others} == {None}
    assert slow == (
        "shapes-tiny at batch 1: INT8 does not pay, at 3 ms against 2 in FP16. By the profiler, 2 reformats "
        "take 33% of its time, and the slowest layer, 0_conv, 30%."
    )
