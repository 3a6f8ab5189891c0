from dataclasses import replace

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy.optimize import minimize

from rifl.errors import FitError
from rifl.models import pilot
from rifl.models.families import FAMILIES
from rifl.models.sample import Sample

PEERS = {
    "logistic": sm.families.Binomial(),
    "poisson": sm.families.Poisson(),
    "risk_ratio": sm.families.Poisson(),
    "gaussian": sm.families.Gaussian(),
}


def draw(family, n=300, seed=0):
    rng = np.random.default_rng(seed)
    x = np.column_stack([rng.random(n) < 0.4, rng.normal(size=n), rng.normal(60, 10, n)])
    offset = rng.uniform(-0.5, 0.5, n)
    eta = x @ [0.5, -0.4, 0.01] + offset - 1
    outcomes = {"poisson": rng.poisson(np.exp(eta)), "gaussian": eta + rng.normal(size=n) * (1 + x[:, 0])}
    return Sample(x, outcomes.get(family, rng.logistic(size=n) < eta).astype(float), offset=offset)


def peer(sample, family, **options):
    x = sm.add_constant(sample.x)
    model = sm.GLM(sample.y, x, PEERS[family], offset=sample.offset, var_weights=sample.weights)
    return model.fit(tol=1e-13, **options)


def table(exposed, unexposed):
    """Each arm is (events, patients)."""
    y = np.concatenate([np.arange(n) < events for events, n in (exposed, unexposed)])
    return Sample(np.repeat([1.0, 0.0], [exposed[1], unexposed[1]])[:, None], y.astype(float))


@pytest.mark.parametrize("family", PEERS)
@pytest.mark.parametrize("n", [300, 9000])
@pytest.mark.parametrize("weighted", [False, True])
def test_maximum_likelihood_equals_statsmodels(family, n, weighted):
    sample = draw(family, n)
    if weighted:
        sample = replace(sample, weights=np.random.default_rng(1).uniform(0.2, 5, n))
    for variance, cov_type in (("model", "nonrobust"), ("sandwich", "HC0")):
        ours, theirs = (
            FAMILIES[family].fit(sample, variance=variance),
            peer(sample, family, cov_type=cov_type),
        )
        assert_allclose([ours.intercept, *ours.coef], theirs.params, rtol=1e-7)
        assert_allclose(ours.cov, theirs.cov_params()[1:, 1:], rtol=1e-4, atol=1e-10)


@pytest.mark.parametrize("family", PEERS)
def test_clustered_sandwich_equals_statsmodels(family):
    sample = replace(draw(family), cluster=np.random.default_rng(1).integers(40, size=300))
    theirs = peer(
        sample, family, cov_type="cluster", cov_kwds={"groups": sample.cluster, "use_correction": False}
    )
    assert_allclose(
        FAMILIES[family].fit(sample, variance="sandwich").cov, theirs.cov_params()[1:, 1:], rtol=1e-4
    )


def test_the_default_is_hc3_at_a_large_site():
    sample = replace(draw("gaussian", 20_000), offset=None)
    hc3 = sm.OLS(sample.y, sm.add_constant(sample.x)).fit(cov_type="HC3").cov_params()[1:, 1:]
    assert_allclose(FAMILIES["gaussian"].fit(sample, variance=None).cov.diagonal(), hc3.diagonal(), rtol=1e-3)


def test_the_default_for_clusters_is_the_jackknife():
    sample = replace(draw("gaussian", 3000), offset=None, cluster=np.arange(3000) % 23)
    whole = FAMILIES["gaussian"].fit(sample, variance=None)
    moves = [
        FAMILIES["gaussian"].fit(sample.take(np.flatnonzero(sample.cluster != g))).coef - whole.coef
        for g in range(23)
    ]
    assert_allclose(whole.cov, np.transpose(moves) @ moves, rtol=1e-5)


def test_repeated_rows_of_a_patient_add_no_precision():
    sample = draw("logistic", 2000)
    doubled = replace(sample, patient=np.arange(2000)).take(np.repeat(np.arange(2000), 2))
    once, twice = (FAMILIES["logistic"].fit(each, variance=None).cov.diagonal() for each in (sample, doubled))
    assert_allclose(twice, once, rtol=0.1)


def test_risk_ratio_of_a_table():
    ours = FAMILIES["risk_ratio"].fit(table((30, 100), (12, 80)), variance="sandwich")
    assert_allclose(ours.coef, np.log(0.3 / 0.15))
    assert_allclose(ours.cov, 1 / 30 - 1 / 100 + 1 / 12 - 1 / 80, rtol=1e-5)


@pytest.mark.parametrize("events", [0, 3, 20])
def test_bias_reduction_adds_a_half_to_each_cell(events):
    sample, a, b = table((events, 20), (7, 50)), events + 0.5, 20.5 - events
    assert_allclose(
        FAMILIES["logistic"].fit(sample, bias_reduced=True).coef, np.log(a / b / (7.5 / 43.5)), atol=1e-6
    )
    assert_allclose(
        FAMILIES["poisson"].fit(sample, bias_reduced=True).coef, np.log(a / 20 / (7.5 / 50)), atol=1e-6
    )


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_bias_reduction_maximises_the_penalised_likelihood(family):
    sample = draw(family, 40)
    x = sm.add_constant(sample.x - sample.x.mean(axis=0))
    model = sm.GLM(sample.y, x, PEERS[family], offset=sample.offset)

    def loss(coef):
        return -model.loglike(coef) - np.linalg.slogdet(-model.hessian(coef))[1] / 2

    assert_allclose(
        FAMILIES[family].fit(sample, bias_reduced=True).coef, minimize(loss, np.zeros(4)).x[1:], atol=1e-4
    )


def test_an_arm_without_events_keeps_an_honest_variance():
    assert FAMILIES["poisson"].fit(table((0, 20), (9, 80)), bias_reduced=True, variance=None).cov[0, 0] > 2


def test_the_scale_of_sampling_weights_plays_no_part():
    sample, weights = draw("logistic", 60), np.random.default_rng(1).uniform(0.5, 2, 60)
    small, large = (
        FAMILIES["logistic"].fit(replace(sample, weights=k * weights), bias_reduced=True, variance=None)
        for k in (1, 500)
    )
    assert_allclose(small.coef, large.coef)
    assert_allclose(small.cov, large.cov)


@pytest.mark.parametrize("family", ["logistic", "poisson"])
@pytest.mark.parametrize("variance", ["model", "sandwich"])
def test_separation_leaves_the_limit_fit(family, variance):
    sample = draw(family)
    sample.y[sample.x[:, 0] == 1] = 0
    ours = FAMILIES[family].fit(sample, variance=variance)
    rest = sample.take(np.flatnonzero(sample.x[:, 0] == 0))
    limit = FAMILIES[family].fit(replace(rest, x=rest.x[:, 1:]), variance=variance)
    assert ours.separated.tolist() == [True, False, False]
    assert_allclose(ours.coef[1:], limit.coef, rtol=1e-6)
    assert_allclose(ours.cov[1:, 1:], limit.cov, rtol=1e-4)


@pytest.mark.parametrize("seed", range(5))
def test_complete_separation_by_a_sum_leaves_nothing(seed):
    x = draw("logistic", seed=seed).x
    sample = Sample(x, (x[:, 1] + x[:, 2] / 10 > 6).astype(float))
    assert not FAMILIES["logistic"].fit(sample).estimable.any()
    assert FAMILIES["logistic"].fit(sample, bias_reduced=True).estimable.all()


def test_a_strong_rare_effect_is_not_taken_for_separation():
    ours = FAMILIES["logistic"].fit(table((5, 6), (10, 50_000)))
    assert ours.estimable.all()
    assert_allclose(ours.coef, np.log(5 / (10 / 49_990)), rtol=1e-6)


@pytest.mark.parametrize("family", PEERS)
@pytest.mark.parametrize("default", [False, True])
def test_units_and_redundant_columns_change_nothing_else(family, default):
    options = {"bias_reduced": True, "variance": None} if default else {}
    sample, units = draw(family), np.array([1e-9, 1e9, 1])
    x = np.column_stack([sample.x * units + [0, 1e13, 0], 3 * sample.x[:, 2] + 1, np.full(300, 0.1)])
    plain, awkward = (
        FAMILIES[family].fit(sample, **options),
        FAMILIES[family].fit(replace(sample, x=x), **options),
    )
    assert awkward.collinear.tolist() == [False, False, True, True, True]
    assert_allclose(awkward.coef[:2] * units[:2], plain.coef[:2], rtol=1e-6)
    assert_allclose(awkward.cov.diagonal()[:2] * units[:2] ** 2, plain.cov.diagonal()[:2], rtol=1e-5)


@pytest.mark.parametrize("fault", [None, "unseen level", "separation", "outlier"])
def test_a_pilot_fit_changes_no_result(monkeypatch, fault):
    sample = draw("poisson", 6000)
    if fault == "unseen level":
        sample.x[:: pilot.PILOT_STRIDE, 0] = 0
    elif fault == "separation":
        sample.y[sample.x[:, 0] == 1] = 0
    elif fault == "outlier":
        sample.x[1, 1] = -5000
    cold = FAMILIES["poisson"].fit(sample)
    monkeypatch.setattr(pilot, "PILOT_FROM", 0)
    warm = FAMILIES["poisson"].fit(sample)
    assert (warm.estimable == cold.estimable).all()
    assert_allclose(warm.coef[cold.estimable], cold.coef[cold.estimable], rtol=1e-6)


def test_a_nearly_exact_fit_keeps_its_variance():
    x = draw("gaussian").x
    y = x @ [1, 2, 3] + np.random.default_rng(1).normal(0, 1e-6, 300)
    assert_allclose(
        FAMILIES["gaussian"].fit(Sample(x, y)).cov,
        peer(Sample(x, y), "gaussian").cov_params()[1:, 1:],
        rtol=1e-4,
    )


@pytest.mark.parametrize(
    ("family", "change", "reason"),
    [
        ("logistic", lambda s: s.take(np.s_[:0]), "too_few_patients"),
        ("logistic", lambda s: replace(s, y=np.ones(300)), "too_few_events"),
        ("poisson", lambda s: replace(s, y=np.zeros(300)), "too_few_events"),
        ("poisson", lambda s: replace(s, x=s.x * 1e200), "not_converged"),
        ("gaussian", lambda s: replace(s, y=s.y * 1e200), "not_converged"),
        ("gaussian", lambda s: replace(s, y=s.x[:, 1] + s.offset), "collinear"),
        ("gaussian", lambda s: replace(s, cluster=np.arange(300) % 3), "too_many_terms"),
    ],
)
def test_refusals(family, change, reason):
    with pytest.raises(FitError) as refusal:
        FAMILIES[family].fit(change(draw(family)), variance=None)
    assert refusal.value.reason == reason


def test_a_fit_that_stops_early_is_refused(monkeypatch):
    monkeypatch.setattr("rifl.models.newton.ITERATIONS", 2)
    with pytest.raises(FitError, match="did not converge"):
        FAMILIES["logistic"].fit(draw("logistic"))


@pytest.mark.parametrize("family", ["poisson", "gaussian"])
def test_threads_change_no_result(monkeypatch, family):
    sample = draw(family, 6000)
    alone = FAMILIES[family].fit(sample, bias_reduced=True, variance="robust")
    monkeypatch.setattr("rifl.models.blocks.SHARED_ROWS", 100)
    shared = FAMILIES[family].fit(sample, bias_reduced=True, variance="robust")
    assert_allclose(shared.coef, alone.coef, rtol=1e-9)
    assert_allclose(shared.cov, alone.cov, rtol=1e-7)
