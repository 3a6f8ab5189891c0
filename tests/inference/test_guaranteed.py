from dataclasses import replace
from itertools import combinations, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.optimize import linprog
from scipy.special import chdtri

from rifl.inference import guaranteed
from rifl.inference.engine import infer
from rifl.inference.inputs import Assumption, MajorityRule, Outputs, SquaredNormEstimand
from tests.inference.consortia import (
    HEADLINE,
    consortium,
    ends,
    first,
    hull,
    one_term,
    plausible_sets,
    sets_of_at_least,
)

seeded = settings(max_examples=50)
WITH_CURVE = Outputs(resamples=0, comparators=False)


@st.composite
def consortia(draw, sites=(3, 9)):
    count, terms, seed = (
        draw(st.integers(*sites)),
        draw(st.sampled_from([1, 1, 3])),
        draw(st.integers(0, 10**6)),
    )
    off, shift = draw(st.integers(0, count // 2)), draw(st.sampled_from([2, 4, 6, 9]))
    evidence = consortium(seed, count, terms, off, shift, spread=draw(st.sampled_from([0, 0.5, 1.5])))
    random = np.random.default_rng(seed)
    if draw(st.booleans()):
        evidence = replace(evidence, weights=random.uniform(0.5, 2, count) / evidence.covariances[:, 0, 0])
    if terms > 1:
        available = random.random((count, terms)) < 0.8
        available[:, 0] = True
        return replace(evidence, available=available)
    loadings = 0.5 * random.normal(0.5, 1, (count, 2))
    return replace(evidence, shared=loadings @ loadings.T) if draw(st.booleans()) else evidence


def without_search(evidence, **assumed):
    """The outer bound alone, as a large consortium gets it."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(guaranteed, "_FEW_SETS", 0)
        patch.setattr(guaranteed, "_TRIAL_WORK", -1.0)
        return first(evidence, WITH_CURVE, **assumed)


def assert_matches_and_is_bounded(evidence, found, members, **assumed):
    exact, outer = first(evidence, WITH_CURVE, **assumed), without_search(evidence, **assumed)
    assert ends(exact.interval) == pytest.approx(hull(found))
    assert exact.exact
    assert {site for site, standing in enumerate(exact.sites) if standing.plausible} == members
    if found:
        assert outer.interval.lower <= hull(found)[0] + 1e-9
        assert outer.interval.upper >= hull(found)[1] - 1e-9
        assert all(outer.sites[site].plausible for site in members)
    return exact


@pytest.fixture(params=["few sites", "many sites"])
def either_rule(request, monkeypatch):
    """Brute force reaches the rule for many sites only if that starts early."""
    if request.param == "many sites":
        monkeypatch.setattr(guaranteed, "weight_power", lambda left_out: max(1 - left_out / 4, 0.5))
        monkeypatch.setattr(
            guaranteed.PlausibleSets, "_widen", lambda self, upper, lower, size: (upper, lower)
        )


@pytest.mark.usefixtures("either_rule")
@seeded
@given(consortia())
def test_interval_curve_and_members_are_those_of_brute_force(evidence):
    sites = len(evidence.sites)
    found = list(plausible_sets(evidence, sets_of_at_least(sites // 2 + 1, sites)))
    members = {site for chosen, *_ in found if len(chosen) == sites // 2 + 1 for site in chosen}
    target = assert_matches_and_is_bounded(evidence, found, members)
    largest = max((len(chosen) for chosen, *_ in found), default=0)
    assert [point.agreeing for point in target.curve] == list(range(sites // 2 + 1, largest + 1))
    for point in target.curve:
        assert ends(point) == pytest.approx(
            hull([entry for entry in found if len(entry[0]) >= point.agreeing])
        )


@pytest.mark.usefixtures("either_rule")
@seeded
@given(consortia(), st.sampled_from([0.5, 0.7]))
def test_a_majority_of_patients_is_that_of_brute_force(evidence, share):
    sizes = evidence.sizes

    def holds(members):
        return len(members) >= 3 and sizes[list(members)].sum() > share * sizes.sum()

    sets = [
        members
        for members in sets_of_at_least(3, len(sizes))
        if holds(members) and not any(map(holds, combinations(members, len(members) - 1)))
    ]
    most = max(3, np.argmax(np.cumsum(np.sort(sizes)) > share * sizes.sum()) + 1)
    found = list(plausible_sets(evidence, sets, pair_size=most))
    members = {site for chosen, *_ in found for site in chosen}
    assert_matches_and_is_bounded(evidence, found, members, majority=MajorityRule(patients=share))


@pytest.mark.usefixtures("either_rule")
@seeded
@given(consortia((12, 18)))
def test_the_outer_bound_holds_the_exact_interval(evidence):
    exact = first(evidence, WITH_CURVE)
    for inner, outer in zip(exact.curve, without_search(evidence).curve[: len(exact.curve)], strict=True):
        assert outer.lower - 1e-9 <= inner.lower < inner.upper <= outer.upper + 1e-9


@pytest.mark.parametrize("seed", range(3))
def test_the_outer_bound_is_as_tight_as_its_linear_programme(seed):
    values = consortium(seed, 41, off=8, shift=6, spread=0).estimates[:, 0]
    limit = chdtri(20, 0.005)
    programmes = [
        linprog(-values / 21, [(values - mean) ** 2], [limit], [np.ones(41)], [21], bounds=(0, 1))
        for mean in np.arange(0, 2.5, 0.05)
    ]
    highest = max(-solved.fun for solved in programmes if solved.success) + 2.004654 / np.sqrt(21)
    evidence = one_term(values, calibrated=False, weights=np.ones(41))
    assert highest <= without_search(evidence).interval.upper < highest + 0.005


def test_a_few_large_sites_that_are_off_stretch_the_default_pool_less():
    errors = np.repeat([1, 0.2], [54, 6])
    values = np.random.default_rng(0).normal(np.repeat([0, 2], [54, 6]), errors)
    default, given = (
        first(one_term(values, errors, weights=w), HEADLINE).interval for w in (None, errors**-2)
    )
    assert 0 in default
    assert default.upper - default.lower < 0.9 * (given.upper - given.lower)


@seeded
@given(consortia((3, 40)), st.sampled_from([1e-6, -1, 37.5, -1e8]), st.sampled_from([0, -3, 1000]))
def test_the_interval_follows_units_and_shifts(evidence, scale, shift):
    units = np.array([scale, 1e-3, 50][: len(evidence.terms)])
    moved = replace(
        evidence,
        estimates=(evidence.estimates + shift) * units,
        covariances=evidence.covariances * np.outer(units, units),
        shared=None if evidence.shared is None else evidence.shared * scale**2,
    )
    before, after = first(evidence, HEADLINE), first(moved, HEADLINE)
    assert after.status == before.status
    if before.interval:
        back = sorted(end / scale - shift for end in ends(after.interval))
        assert back == pytest.approx(ends(before.interval), abs=1e-6)


@given(consortia((3, 30)), st.randoms())
def test_nothing_depends_on_the_order_of_sites(evidence, random):
    order = random.sample(range(len(evidence.sites)), len(evidence.sites))
    shuffled = replace(
        evidence,
        sites=[evidence.sites[site] for site in order],
        shared=None if evidence.shared is None else evidence.shared[np.ix_(order, order)],
        **{
            name: getattr(evidence, name)[order]
            for name in ("estimates", "covariances", "available", "sizes", "weights")
            if getattr(evidence, name) is not None
        },
    )
    before, after = first(evidence), first(shuffled)
    in_site_order = {"sites": True, "pairs": True, "resampled": {"scores"}, "groups": {"__all__": {"sites"}}}
    assert after.model_dump(exclude=in_site_order) == before.model_dump(exclude=in_site_order)
    assert after.sites == tuple(before.sites[site] for site in order)


@pytest.mark.parametrize("sites", [16, 60])
def test_the_curve_is_nested_and_starts_at_the_interval(sites):
    target = first(consortium(3, sites, 2, off=sites // 4))
    assert (
        ends(target.curve[0])
        == ends(target.interval)
        == ends(first(consortium(3, sites, 2, sites // 4), HEADLINE).interval)
    )
    for wider, narrower in pairwise(target.curve):
        assert wider.lower <= narrower.lower < narrower.upper <= wider.upper
        assert narrower.agreeing == wider.agreeing + 1 == sites - narrower.may_differ


def test_a_poor_fit_never_passes_for_precision():
    for seed in range(30):
        target = first(one_term(np.random.default_rng(seed).normal(0, 2, 40)), WITH_CURVE)
        for point in target.curve:
            assert point.upper - point.lower > 2 * 2.004 / np.sqrt(point.agreeing)


def test_a_clear_majority_gets_its_own_pool():
    target = first(one_term([0.9, 1.0, 1.1, 1.0, 30, -30, 60], 0.5))
    assert ends(target.interval) == pytest.approx((1 - 2.004654 / 4, 1 + 2.004654 / 4))
    assert target.estimate == pytest.approx(1)


@pytest.mark.parametrize("sites", [9, 61])
@pytest.mark.parametrize(
    ("error", "weight"), [(1e-6, None), (1e-25, None), (1e-9, 1.0), (1e9, 1.0), (1.0, 1e9)]
)
def test_one_absurd_site_cannot_capture_or_stretch_the_interval(sites, error, weight):
    values = np.append(np.random.default_rng(1).normal(size=sites - 1), 2.5)
    errors = np.append(np.ones(sites - 1), error)
    weights = weight and np.append(np.ones(sites - 1), weight)
    target = first(one_term(values, errors, weights=weights))
    honest = first(one_term(values[:-1]), HEADLINE).interval
    assert target.interval.lower <= honest.lower + 1e-6
    assert honest.upper - 1e-6 <= target.interval.upper < 5
    assert target.estimate < 1.6


def coverage(make, truth=0.0, runs=300, **options):
    intervals = [first(make(seed), HEADLINE, **options).interval for seed in range(runs)]
    return np.mean([interval is not None and truth in interval for interval in intervals])


def test_coverage_where_the_published_interval_fails():
    assert coverage(lambda seed: consortium(seed, 16, 2, off=7, shift=3, spread=0)) > 0.92


def test_coverage_is_nominal_with_exactly_a_clear_majority():
    assert 0.92 < coverage(lambda seed: consortium(seed, 9, 2, off=4, shift=40), runs=500) < 0.98


def test_coverage_is_nominal_with_a_clear_majority_of_many_unequal_sites():
    assert 0.92 < coverage(lambda seed: consortium(seed, 51, off=25, shift=200, spread=1.5)) < 0.98


def test_coverage_when_agreeing_sites_are_silent():
    available = np.arange(16)[:, None] >= 3
    assert coverage(lambda seed: consortium(seed, 16, off=7, shift=8, available=available)) > 0.92


@pytest.mark.parametrize("agree_on", ["model", "target"])
@pytest.mark.parametrize("slope", [0, 1, 6])
def test_coverage_of_the_squared_norm(slope, agree_on):
    def make(seed):
        evidence = consortium(seed, 7, 3, off=3, shift=60)
        return replace(evidence, estimates=evidence.estimates + slope)

    assert coverage(make, 3 * slope**2, 200, target=SquaredNormEstimand(), agree_on=agree_on) > 0.92


def test_coverage_of_a_square_that_one_site_dominates():
    errors = np.array([1, 20, 20])

    def make(seed):
        return one_term(np.random.default_rng(seed).normal([2, 2, 9000], errors), errors)

    assert coverage(make, 4, 400, target=SquaredNormEstimand()) > 0.94


def test_simultaneous_intervals_cover_together():
    def all_cover(seed, simultaneous):
        evidence = consortium(seed, 3, 6, off=1, shift=60)
        targets = infer(evidence, None, Assumption(agree_on="model", simultaneous=simultaneous), 0, HEADLINE)
        return all(target.interval and 0 in target.interval for target in targets)

    assert np.mean([all_cover(seed, True) for seed in range(120)]) > 0.9
    assert np.mean([all_cover(seed, False) for seed in range(120)]) < 0.88


def test_five_hundred_unequal_sites():
    target = first(consortium(0, 500, 2, off=240, shift=30), Outputs(resamples=100))
    assert 0 in target.interval
    assert target.interval.upper - target.interval.lower < 0.6
    assert [standing.plausible for standing in target.sites] == [True] * 260 + [False] * 240


def test_far_heavy_sites_do_not_loosen_the_outer_bound():
    values = np.append(np.random.default_rng(0).normal(size=31), np.resize([10, -10], 29))
    weights = np.repeat([1.0, 8], [31, 29])
    interval = without_search(one_term(values, weights=weights, calibrated=False)).interval
    assert interval.upper - interval.lower < 2.1 * 2.004654 / np.sqrt(31)
