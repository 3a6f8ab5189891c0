from dataclasses import replace

import numpy as np
import pytest

from rifl.inference.engine import infer
from rifl.inference.inputs import Assumption, LinearEstimand, MajorityRule, SquaredNormEstimand
from rifl.results.targets import Target
from tests.inference.consortia import HEADLINE, consortium, ends, first, one_term


def roster(contributing, ineligible=0, missing=0, **fields):
    status = np.repeat([0, 1, 2], [contributing, ineligible, missing])[:, None]
    values = np.where(status[:, 0] == 0, np.linspace(-1, 1, len(status)), np.nan)
    return one_term(values, available=status == 0, ineligible=status == 1, **fields)


@pytest.mark.parametrize(
    ("sites", "majority", "assumed", "required"),
    [
        ((10, 0, 0), MajorityRule(), 6, 6),
        ((10, 6, 0), MajorityRule(), 6, 6),
        ((13, 0, 3), MajorityRule(), 9, 6),
        ((10, 0, 0), MajorityRule(share=0.7), 7, 7),
        ((10, 0, 0), MajorityRule(share=0.5), 6, 6),
        ((9, 4, 2), MajorityRule(share=0.8), 9, 7),
        ((13, 3, 0), MajorityRule(sites=12), 9, 9),
        ((7, 9, 0), MajorityRule(sites=12), 4, 4),
    ],
)
def test_who_counts_towards_the_majority(sites, majority, assumed, required):
    target = first(roster(*sites), majority=majority)
    counts = target.counts
    assert (counts.contributing, counts.ineligible, counts.missing) == sites
    assert (counts.assumed, counts.required) == (assumed, required)
    assert ends(next(point for point in target.curve if point.agreeing == assumed)) == ends(target.interval)
    statuses = np.repeat(["contributed", "ineligible", "missing"], sites).tolist()
    assert [standing.status for standing in target.sites] == statuses
    assert [score is not None for score in target.resampled.scores] == [s == "contributed" for s in statuses]


@pytest.mark.parametrize("sites", [(2, 0, 0), (0, 3, 0), (0, 0, 3), (4, 0, 5)])
def test_too_few_sites_give_no_interval(sites):
    target = first(roster(*sites))
    assert (target.status, target.interval, target.resampled) == ("too_few_sites", None, None)


def test_a_silent_site_counts_against_the_share_of_patients():
    evidence = roster(5, missing=1, sizes=np.array([100, 100, 100, 100, 100, np.nan]))
    assert first(evidence, majority=MajorityRule(patients=0.5)).status == "too_few_sites"
    counts = first(evidence, majority=MajorityRule(patients=0.5, sizes={"s5": 100})).counts
    assert (counts.required, counts.patients, counts.required_patients) == (2, 500, 201)


def test_few_large_sites_are_a_majority_of_patients():
    evidence = one_term([0, 0, 0, 20, 20, 20, 20], sizes=np.array([900, 900, 900, 50, 50, 50, 50]))
    by_patients = first(evidence, majority=MajorityRule(patients=0.5))
    assert 0 in by_patients.interval
    assert by_patients.estimate == pytest.approx(0)
    assert 20 in first(evidence).interval


def test_the_tipping_point_is_the_most_sites_that_may_differ():
    target = first(one_term(np.linspace(-0.6, 2.2, 12)))
    excluding = [point.may_differ for point in target.curve if point.lower > 0]
    assert 0 in target.interval
    assert target.tipping_point == max(excluding) > 0


def test_a_curve_that_ends_early_excludes_nothing():
    target = first(one_term([0, 0.1, -0.1, 0, 40, 41]))
    assert [point.agreeing for point in target.curve] == [4]
    assert target.tipping_point is None


def test_no_majority_shows_the_groups_and_the_term_at_fault():
    evidence = consortium(2, 12, 3)
    evidence.estimates[:, 2] += np.repeat([0, 30, 60], [5, 4, 3])
    target = first(evidence)
    assert (target.status, target.interval, target.curve) == ("no_majority", None, ())
    assert [group.sites for group in target.groups] == [
        tuple(evidence.sites[a:b]) for a, b in [(0, 5), (5, 9), (9, 12)]
    ]
    assert target.terms_at_fault == ("x2",)
    assert not any(standing.plausible for standing in target.sites)
    assert first(evidence, agree_on="target").status == "ok"
    assert first(evidence, agree_on=["x0", "x1"]).screened_on == ("x0", "x1")
    assert first(evidence, agree_on=["x2"]).status == "no_majority"


def test_uncalibrated_sites_are_screened_on_the_target_alone():
    evidence = consortium(2, 9, 3)
    evidence.estimates[:, 2] += 30 * np.arange(9)
    assert first(evidence).status == "no_majority"
    target = first(replace(evidence, calibrated=False))
    assert (target.status, target.screened_on) == ("ok", ())
    assert first(replace(evidence, calibrated=np.arange(9) < 6)).status == "no_majority"
    assert first(replace(evidence, calibrated=np.arange(9) < 5)).status == "ok"


def test_each_site_is_told_where_it_departs():
    evidence = consortium(4, 10, 3, off=1, shift=15)
    evidence.estimates[8, 1:] += (15, 40)
    target = first(evidence)
    assert [standing.departs_on for standing in target.sites] == [()] * 8 + [("x2", "x1"), ("x0",)]
    assert [standing.plausible for standing in target.sites] == [True] * 8 + [False] * 2
    assert [standing.score for standing in target.sites[8:]] == [0, 0]


def test_a_combination_is_a_coefficient_of_the_transformed_model():
    evidence = consortium(5, 8, 2, off=2)
    change = np.array([[2.0, -1], [0, 1]])
    moved = replace(
        evidence,
        estimates=evidence.estimates @ change.T,
        covariances=change @ evidence.covariances @ change.T,
    )
    combined = first(evidence, HEADLINE, target=LinearEstimand("contrast", {"x0": 2, "x1": -1}))
    assert ends(combined.interval) == pytest.approx(ends(first(moved, HEADLINE).interval))


def test_a_term_that_a_site_lacks_affects_only_its_own_targets():
    available = np.ones((7, 2), bool)
    available[0, 1] = False
    evidence = consortium(6, 7, 2, available=available)
    evidence.estimates[0, 1] = evidence.covariances[0, 1, :] = np.nan
    targets = infer(evidence, ["x0", "x1", SquaredNormEstimand()], Assumption(), 0)
    assert [(target.status, target.counts.missing) for target in targets] == [("ok", 0), ("ok", 1), ("ok", 1)]


def test_the_squared_norm_is_corrected_for_bias_and_never_negative():
    evidence = consortium(7, 5, 3)
    evidence.estimates[:] = 0
    target = first(evidence, target=SquaredNormEstimand())
    assert [s.estimate for s in target.sites] == pytest.approx(
        -np.trace(evidence.covariances, axis1=1, axis2=2)
    )
    assert target.interval.lower == 0 == target.estimate < target.interval.upper


def test_correlated_sites_widen_the_pool_and_not_the_pairs():
    values = [0, 0.5, 1, 30, 60]
    apart, together = first(one_term(values)), first(one_term(values, shared=np.full((5, 5), 4.0)))
    assert together.interval.upper == pytest.approx(0.5 + 2.004654 * np.sqrt(4 + 1 / 3))
    assert together.pairs == apart.pairs
    assert together.resampled.upper > apart.resampled.upper + 2


def test_given_distances_decide_votes_and_not_the_headline():
    distances = np.zeros((5, 5))
    distances[4, :4] = distances[:4, 4] = 50
    evidence = one_term([0, 0.2, 0.4, 0.6, 0.8])
    target = first(replace(evidence, distances=(distances, np.ones((5, 5)))))
    assert target.pairs.votes[4] == "00001"
    assert target.resampled.scores[4] == 0
    assert target.interval == first(evidence).interval


@pytest.mark.parametrize("values", [[0, 0.3, 0.7, 1.1, 9], [0, 0.3, 20, 20.3, 40]])
def test_a_site_copy_holds_nothing_of_another_site(values):
    target = first(one_term(values))
    copy = target.for_site("s1")
    assert Target.model_validate_json(target.model_dump_json()) == target
    assert (copy.interval, copy.curve, copy.sites) == (target.interval, target.curve, target.sites[1:2])
    assert not any(f'"s{site}"' in copy.model_dump_json() for site in (0, 2, 3, 4))
    assert (copy.comparators, copy.pairs, copy.groups, copy.heterogeneity) == ((), None, (), None)
    assert copy.resampled is None or copy.resampled.scores == ()


def test_a_site_copy_has_no_estimate_that_pools_fewer_than_three():
    assert first(one_term([0, 0.4, 30])).estimate == pytest.approx(0.2)
    assert first(one_term([0, 0.4, 30])).for_site("s0").estimate is None
    assert first(one_term([0, 0.4, 0.8])).for_site("s0").estimate == pytest.approx(0.4)
