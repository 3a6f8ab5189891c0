import numpy as np
import pytest
from scipy.optimize import brentq
from statsmodels.stats.meta_analysis import combine_effects

from rifl.inference.comparators import vmc
from tests.inference.consortia import consortium, first, one_term


@pytest.mark.parametrize("seed", range(4))
def test_pooling_is_that_of_statsmodels(seed):
    evidence = consortium(seed, 11, off=4)
    target = first(evidence)
    theirs = combine_effects(evidence.estimates[:, 0], evidence.covariances[:, 0, 0], method_re="dl")
    fixed, random = target.comparator("fixed"), target.comparator("dersimonian_laird")
    assert (fixed.estimate, fixed.se) == pytest.approx((theirs.mean_effect_fe, theirs.sd_eff_w_fe))
    assert (random.estimate, random.se) == pytest.approx((theirs.mean_effect_re, theirs.sd_eff_w_re))
    assert (target.heterogeneity.q, target.heterogeneity.i2) == pytest.approx((theirs.q, theirs.i2))


@pytest.mark.parametrize("seed", range(4))
def test_reml_solves_its_score_equation(seed):
    evidence = consortium(seed, 11, off=4, spread=1.5)

    def score(tau2):
        precision = np.diag(1 / (evidence.covariances[:, 0, 0] + tau2))
        projection = precision - np.outer(precision.sum(0), precision.sum(0)) / precision.sum()
        return ((projection @ evidence.estimates[:, 0]) ** 2).sum() - projection.trace()

    assert first(evidence).comparator("reml").tau2 == pytest.approx(brentq(score, 0, 100), rel=1e-6)


@pytest.mark.parametrize(("values", "tau2"), [([1, 4, 7, 10], 14), ([1, 1.1, 1.2], 0), ([2, 2, 2], 0)])
def test_equal_variances_have_a_closed_form(values, tau2):
    target = first(one_term(values))
    for method in ("dersimonian_laird", "reml"):
        assert target.comparator(method).tau2 == pytest.approx(tau2, rel=1e-6, abs=1e-9)


def test_the_median_and_vmc_set_strays_aside():
    evidence = one_term([-100, 0.2, 0.5, 100, 200], [1, 0.1, 0.1, 1, 1])
    assert first(evidence).comparator("median").estimate == 0.5
    assert first(evidence).comparator("median").se == pytest.approx(0.1, rel=0.15)
    evidence = consortium(1, 9, 2, off=3, shift=30)
    weights = 1 / evidence.covariances[:6, 0, 0]
    expected = pytest.approx((np.average(evidence.estimates[:6, 0], weights=weights), weights.sum() ** -0.5))
    comparator = first(evidence).comparator("vmc")
    assert (comparator.estimate, comparator.se) == expected
    assert vmc(evidence.estimates, evidence.covariances, evidence.sizes, 0) == expected
