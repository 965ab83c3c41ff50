import pytest

from harness.measure.timing import StoppingRule, collect


def run(rule, seconds_each):
    """Collect from a sampler whose n-th call returns n and moves a made-up clock on."""
    calls = []

    def sampler():
        calls.append(len(calls))
        return {"latency": [calls[-1]], "network": [0]}

    return collect(sampler, rule, clock=lambda: len(calls) * seconds_each)


def test_warm_up_is_discarded():
    samples = run(StoppingRule(warmup_seconds=1, samples=3), 0.25)
    assert samples == {"latency": [5, 6, 7], "network": [0, 0, 0]}


@pytest.mark.parametrize(("seconds_each", "count"), [(2**-10, 100), (0.125, 16), (10, 5)])
def test_sampling_ends_at_the_count_or_the_time_but_not_below_the_minimum(seconds_each, count):
    assert len(run(StoppingRule(samples=100, seconds=2, min_samples=5), seconds_each)["latency"]) == count
