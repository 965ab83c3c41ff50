import numpy as np
import pytest

from harness.measure.timing import Pacer, StoppingRule, collect, warm_up


def run(rule, seconds_each):
    """Collect from a sampler whose n-th call returns n and moves a made-up clock on."""
    calls = []

    def sampler():
        calls.append(len(calls))
        return {"latency": [calls[-1]], "network": [0]}

    def clock():
        return len(calls) * seconds_each

    warm_up(sampler, rule.warmup_seconds, clock)
    return collect(sampler, rule, clock)


def test_warm_up_is_discarded():
    samples = run(StoppingRule(warmup_seconds=1, samples=3), 0.25)
    assert samples == {"latency": [5, 6, 7], "network": [0, 0, 0]}


def test_a_warm_gpu_shortens_only_the_warm_up_and_the_default_least_time():
    assert StoppingRule().when_warm() == StoppingRule(warmup_seconds=0.05, min_seconds=0.7)
    assert StoppingRule(min_seconds=5).when_warm().min_seconds == 5


@pytest.mark.parametrize(("seconds", "count"), [(1, 20), (40, 64)])
def test_a_stage_has_a_fortieth_of_the_time_but_the_least_number_of_samples(seconds, count):
    samples = run(StoppingRule(warmup_seconds=0, seconds=seconds).for_stages(), 2**-6)["latency"]
    assert samples == list(range(1, count + 1))


@pytest.mark.parametrize(("seconds_each", "count"), [(2**-10, 100), (0.125, 16), (10, 5)])
def test_sampling_ends_at_the_count_or_the_time_but_not_below_the_minimum(seconds_each, count):
    assert len(run(StoppingRule(samples=100, seconds=2, min_samples=5), seconds_each)["latency"]) == count


def sampled(spread, seconds_each=0.01, **options):
    rng, calls = np.random.default_rng(0), []

    def sampler():
        calls.append(1)
        return {"latency": rng.lognormal(0, spread, 10).tolist()}

    rule = StoppingRule(warmup_seconds=0, **{"seconds": 100, "min_seconds": 0, **options})
    return len(collect(sampler, rule, clock=lambda: len(calls) * seconds_each)["latency"])


def test_sampling_goes_on_until_the_interval_is_tight_or_the_time_is_up():
    assert sampled(0.001) == 500
    assert sampled(0.001, 0.125, min_seconds=10) == 800
    # The median's interval reaches 1.96 * 1.253 * spread / sqrt(n), which is 1% at 5,400 samples.
    assert 2000 <= sampled(0.3) <= 16000
    assert sampled(0.3, tolerance=0.1) == 500
    assert sampled(0.3, 0.125, seconds=10) == 800


def test_a_pacer_keeps_its_rate_and_does_not_catch_up():
    now, starts = [5.0], []
    pacer = Pacer(250, lambda: now[0], lambda seconds: now.__setitem__(0, now[0] + seconds))
    for work in (0.125, 0.125, 1, 0.125, 0):
        pacer.wait()
        starts.append(now[0])
        now[0] += work
    assert starts == [5, 5.25, 5.5, 6.5, 6.75]


def test_a_median_in_the_gap_between_inputs_does_not_hold_sampling_up():
    def count(spread, inputs):
        rng, calls = np.random.default_rng(0), []

        def sampler():
            calls.append(1)
            return {"latency": (np.tile([2.0, 2.2, 2.6, 3.0], 5) * rng.lognormal(0, spread, 20)).tolist()}

        rule = StoppingRule(seconds=100, min_seconds=0)
        return len(collect(sampler, rule, lambda: len(calls), inputs=inputs)["latency"])

    assert (count(0.005, inputs=4), count(0.005, inputs=1), count(0.3, inputs=4)) == (500, 2000, 2000)
