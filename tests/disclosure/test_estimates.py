from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import kstest, mannwhitneyu

from benchmarks import audit
from rifl.disclosure.description import patient_flow
from rifl.disclosure.estimates import protect, protect_null_covariance, protect_terms, protect_test
from rifl.disclosure.minimums import Minimums
from rifl.disclosure.noise import Noise
from rifl.disclosure.protection import Protection
from rifl.method import NOISE_MARGIN
from rifl.models.families import FAMILIES
from rifl.models.influence import Influence, ScoreTest
from rifl.models.sample import Sample

NOISE = Noise((b"secret",))
NOISES = [NOISE.about(k) for k in range(2000)]
COV = np.array([[4.0, 0.3], [0.3, 0.25]])


def fit(family, change=lambda x: x, feature="plain"):
    design = audit.Design(family, feature)
    sample = design.sample(design.draw(np.random.default_rng(0), 300))
    return FAMILIES[family].fit(replace(sample, x=change(sample.x)), bias_reduced=True, variance=None)


def information_of(fitted, noise, columns=range(6)):
    return 1 / protect_null_covariance(fitted, columns, noise).diagonal()


def test_exact_answers_are_left_alone():
    fitted = fit("cox")
    coef, cov = protect_terms(fitted, [4, 1], Noise())
    assert coef.tolist() == fitted.coef[[4, 1]].tolist() and cov[0, 1] == fitted.cov[4, 1]
    assert protect_test(test := fitted.hazards_test([1]), Noise()) == test.p
    information = information_of(fitted, Noise())
    assert_allclose(information, 1 / fitted.null_covariance(range(6)).diagonal())


def test_what_is_added_is_normal_with_the_covariance_that_is_stated():
    released = [protect(np.zeros(2), COV, Influence(0.5, 0.0), noise) for noise in NOISES]
    distances = [coef @ np.linalg.solve(cov - COV, coef) for coef, cov in released]
    assert kstest(distances, "chi2", (2,)).pvalue > 0.01
    assert_allclose(
        np.mean([cov for _, cov in released], axis=0), (1 + NOISE_MARGIN * 0.5**2) * COV, rtol=0.03
    )


def test_patients_influences_may_come_as_an_array():
    by_patient = np.array([[0.1, 0.2], [0.0, 0.01]]) @ np.linalg.cholesky(COV).T
    from_array, from_size = (
        protect(np.ones(2), COV, i, NOISE) for i in (by_patient, Influence(0.05**0.5, 0.05))
    )
    assert_allclose(from_array[0], from_size[0])
    assert_allclose(from_array[1], from_size[1])


@pytest.mark.parametrize("family", FAMILIES)
@pytest.mark.parametrize("feature", ["plain", "clusters"])
def test_rescaling_a_covariate_gains_nothing(family, feature):
    units, columns = np.array([1, 1e6, 1, 3, 1e-7, 1]), [4, 0, 1]
    plain, rescaled = fit(family, feature=feature), fit(family, lambda x: (x + 5) * units, feature)
    (coef, cov), (other_coef, other_cov) = (protect_terms(f, columns, NOISE) for f in (plain, rescaled))
    assert (coef != plain.coef[columns]).all()
    assert_allclose(other_coef * units[columns], coef, rtol=1e-5)
    assert_allclose(other_cov * np.outer(units, units)[np.ix_(columns, columns)], cov, rtol=1e-5)
    information, other = (information_of(f, NOISE) for f in (plain, rescaled))
    assert_allclose(other / units**2, information, rtol=1e-5)
    if family == "cox":
        assert_allclose(*(protect_test(f.hazards_test(columns), NOISE) for f in (plain, rescaled)), rtol=1e-5)


def test_information_has_one_noise_wherever_the_terms_stand():
    plain, reordered = fit("logistic"), fit("logistic", lambda x: x[:, ::-1])
    assert_allclose(information_of(reordered, NOISE, [5, 4]), information_of(plain, NOISE, [0, 1]))


def test_noisy_information_is_unbiased():
    fitted = fit("poisson")
    exact = information_of(fitted, Noise())
    ratios = np.array([information_of(fitted, noise) / exact for noise in NOISES[:500]])
    assert_allclose(ratios.mean(axis=0), 1, atol=0.01)
    assert (ratios.std(axis=0) > 0.01).all()


@pytest.mark.parametrize("family", FAMILIES)
def test_a_collinear_column_spoils_no_other(family):
    wider, plain = fit(family, lambda x: np.column_stack([x, 2 * x[:, 5], np.ones(300)])), fit(family)
    assert_allclose(*(information_of(f, NOISE, range(5)) for f in (wider, plain)))
    assert_allclose(protect_terms(wider, [0], NOISE)[0], protect_terms(plain, [0], NOISE)[0], rtol=0.01)


@pytest.mark.parametrize("df", [1, 4])
def test_a_protected_p_value_stays_uniform(df):
    tests = [ScoreTest(s, df, 0.8) for s in np.random.default_rng(0).chisquare(df, 20_000)]
    p_values = [protect_test(test, NOISE.about(k)) for k, test in enumerate(tests)]
    assert kstest(p_values, "uniform").pvalue > 0.01
    assert 0.2 < np.corrcoef(p_values, [test.p for test in tests])[0, 1] < 0.8


@pytest.mark.parametrize("family", FAMILIES)
def test_the_audit_cannot_tell_one_patients_outcome(family):
    design, change = audit.Design(family, "plain"), "one outcome changes"
    found = audit.audit(design, ["treated=1"], change, 400, 300, np.random.default_rng(0), audit.in_memory)
    assert audit.holds(found, design, "one target", change, 400), found


def test_the_audit_can_tell_it_from_exact_answers():
    def exact(design, tables, targets, rng):
        return audit.in_memory(design, tables, targets, None)

    design, rng = audit.Design("logistic", "plain"), np.random.default_rng(0)
    assert audit.audit(design, ["treated=1"], "one outcome changes", 400, 30, rng, exact).areas["coef"] == 1


def test_a_robust_covariance_does_not_point_at_an_extreme_patient():
    """In the metric of the covariance without them, their covariates would be its leading direction."""
    rng, extreme, alignments = np.random.default_rng(0), np.array([2.5, -2.5, 2.5, 2.5, -2.5, 2.5]), []
    for _ in range(40):
        x, y = rng.standard_normal((400, 6)), rng.standard_normal(400)
        without = FAMILIES["gaussian"].fit(Sample(x, y), variance="robust").cov
        joined = FAMILIES["gaussian"].fit(Sample(np.vstack([x, extreme]), np.append(y, 5)), variance="robust")
        released = protect_terms(joined, range(6), Noise((rng.bytes(32),)))[1]
        whiten = np.linalg.inv(np.linalg.cholesky(without))
        leading = (np.linalg.eigh(whiten @ cov @ whiten.T)[1][:, -1] for cov in (joined.cov, released))
        alignments.append([abs(axis @ extreme) / np.linalg.norm(extreme) for axis in leading])
        assert np.linalg.eigvalsh(released - joined.cov).min() > 0
    exact, protected = np.mean(alignments, axis=0)
    assert exact > 0.9 and protected < 0.45  # a random direction gives 0.34


@pytest.mark.parametrize("events", [0, 1])
def test_a_variance_does_not_count_the_few_events_of_a_group(events):
    rng = np.random.default_rng(1)
    x, y = np.column_stack([np.arange(400) < 40, rng.normal(size=400)]), 1.0 * (rng.random(400) < 0.25)
    variances = []
    for count in (events, events + 1):
        y[:40] = np.arange(40) < count
        fitted = FAMILIES["logistic"].fit(Sample(x, y), bias_reduced=True)
        variances.append([protect_terms(fitted, [0], NOISE.about(count, k))[1].item() for k in range(400)])
    assert mannwhitneyu(*variances).statistic / 400**2 < 0.88


def test_noise_does_not_blame_missing_values_where_there_are_none():
    flows = [patient_flow(None, 0, 20, Protection(Minimums(), noise)) for noise in NOISES]
    assert max(flow.missing for flow in flows) > 5 and not any(flow.heavy_loss for flow in flows)
