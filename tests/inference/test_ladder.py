from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import t as student

from rifl.inference import ladder
from rifl.inference.engine import infer
from rifl.inference.inputs import Assumption, MajorityRule, Outputs
from rifl.results.targets import Target
from tests.inference.consortia import HEADLINE, consortium, ends, first, one_term

NO_RESAMPLES = Outputs(resamples=0)
MAJORITIES = [
    *ladder.RULES.values(),
    MajorityRule(share=0.8),
    MajorityRule(patients=0.6),
    MajorityRule(sites=1),
]


def rungs(target):
    return {rung.name: rung for rung in target.ladder}


@settings(max_examples=80)
@given(st.integers(0, 10**6), st.integers(1, 12), st.sampled_from(MAJORITIES), st.sampled_from([0, 0.2, 0.6]))
def test_the_ladder_is_fixed_and_each_rung_is_that_studys_interval(seed, sites, stated, absent):
    random = np.random.default_rng(seed)
    available = np.tile(random.random((sites, 1)) >= absent, 2)
    evidence = consortium(seed, sites, 2, int(random.integers(sites)), 5, 1.0, available=available)
    evidence.estimates[:, 0] += random.uniform(0, 3)
    target = first(evidence, NO_RESAMPLES, majority=stated)
    assert [rung.name for rung in target.ladder if rung.name != "stated"] == list(ladder.FIXED)
    assert all((rung.interval is None) != (rung.reason is None) for rung in target.ladder)
    (own,) = (rung for rung in target.ladder if rung.assumed)
    assert own.interval == target.interval
    assert (own.reason == "contradicted") == (target.status == "no_majority")
    for name, rule in ladder.RULES.items():
        assert rungs(target)[name].interval == first(evidence, HEADLINE, majority=rule).interval
    assert ends(rungs(target)["no_agreement"].interval) == ends(target.middle)
    assert (target.headline is not None) == (target.counts.contributing >= 3)
    assert target.headline is None or target.headline.estimate in target.headline
    if target.status != "ok":
        assert (target.tipping_point, target.tipping_share, target.smallest_majority) == (None, None, None)
    elif target.tipping_share is not None:
        rule = (
            MajorityRule(patients=round(1 - target.tipping_share, 2))
            if target.tipping_share
            else MAJORITIES[3]
        )
        assert 0 not in first(evidence, HEADLINE, majority=rule).interval
    assert Target.model_validate_json(target.model_dump_json()) == target


def test_a_rung_without_an_interval_says_why():
    reasons = {
        name: rung.reason for name, rung in rungs(first(one_term([0, 0.1, 0.2, 30]))).items() if rung.reason
    }
    assert reasons == {
        "most_patients": "sizes_unknown",
        "80%_of_patients": "sizes_unknown",
        "all_agree": "contradicted",
    }
    evidence = one_term([0, 1, 2, 0], available=np.arange(4)[:, None] < 3, sizes=np.array([10, 10, 10, 60]))
    assert rungs(first(evidence))["most_patients"].reason == "majority_missing"
    assert {rung.reason for rung in first(one_term([0, 1])).ladder} == {"too_few_sites"}
    assert first(evidence, HEADLINE).ladder == ()


@pytest.mark.parametrize("values", [[1, 4, 7, 10, 14], [1, 1.1, 1.2, 1.3, 1.4]])
def test_random_effects_of_equal_sites_are_students_interval_but_never_beat_pooling(values):
    rung, variance = rungs(first(one_term(values)))["random_effects"], max(np.var(values, ddof=1), 1)
    assert ends(rung.interval) == pytest.approx(
        student.interval(0.95, 4, np.mean(values), np.sqrt(variance / 5))
    )
    spread = np.sqrt(variance / 5 + variance - 1)
    assert ends(rung.prediction) == pytest.approx(student.interval(0.95, 3, np.mean(values), spread))


@pytest.mark.parametrize("effect", [0, 0.6, 0.9, 1.2, 3])
def test_the_tipping_share_is_the_most_patients_that_may_differ(effect):
    evidence = one_term(effect + np.linspace(-0.5, 0.5, 20), sizes=np.full(20, 100.0))
    shares = [
        (100 - percent) / 100
        for percent in range(50, 100, 5)
        if 0 not in first(evidence, HEADLINE, majority=MajorityRule(patients=percent / 100)).interval
    ]
    assert first(evidence).tipping_share == max(shares, default=None)


def test_small_sites_are_blamed_only_when_they_make_the_interval_long():
    sizes = np.repeat([25.0, 400], [5, 4])
    values = np.linspace(-0.1, 0.1, 9)
    evidence = one_term(values, sizes**-0.5 * 10, sizes=sizes)
    smallest = first(evidence).smallest_majority
    assert (smallest.sites, smallest.patient_share) == (5, pytest.approx(125 / 1725))
    assert first(evidence, majority=MajorityRule(patients=0.5)).smallest_majority is None
    assert first(one_term(values, sizes=np.full(9, 100.0))).smallest_majority is None
    evidence.estimates[:3] += 50
    assert first(evidence).smallest_majority is None


def test_no_majority_says_whether_the_target_or_another_term_is_at_fault():
    evidence = consortium(3, 4, 2, spread=0)
    evidence.estimates[:, 1] += (0, 0, 30, -30)
    evidence.estimates[1, 0] += 20
    shared, split = infer(evidence, None, Assumption(agree_on="model"), 0)
    assert (shared.contradicted, shared.terms_at_fault) == ("other_terms", ("x1",))
    assert shared.target_alone == first(evidence, agree_on="target").interval
    assert (split.contradicted, split.target_alone, split.terms_at_fault[0]) == ("target", None, "x1")
    assert [site.departs_on for site in shared.sites] == [(), ("x0",), ("x1",), ("x1",)]


def test_where_each_term_has_a_majority_of_its_own_the_other_is_at_fault():
    evidence = consortium(3, 4, 3, spread=0)
    evidence.estimates[0, 0] += 12
    evidence.estimates[1, 1] += 30
    targets = infer(evidence, ["x0", "x1"], Assumption(agree_on="model"), 0)
    assert [(t.contradicted, t.terms_at_fault) for t in targets] == [
        ("other_terms", ("x1",)),
        ("other_terms", ("x0",)),
    ]


def test_a_strict_majority_that_fails_names_the_stray_and_has_no_tipping_point():
    target = first(one_term([5, 5.2, 5.4, 5.6, 15]), majority=MajorityRule(share=1.0))
    assert (target.status, target.contradicted, target.tipping_point) == ("no_majority", "target", None)
    assert [site.name for site in target.sites if site.departs_on] == ["s4"]


def test_a_site_copy_has_pools_only_where_they_blend_many_other_sites():
    def withheld(errors, **fields):
        evidence = one_term(
            np.linspace(0, 1, len(errors)), errors, sizes=np.full(len(errors), 50.0), **fields
        )
        copy = first(evidence).for_site("s0")
        assert rungs(copy)["no_agreement"].estimate is None
        assert copy.middle is None or copy.middle.estimate is None
        return [rung.name for rung in copy.ladder if rung.reason == "withheld"]

    assert withheld([1] * 6) == []
    assert withheld([1] * 5) == withheld([1] * 5 + [0.1]) == list(ladder.FIXED[2:])
    assert withheld([1] * 11, available=np.arange(11)[:, None] < 6) == ["no_agreement", "most_patients"]


def test_a_site_copy_never_holds_the_median():
    copy = first(one_term([0, 10, 21.375, 30, 40])).for_site("s0")
    assert ends(copy.headline) == ends(copy.middle)
    assert "21.375" not in copy.model_dump_json()


def test_weights_may_be_given_by_target():
    evidence = consortium(0, 6, 3)
    weights = {"x0": np.arange(1.0, 7), "x1": np.arange(6.0, 0, -1)}
    for target in infer(replace(evidence, weights=weights), None, Assumption(), 1):
        assert target == first(
            replace(evidence, weights=weights.get(target.name)), target=target.name, agree_on="target"
        )


def test_the_resampled_interval_votes_on_every_term_whatever_is_assumed():
    evidence = consortium(0, 8, 3)
    evidence.estimates[6:, 2] += 30
    on_model, on_target = (first(evidence, agree_on=agree_on) for agree_on in ("model", "target"))
    assert (on_target.resampled, on_target.pairs) == (on_model.resampled, on_model.pairs)
    assert on_target.resampled.scores[6:] == (0, 0)


def test_fields_of_a_later_release_are_ignored():
    target = first(one_term([0, 1, 2]))
    assert Target.model_validate(target.model_dump() | {"later": 1}) == target
