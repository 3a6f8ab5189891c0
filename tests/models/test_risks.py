from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rifl.models.grid import Grid
from rifl.models.risks import estimate_risks
from rifl.models.sample import Sample
from tests.models.reference import PATIENTS, R, codes, sample

GRID, ARM = Grid(tuple(map(float, R["grid"])), float(R["horizon"])), codes("arm")
WEIGHTS = PATIENTS["weight"].copy()


def one_arm(time, status, grid):
    status = np.array(status)
    patients = Sample(
        np.empty((len(time), 0)), 1.0 * (status == 1), np.array(time, float), competing=status == 2
    )
    return estimate_risks(patients, np.zeros(len(time), int), 1, grid)


@pytest.mark.parametrize("unit", [1, 4, 0.25])  # in units of four days, the tied times need no sorting
@pytest.mark.parametrize("case", R["curves"], ids=lambda case: str([*case.values()][:3]))
def test_they_equal_survfit_and_cuminc(case, unit):
    patients = sample(case["time"], weights=WEIGHTS if case["weighted"] else None)
    patients = replace(patients, time=patients.time / unit, competing=patients.competing & case["competing"])
    risks = estimate_risks(patients, ARM, 2, Grid(tuple(t / unit for t in GRID.times), GRID.horizon / unit))
    values, errors = risks.values.reshape(2, -1), np.sqrt(risks.cov.diagonal()).reshape(2, -1)
    for arm, theirs in enumerate(case["arms"]):
        assert_allclose(values[arm], [*theirs["risk"], theirs["time_lost"] / unit])
        assert_allclose(values[arm, :-1], theirs.get("cuminc", theirs["risk"]))
        assert_allclose(errors[arm, :-1], theirs["se"])
        assert risks.arms[arm].at_risk[1:].tolist() == theirs["at_risk"]
        if "greenwood" in theirs:
            assert_allclose(errors[arm, :-1], theirs["greenwood"])
            ours = GRID.horizon - values[arm, -1] * unit, errors[arm, -1] * unit
            assert_allclose(ours, theirs["restricted_mean"])


def test_six_rows_by_hand():
    risks = one_arm([1, 2, 2, 3, 4, 5], [1, 2, 0, 1, 0, 1], Grid((2.0, 4.0), 4.0))
    assert_allclose(risks.values, [1 / 6, 1 / 6 + 2 / 9, 3 / 6 + 2 / 9])
    assert risks.arms[0].at_risk.tolist() == [6, 5, 2]


@pytest.mark.parametrize("unit", [1, 4])
def test_a_rows_influence_is_what_its_weight_does(unit):
    whole = sample(weights=WEIGHTS, cluster=codes("ward"))
    whole = replace(whole, time=whole.time / unit)
    risks = estimate_risks(whole, ARM, 2, GRID)
    heavier = (replace(whole, weights=WEIGHTS * (1 + 1e-6 * row), cluster=None) for row in np.eye(300))
    moves = np.array([estimate_risks(each, ARM, 2, GRID).values - risks.values for each in heavier]) / 1e-6
    assert_allclose(risks.influence(), moves, atol=1e-6)
    by_ward = np.eye(30)[whole.cluster].T @ moves
    assert_allclose(risks.cov, by_ward.T @ by_ward * (30 / 28) ** 2, atol=1e-5)


def test_a_binary_outcome_gives_proportions_and_an_empty_arm_zeros():
    risks = estimate_risks(sample(), ARM * 2, 3, Grid((1e9,)))
    binary = estimate_risks(replace(sample(), time=None, competing=None), ARM * 2, 3, Grid())
    y = PATIENTS["status"][ARM == 1] == 1
    assert_allclose([binary.values[2], binary.cov[2, 2]], [y.mean(), y.var() / len(y)])
    assert risks.values[1] == binary.values[1] == binary.arms[1].effective_size == 0


def test_follow_up_ends_by_censoring_but_not_by_events():
    time, grid = np.arange(1, 41), Grid((20.5, 50.0), 50.0)
    died, lost = one_arm(time, [1] * 40, grid), one_arm(time, [0] * 40, grid)
    assert_allclose(died.values, [0.5, 1, 50 - 20.5])
    assert_allclose(died.arms[0].uncensored, 1)
    assert_allclose(lost.arms[0].uncensored, [1, 21 / 41, 1 / 41])
