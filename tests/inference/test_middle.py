from dataclasses import replace

import numpy as np
import pytest
from scipy.special import ndtr, ndtri
from scipy.stats import combine_pvalues

from rifl.inference.inputs import MajorityRule, SquaredNormEstimand
from tests.inference.consortia import HEADLINE, consortium, ends, first, one_term


def with_missing(values, missing, errors=1.0, **fields):
    available = np.arange(len(values) + missing)[:, None] < len(values)
    return one_term([*values, *[np.nan] * missing], errors, available=available, **fields)


@pytest.mark.parametrize(
    ("sites", "missing", "rests_on"), [(3, 0, 2), (8, 0, 4), (9, 2, 4), (4, 3, 1), (301, 0, 151)]
)
def test_each_end_is_where_fishers_test_just_rejects(sites, missing, rests_on):
    random = np.random.default_rng(sites)
    values, errors = random.normal(0, 3, sites), random.lognormal(0, 0.5, sites + missing)
    middle = first(with_missing(values, missing, errors), HEADLINE).middle
    for z in ((values - middle.upper) / errors[:sites], (middle.lower - values) / errors[:sites]):
        assert combine_pvalues(np.sort(ndtr(z))[-rests_on:]).pvalue == pytest.approx(0.025, rel=1e-6)
    assert (middle.rests_on, middle.contributors_only) == (rests_on, False)
    assert middle.lower < middle.estimate == np.median(values) < middle.upper


def test_correlated_sites_get_bonferronis_test():
    middle = first(one_term([0, 1, 2, 30, 60], shared=np.full((5, 5), 3.0))).middle
    assert ends(middle) == pytest.approx(2 + 2 * ndtri(0.025 / 3) * np.array([1, -1]))


@pytest.mark.parametrize(("missing", "correlation"), [(0, 0), (3, 0), (0, 0.9), (2, 0.3)])
def test_the_upper_end_holds_its_level_in_the_least_favourable_case(missing, correlation):
    """Six of eleven sites, the missing among them, are at the median, and the others far below it."""
    common, truths = correlation / (1 - correlation), np.repeat([-50.0, 0], [5, 6 - missing])
    random, misses = np.random.default_rng(missing), []
    for _ in range(600):
        values = random.normal(truths) + np.sqrt(common) * random.normal()
        evidence = with_missing(values, missing, shared=np.full((11, 11), common))
        misses.append(first(evidence, HEADLINE).middle.upper < 0)
    assert (0 if correlation else 0.008) < np.mean(misses) < 0.042


@pytest.mark.parametrize("slope", [0, 2, 6])
def test_the_headline_of_a_squared_norm_holds_the_median_of_scattered_sites(slope):
    covered = []
    for seed in range(150):
        evidence, truths = (
            consortium(seed, 7, 3),
            slope * np.random.default_rng([seed, 1]).normal(1, 0.5, (7, 3)),
        )
        moved = replace(evidence, estimates=evidence.estimates + truths)
        target = first(moved, HEADLINE, SquaredNormEstimand(), agree_on="target")
        assert 0 <= target.middle.lower <= target.middle.estimate < target.middle.upper
        covered.append(np.median((truths**2).sum(axis=1)) in target.headline)
    assert np.mean(covered) > 0.93


def test_a_clear_majority_leads_with_the_guaranteed_interval():
    target = first(one_term([0, 0.5, -0.5, 0.2, 30, 40, -30]))
    assert (target.headline.basis, target.headline.estimate) == ("guaranteed", target.estimate)
    assert ends(target.headline) == ends(target.interval)


def test_sites_that_differ_by_degrees_widen_the_headline():
    target = first(one_term([-5, -2, 0, 0.5, 2, 5, 12]))
    assert (target.status, target.headline.basis) == ("ok", "both")
    assert ends(target.headline) == (
        min(target.interval.lower, target.middle.lower),
        max(target.interval.upper, target.middle.upper),
    )
    assert target.headline.agreement_p < 0.01


def test_few_sites_must_agree_more_closely_to_stand_clear():
    assert first(one_term([0, 2.2, 30])).headline.basis == "both"
    assert first(one_term([0, 1, 30])).headline.basis == "guaranteed"
    assert first(one_term([0, 3, 0, 3, 1.5, 30, 30, 30, 30])).headline.basis == "guaranteed"


def test_with_no_majority_the_middle_interval_leads():
    target = first(one_term([0, 10, 20, 30, 40]))
    assert (target.status, target.headline.basis, target.headline.estimate) == ("no_majority", "middle", 20)
    assert ends(target.headline) == ends(target.middle)


def test_sites_that_depart_on_other_terms_raise_no_doubt():
    evidence = consortium(1, 9, 2, spread=0)
    evidence.estimates[5:] += (5, 40)
    assert first(evidence, agree_on="model").headline.basis == "guaranteed"
    assert first(evidence, agree_on="target").headline.basis == "both"


def test_an_error_that_all_sites_share_neither_raises_nor_hides_doubt():
    for values in ([0, 0.5, -0.5, 0.2, 12, 14], [-3, -2, 0, 0, 1, 4]):
        apart, together = (first(one_term(values, shared=c)).headline for c in (None, np.full((6, 6), 25.0)))
        assert together.agreement_p == pytest.approx(apart.agreement_p)


def test_three_contributors_always_give_a_finding():
    target = first(with_missing([0, 1, 3], 6))
    assert (target.status, target.interval, target.headline.contributors_only) == (
        "too_few_sites",
        None,
        True,
    )
    assert ends(target.headline) == ends(first(one_term([0, 1, 3])).middle)
    sizes = np.array([50, 50, 50, 50, 50, np.nan])
    target = first(with_missing([0, 1, 2, 3, 4], 1, sizes=sizes), majority=MajorityRule(patients=0.5))
    assert (target.status, target.headline.basis, target.headline.contributors_only) == (
        "too_few_sites",
        "middle",
        False,
    )


def test_one_or_two_contributors_give_their_estimates_and_pool():
    target = first(with_missing([1, 2], 2))
    assert (target.status, target.middle, target.headline) == ("too_few_sites", None, None)
    assert [site.estimate for site in target.sites] == [1, 2, None, None]
    assert (target.pool.estimate, target.pool.se) == pytest.approx((1.5, 0.5**0.5))
    assert first(one_term([1], 2)).pool.se == 2
    assert first(with_missing([], 3)).pool is None
    assert target.for_site("s0").pool is None
