import numpy as np
import pytest

from rifl.errors import InputError
from rifl.inference.inputs import Outputs
from rifl.inference.planning import forecast
from tests.inference.consortia import first, one_term

SIZES = np.array([40, 60, 80, 150, 200, 300, 700, 900, 2000])


def test_the_forecast_is_what_simulated_results_give():
    planned, random = forecast(SIZES, sd=3, exposed_share=0.25), np.random.default_rng(1)
    errors = 3 * np.sqrt(1 / (0.25 * SIZES) + 1 / (0.75 * SIZES))
    outputs = Outputs(resamples=0, curve=False, comparators=False, diagnostics=False)
    ladders = [
        first(one_term(random.normal(0, errors), errors, sizes=SIZES, weights=SIZES), outputs).ladder
        for _ in range(500)
    ]
    for expected, found in zip(planned.rungs, zip(*ladders, strict=True), strict=True):
        intervals = [rung.interval for rung in found if rung.interval]
        assert expected.name == found[0].name
        assert expected.length == pytest.approx(np.mean([i.upper - i.lower for i in intervals]), rel=0.05)
        power = sum(interval.lower + expected.detectable_effect > 0 for interval in intervals) / len(found)
        assert power == pytest.approx(0.8, abs=0.06)


@pytest.mark.parametrize(
    ("outcome", "variance"),
    [
        ({"event_rate": 0.2}, 2 / 30 + 2 / 120),
        ({"event_rate": 0.2, "measure": "hazard ratio"}, 2 / 30),
        ({"event_rate": 0.2, "measure": "risk ratio"}, 2 / 30 - 2 / 150),
        ({"event_rate": 0.2, "measure": "difference"}, 2 * 0.16 / 150),
        ({}, 1),
    ],
)
def test_the_scale_is_that_of_the_textbook_variance(outcome, variance):
    planned = forecast([100] * 3, **outcome)
    assert planned.pooled_se**2 == pytest.approx(variance)
    assert planned.rungs[-1].times_pooling == pytest.approx(2.004654 / 1.959964, rel=1e-5)


@pytest.mark.parametrize(
    ("sizes", "options", "cause"),
    [
        ([10, 10], {}, "2 site sizes"),
        ([10, 10, 0], {}, "size is 0"),
        ([10, 10, 2.5], {}, "whole number"),
        ([10] * 3, {"event_rate": 20}, "event_rate is 20"),
        ([10] * 3, {"sd": 0}, "sd is 0"),
        ([10] * 3, {"sd": 1, "event_rate": 0.2}, "not both"),
        ([10] * 3, {"measure": "odds ratio"}, "Give event_rate"),
        ([10] * 3, {"alpha": 0.95}, "alpha"),
    ],
)
def test_bad_input_names_its_cause(sizes, options, cause):
    with pytest.raises(InputError, match=cause):
        forecast(sizes, **options)
