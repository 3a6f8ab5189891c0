from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import approx_fprime
from scipy.stats import kstest

from rifl.errors import FitError
from rifl.models.families import FAMILIES
from rifl.models.fine_gray import FineGrayLikelihood
from rifl.simulation.hospital import SimulatedPopulation
from tests.models.reference import HERE, PATIENTS, R, codes, sample
from tests.paper.offline import drafts, study_of

fit = FAMILIES["fine_gray"].fit
WEIGHTS = PATIENTS["weight"].copy()


@pytest.mark.parametrize("time", ["time", "day"])
def test_it_equals_crr(time):
    ours, theirs = fit(sample(time), variance="sandwich"), R["fine_gray"][time]
    assert_allclose(ours.coef, theirs["coef"], rtol=1e-6)
    assert_allclose(ours.cov, theirs["cov"], rtol=1e-5)
    assert_allclose(fit(sample(time), variance="model").cov, theirs["inverse"], rtol=1e-5)


def test_a_weight_is_a_cluster_of_copies():
    copies = replace(sample(), cluster=np.arange(300)).take(np.arange(300).repeat(codes("weight")))
    weighted, clustered = (fit(each, variance="sandwich") for each in (sample(weights=WEIGHTS), copies))
    assert_allclose(weighted.coef, R["fine_gray"]["repeated"]["coef"], rtol=1e-6)
    assert_allclose(weighted.cov, clustered.cov, rtol=1e-6)


def test_strata_equal_r_on_expanded_rows():
    ours = fit(sample("time", strata=codes("centre")))
    assert_allclose(ours.coef, R["fine_gray"]["stratified"]["coef"], rtol=1e-6)


def test_a_stratum_that_copies_another_halves_the_variance():
    twice = replace(sample().take(np.tile(np.arange(300), 2)), strata=np.arange(600) // 300 * 2)
    assert_allclose(fit(twice, variance="sandwich").cov * 2, R["fine_gray"]["day"]["cov"], rtol=1e-5)


def test_an_offset_shifts_its_coefficient():
    plain, shifted = (fit(sample(offset=k * PATIENTS["age"]), variance="sandwich") for k in (0, 0.7))
    assert_allclose(shifted.coef, plain.coef - [0, 0.7, 0], rtol=1e-6)
    assert_allclose(shifted.cov, plain.cov, rtol=1e-5)


def test_without_censoring_it_is_cox_with_competing_rows_at_risk_to_the_end():
    whole = sample(strata=codes("centre")).take(np.flatnonzero(PATIENTS["status"] > 0))
    kept = replace(whole, time=np.where(whole.competing, 1e4, whole.time))
    ours = fit(whole, bias_reduced=True, variance="robust")
    cox = FAMILIES["cox"].fit(kept, bias_reduced=True, variance="robust", efron=False)
    assert_allclose(ours.coef, cox.coef, rtol=1e-6)
    assert_allclose(ours.cov, cox.cov, rtol=1e-6)


def test_firths_gradient_is_that_of_the_log_determinant():
    model, coef = (
        FineGrayLikelihood(sample(weights=WEIGHTS, strata=codes("centre"))),
        np.array([0.3, -0.2, 0.1]),
    )
    expected = approx_fprime(coef, lambda b: np.linalg.slogdet(model.at(b).information)[1] / 2, 1e-7)
    assert_allclose(
        model.penalty_gradient(coef, np.linalg.inv(model.at(coef).information)), expected, atol=1e-5
    )


def test_a_rows_influence_is_what_its_weight_does():
    whole = sample("time", weights=WEIGHTS, strata=codes("centre") % 2)
    fitted = fit(whole)
    influence = fitted.diagnostics.row_influence(np.eye(3))(np.s_[:]).actual.T
    for at, row in list(enumerate(fitted.diagnostics.order))[::10]:
        heavier = replace(whole, weights=WEIGHTS * np.where(np.arange(300) == row, 1.001, 1))
        assert_allclose((fit(heavier).coef - fitted.coef) / 0.001, influence[at], atol=3e-4)


def test_the_default_covers_at_a_small_site_and_its_hazards_test_holds_its_level():
    rng, slopes = np.random.default_rng(0), np.array([0.7, -0.4])
    population = SimulatedPopulation("fine_gray", exposed=0.3, event_rate=0.3)
    fits = [fit(population.draw(rng, 80, slopes), bias_reduced=True, variance=None) for _ in range(400)]
    errors = np.array([(f.coef[0] - slopes[0]) / f.cov[0, 0] ** 0.5 for f in fits])
    assert np.mean(np.abs(errors) < 1.96) > 0.93 and abs(errors.mean()) < 0.15
    assert kstest([f.hazards_test([0]).p for f in fits], "uniform").statistic < 0.1


def test_delayed_entry_is_refused():
    with pytest.raises(FitError, match="cannot take delayed entry"):
        fit(sample(entry=np.zeros(300)))


def test_a_study_file_gives_crrs_answer():
    outcome = {"column": "status", "time": "day", "competing_value": "2"}
    covariates = [{"column": "arm", "levels": ["0", "1"]}, {"column": "age"}, {"column": "score"}]
    model = {"family": "fine_gray", "outcome": outcome, "covariates": covariates}
    study = study_of(model=model | {"estimator": "ml", "variance": "sandwich"})
    (draft,) = drafts(study, HERE / "survival.csv", exact=True)
    assert_allclose(draft.reply.summary.coef, R["fine_gray"]["day"]["coef"], rtol=1e-6)
    assert_allclose(draft.reply.summary.cov, R["fine_gray"]["day"]["cov"], rtol=1e-5)
