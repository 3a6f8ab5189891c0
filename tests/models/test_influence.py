from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import kstest

from benchmarks.audit import FEATURES, Design
from rifl.errors import FitError
from rifl.models.families import FAMILIES
from rifl.models.sample import Sample

AUDITED = [name for name, family in FAMILIES.items() if not family.competing_risks]
DESIGNS = [Design(f, e) for f in AUDITED for e in FEATURES if e != "strata" or f == "cox"]
EVERY = np.eye(6)


def draw(design, n=200, seed=0):
    return design.sample(design.draw(np.random.default_rng(seed), n))


def fit(design, sample):
    return FAMILIES[design.family].fit(sample, bias_reduced=True, variance=None)


@pytest.mark.parametrize("design", DESIGNS, ids=" ".join)
def test_no_patient_moves_the_estimates_much_more_than_the_influence(design):
    sample = draw(design, 120)
    whole, patient = fit(design, sample), np.arange(120) if sample.patient is None else sample.patient
    moves = np.array(
        [fit(design, sample.take(np.flatnonzero(patient != i))).coef - whole.coef for i in range(120)]
    )
    for k in 1, 6:
        greatest = np.linalg.norm(np.linalg.inv(np.linalg.cholesky(whole.cov[:k, :k])) @ moves.T[:k], axis=0)
        assert 0.2 < greatest.max() / whole.influence(EVERY[:k]).estimates < 1.5


def test_logistic_influence_is_what_the_other_outcome_could_do():
    sample = draw(Design("logistic", "plain"), 5000)
    fitted, x = FAMILIES["logistic"].fit(sample), np.column_stack([np.ones(5000), sample.x])
    risk = 1 / (1 + np.exp(-x @ [fitted.intercept, *fitted.coef]))
    cov = np.linalg.inv(x.T * risk * (1 - risk) @ x)
    expected = (np.maximum(risk, 1 - risk) * np.abs(x @ cov[2])).max() / cov[2, 2] ** 0.5
    assert fitted.influence(EVERY[[1]]).estimates == pytest.approx(expected, rel=0.01)


@pytest.mark.parametrize("design", [d for d in DESIGNS if d.feature != "plain"], ids=" ".join)
def test_the_rows_influences_give_the_sandwich(design):
    sample = draw(design, 5000)
    fitted = FAMILIES[design.family].fit(sample, variance="sandwich")
    influence = fitted.diagnostics.row_influence(EVERY)
    totals = np.hstack([b.sum(influence(b.rows).actual) for b in fitted.diagnostics.clusters.batches()])
    assert_allclose(np.diag(totals @ totals.T), fitted.cov.diagonal(), rtol=0.05)


def test_a_patient_moves_a_clustered_covariance_by_more_than_their_square():
    design = Design("logistic", "clusters")
    table = design.draw(np.random.default_rng(0), 1000)
    before = fit(design, design.sample(table))
    found, changes = before.influence(EVERY[:1]), []
    for i in range(100):
        y = np.where(np.arange(1000) == i, 1 - table["y"], table["y"])
        changes.append(abs(fit(design, design.sample(table | {"y": y})).cov[0, 0] / before.cov[0, 0] - 1))
    assert 2 * found.estimates**2 < max(changes) < 1.2 * found.covariance


def test_an_outlier_at_the_centre_counts_for_the_residual_variance():
    sample = draw(Design("gaussian", "plain"))
    sample.x[0], sample.y[0] = sample.x[1:].mean(axis=0), 15
    with_it, without = (FAMILIES["gaussian"].fit(s) for s in (sample, sample.take(np.s_[1:])))
    share = 1 - without.cov[1, 1] / with_it.cov[1, 1]
    assert with_it.influence(EVERY[[1]]).covariance == pytest.approx(share, rel=0.05)


def test_splitting_follow_up_leaves_influence_and_null_covariance_alone():
    split = draw(Design("cox", "several rows"))
    last = np.flatnonzero(np.diff(split.patient, append=-1))
    whole = replace(split.take(last), entry=None, patient=None)
    parts, one = (FAMILIES["cox"].fit(sample) for sample in (split, whole))
    assert parts.influence(EVERY).estimates == pytest.approx(one.influence(EVERY).estimates, rel=0.05)
    assert_allclose(parts.null_covariance(range(6)), one.null_covariance(range(6)))


@pytest.mark.parametrize("design", DESIGNS, ids=" ".join)
def test_skipping_negligible_rows_changes_nothing(design, monkeypatch):
    sample = draw(design, 20_000)
    sample.x[:, 0] *= np.arange(len(sample.y)) < 300  # a rare exposure, whose rows must not be skipped
    whole = fit(design, sample)
    expected = whole.influence(EVERY[:1]).estimates, *whole.diagnostics.null_model.design_influence(EVERY[:1])
    for module in "influence", "null":
        monkeypatch.setattr(f"rifl.models.{module}.LARGE_SAMPLE", 0)
    found = whole.influence(EVERY[:1]).estimates, *whole.diagnostics.null_model.design_influence(EVERY[:1])
    assert_allclose(found, expected)


@pytest.mark.parametrize("family", AUDITED)
@pytest.mark.parametrize("feature", ["plain", "weights", "offset"])
def test_null_covariance_is_the_covariance_when_nothing_has_an_effect(family, feature):
    design, rng = Design(family, feature), np.random.default_rng(1)
    sample = draw(design, 20_000)
    null = replace(sample, x=rng.permutation(sample.x))
    fitted = fit(design, null)
    unit = np.var(null.y - (0 if null.offset is None else null.offset)) if family == "gaussian" else 1
    tolerance = 0.35 if family == "poisson" else 0.15  # the shuffled effects remain as overdispersion
    assert_allclose(fitted.null_covariance(range(6)).diagonal() * unit, fitted.cov.diagonal(), rtol=tolerance)


@pytest.mark.parametrize(
    "design", [d for d in DESIGNS if d.feature in ("plain", "offset", "strata")], ids=" ".join
)
def test_null_covariance_does_not_depend_on_who_had_which_outcome(design):
    sample, order = draw(design), np.random.default_rng(1).permutation(200)
    shuffled = replace(sample, y=sample.y[order], time=None if sample.time is None else sample.time[order])
    assert_allclose(*(fit(design, each).null_covariance([3, 1]) for each in (sample, shuffled)))


def test_dependent_loadings_are_refused():
    design = Design("logistic", "plain")
    with pytest.raises(FitError, match="combinations of the others"):
        fit(design, draw(design)).influence(EVERY[[0, 1]] * [[1], [0]])


@pytest.mark.parametrize("feature", ["weights", "clusters"])
@pytest.mark.parametrize("columns", [[0], [0, 1, 2]])
def test_the_hazards_test_holds_its_level_with_weights_and_clusters(feature, columns):
    rng, cluster, p_values = np.random.default_rng(0), np.arange(300) // 6, []
    for _ in range(400):
        x, failure = rng.normal(size=(300, 3)), rng.exponential(size=300)
        if feature == "clusters":  # pairs of twins in each, so hazards stay proportional
            x, failure = x[::2].repeat(2, axis=0), failure[::2].repeat(2)
        time = failure * np.exp(-x @ [0.4, -0.3, 0])
        extra = {"cluster": cluster} if feature == "clusters" else {"weights": rng.lognormal(0, 0.7, 300)}
        sample = Sample(x, (time < 1).astype(float), time=np.minimum(time, 1), **extra)
        p_values.append(FAMILIES["cox"].fit(sample, variance=None).hazards_test(columns).p)
    assert 0.025 < np.mean(np.less(p_values, 0.05)) < 0.08
    assert kstest(p_values, "uniform").statistic < 0.1


@pytest.mark.parametrize("variance", ["model", "robust"])
def test_the_hazards_test_concerns_only_the_terms_given(variance):
    rng = np.random.default_rng(0)
    x = (rng.random((1000, 2)) < 0.5).astype(float)
    sample = Sample(x, np.ones(1000), time=rng.weibull(1 + x[:, 0]))
    fitted = FAMILIES["cox"].fit(sample, variance=variance)
    drifts, steady = fitted.hazards_test([0]), fitted.hazards_test([1])
    assert drifts.p < 1e-6 < 0.05 < steady.p and drifts.df == steady.df == 1
    assert FAMILIES["gaussian"].fit(replace(sample, y=sample.time)).hazards_test([0]) is None
