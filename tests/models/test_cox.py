from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.stats import chi2
from statsmodels.duration.hazard_regression import PHReg

from rifl.errors import FitError
from rifl.models.cox import PartialLikelihood
from rifl.models.families import FAMILIES
from rifl.models.newton import maximise
from rifl.models.sample import Sample

fit = FAMILIES["cox"].fit
DEFAULT = {"bias_reduced": True, "variance": None}


def draw(n=150, seed=0, *, tied=True, entry=False, strata=False, weights=False):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.random(n) < 0.4, rng.normal(size=n), rng.normal(60, 10, n)])
    failure, censoring = rng.exponential(10 * np.exp(-x @ [0.5, -0.4, 0.01])), rng.exponential(15, n)
    time = np.minimum(failure, censoring)
    time = np.ceil(time) if tied else time
    return Sample(
        x,
        (failure < censoring).astype(float),
        time=time,
        entry=time * rng.random(n) if entry else None,
        strata=rng.integers(3, size=n) if strata else None,
        weights=rng.uniform(0.3, 3, n) if weights else None,
    )


def textbook_loglik(sample, coef, efron):
    weights = np.ones(len(sample.y)) if sample.weights is None else sample.weights
    strata = np.zeros(len(sample.y)) if sample.strata is None else sample.strata
    entry, eta = -np.inf if sample.entry is None else sample.entry, sample.x @ coef
    risk, total = weights * np.exp(eta), (weights * eta) @ sample.y
    for stratum, time in set(zip(strata[sample.y > 0], sample.time[sample.y > 0], strict=True)):
        at_risk = (strata == stratum) & (entry < time) & (time <= sample.time)
        dead = at_risk & (sample.time == time) & (sample.y > 0)
        gone = efron * np.arange(dead.sum()) / dead.sum()
        total -= weights[dead].mean() * np.log(risk[at_risk].sum() - gone * risk[dead].sum()).sum()
    return total


def split(sample, at):
    """Start-stop rows that say the same as the sample."""
    n, late = len(sample.y), np.flatnonzero(sample.time > at)
    rows = replace(sample, entry=np.zeros(n), patient=np.arange(n)).take(np.append(np.arange(n), late))
    rows.time[late], rows.y[late], rows.entry[n:] = at, 0, at
    return rows


def test_six_rows_with_a_closed_form():
    """Therneau and Grambsch's first test data."""
    x, event, time = np.array([[1, 1, 1, 0, 0, 0], [1, 0, 1, 1, 0, 1], [1, 1, 6, 6, 8, 9]], dtype=float)
    sample = Sample(x[:, None], event, time=time)
    assert_allclose(fit(sample, efron=False).coef, np.log((3 + np.sqrt(33)) / 2))
    assert_allclose(fit(sample).coef, np.log(np.roots([-1, 0, 23, 30]).max()))


@pytest.mark.parametrize("ties", ["efron", "breslow"])
@pytest.mark.parametrize("options", [{}, {"tied": False}, {"strata": True}, {"entry": True, "strata": True}])
def test_maximum_likelihood_equals_statsmodels(ties, options):
    sample = replace(draw(**options), offset=np.linspace(0, 1, 150))
    model = PHReg(sample.time, sample.x, sample.y, sample.entry, sample.strata, sample.offset, ties=ties)
    ours, theirs = fit(sample, efron=ties == "efron"), model.fit()
    assert_allclose(ours.coef, theirs.params, rtol=1e-6)
    assert_allclose(ours.cov, theirs.cov_params(), rtol=1e-4)


@pytest.mark.parametrize("efron", [True, False])
def test_weights_strata_and_entry_follow_the_definition(efron):
    sample, coef = draw(entry=True, strata=True, weights=True), np.array([0.3, -0.2, 0.01])
    model = PartialLikelihood(sample, efron=efron)
    point = model.at(coef)
    assert_allclose(
        point.score, approx_fprime(coef, lambda b: textbook_loglik(sample, b, efron), 1e-7), rtol=1e-3
    )
    assert_allclose(point.information, -approx_fprime(coef, lambda b: model.at(b).score, 1e-7), rtol=1e-4)
    penalty = approx_fprime(coef, lambda b: np.linalg.slogdet(model.at(b).information)[1] / 2, 1e-7)
    assert_allclose(model.penalty_gradient(coef, np.linalg.inv(point.information)), penalty, atol=1e-4)


@pytest.mark.parametrize("options", [{}, {"tied": False, "entry": True, "strata": True}])
def test_the_clustered_sandwich_is_the_infinitesimal_jackknife(options):
    # Under Efron's ties, R's residuals depart from these derivatives, so ties here are Breslow's.
    sample = replace(draw(weights=True, **options), cluster=np.arange(150) % 20)

    def refit(scales):
        return fit(replace(sample, weights=sample.weights * scales[sample.cluster]), efron=False).coef

    influence = approx_fprime(np.ones(20), refit, 1e-5)
    assert_allclose(fit(sample, efron=False, variance="sandwich").cov, influence @ influence.T, rtol=1e-3)


def test_efron_residuals_of_six_rows():
    x, event, time = np.array([[1, 1, 1, 0, 0, 0], [1, 0, 1, 1, 0, 1], [1, 1, 6, 6, 8, 9]], dtype=float)
    sample = Sample(x[:, None], event, time=time)
    model, r = fit(sample), np.exp(fit(sample).coef[0])
    # The risk at each step, and the share of it that each row holds; the last death has no rival.
    held = np.array([[r, r, r, 1, 1, 1], [0, 0, r, 1, 1, 1], [0, 0, r / 2, 1 / 2, 1, 1]])
    held /= held.sum(axis=1, keepdims=True)
    died = np.array([[1, 0, 0, 0, 0, 0], [0, 0, 0.5, 0.5, 0, 0], [0, 0, 0.5, 0.5, 0, 0]])
    residuals = ((died - held) * (x - (held @ x)[:, None])).sum(axis=0)
    assert_allclose(fit(sample, variance="sandwich").cov, model.cov**2 * (residuals @ residuals), rtol=1e-6)


@pytest.mark.parametrize("options", [{}, {"variance": "sandwich"}, DEFAULT])
def test_splitting_follow_up_changes_nothing(options):
    sample = draw(strata=True)
    whole, parts = (fit(each, **options) for each in (sample, split(sample, 3)))
    assert_allclose(parts.coef, whole.coef, rtol=1e-6)
    assert_allclose(parts.cov, whole.cov, rtol=1e-5)
    assert_allclose(parts.hazards_test(range(3)).p, whole.hazards_test(range(3)).p, rtol=1e-5)


def test_times_that_differ_by_rounding_are_tied():
    sample = draw()
    noisy = replace(sample, time=sample.time * (1 + 1e-12 * np.random.default_rng(0).random(150)))
    assert_allclose(fit(noisy).coef, fit(sample).coef)


def test_the_hazards_test_is_the_score_test_of_a_drifting_effect():
    sample = draw(80, tied=False)
    ours, times = fit(sample), np.sort(sample.time[sample.y > 0])
    at_risk = sample.time >= times[:, None]
    failed = 1 - np.append(1, np.cumprod(1 - 1 / at_risk.sum(axis=1))[:-1])
    event, row = np.nonzero(at_risk)  # one stratum for each risk set
    x = np.hstack([sample.x[row], sample.x[row] * failed[event, None]])
    died = sample.time[row] == times[event]
    model, null = PHReg(2.0 - died, x, died, strata=event), np.append(ours.coef, np.zeros(3))
    statistic = model.score(null) @ np.linalg.solve(-model.hessian(null), model.score(null))
    assert_allclose(ours.hazards_test(range(3)).p, chi2.sf(statistic, 3), rtol=1e-4)


def test_a_monotone_likelihood_leaves_the_limit_fit():
    sample = draw()
    sample.y[sample.x[:, 0] == 1] = 0
    rest = sample.take(np.flatnonzero(sample.x[:, 0] == 0))
    ours, limit = (
        fit(sample, variance="sandwich"),
        fit(replace(rest, x=rest.x[:, 1:]), variance="sandwich"),
    )
    assert ours.separated.tolist() == [True, False, False]
    assert_allclose(ours.coef[1:], limit.coef, rtol=1e-6)
    assert_allclose(ours.cov[1:, 1:], limit.cov, rtol=1e-4)
    default = fit(sample, bias_reduced=True, variance="robust")
    assert default.estimable.all() and -8 < default.coef[0] < -2 and default.cov[0, 0] > 1


@pytest.mark.parametrize("options", [{}, DEFAULT])
def test_a_column_that_is_constant_within_strata_is_collinear(options):
    sample = draw(strata=True)
    wider = fit(replace(sample, x=np.column_stack([sample.x, sample.strata * 0.1])), **options)
    assert wider.collinear.tolist() == [False, False, False, True]
    assert_allclose(wider.coef[:3], fit(sample, **options).coef, rtol=1e-6)
    alone = fit(replace(sample, x=sample.strata[:, None] * 0.1), **options)
    assert not alone.estimable.any()


def test_the_default_removes_the_bias_that_firth_leaves():
    rng, truth, estimates = np.random.default_rng(0), np.append(1.0, np.zeros(7)), []
    for _ in range(300):
        x = rng.normal(size=(100, 8))
        sample = Sample(x, np.ones(100), time=rng.exponential(np.exp(-x @ truth)))
        firth = maximise(PartialLikelihood(sample, efron=True), firth=True)
        estimates.append((firth.coef[0], fit(sample, **DEFAULT).coef[0]))
    firth_bias, default_bias = np.mean(estimates, axis=0) - 1
    assert firth_bias > 0.04 and abs(default_bias) < 0.025


def test_an_extreme_value_in_one_stratum_does_not_spill_into_the_others():
    sample = draw(strata=True)
    sample.x[0, 1], sample.time[0], sample.y[0], sample.strata[0] = -150, 0.5, 1, 1  # certain to die first
    ours, without = (fit(s, bias_reduced=True, variance="robust") for s in (sample, sample.take(np.s_[1:])))
    assert_allclose(ours.coef, without.coef, rtol=1e-3)
    assert_allclose(ours.cov.diagonal(), without.cov.diagonal(), rtol=1e-3)


def test_refusals():
    sample = draw()
    for broken, reason in (
        (replace(sample, y=np.zeros(150)), "too_few_events"),
        (replace(sample, entry=sample.time - 1e-12), "invalid_time"),
        (replace(sample, time=sample.time - 2), "invalid_time"),
    ):
        with pytest.raises(FitError) as refusal:
            fit(broken)
        assert refusal.value.reason == reason
