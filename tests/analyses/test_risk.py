import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import kstest

from benchmarks import audit_survival
from benchmarks.validate_survival import HEADLINE_ALONE, TIMES, RiskDesign
from rifl.analyses.exchange import from_triangle
from rifl.analyses.risk.combination import check, combine
from rifl.analyses.risk.curves import _chained
from rifl.errors import InputError
from rifl.models.sample import Sample
from rifl.simulation.in_memory import answer_in_memory
from rifl.study.study import Study
from tests.models.reference import R, sample

DESIGN = RiskDesign("")
ARM = {"column": "arm", "levels": ["0", "1"]}
TIMED = {"family": "cox", "outcome": {"column": "y", "time": "time"}}


def study(model=TIMED, arm=ARM, **options):
    analysis = {"kind": "risk", **options}
    return Study.parse({"name": "Test", "analysis": analysis, "model": model, "arm": arm}, "The study")


def reply(patients, asked=DESIGN.study, seed=0, exact=False):
    found = answer_in_memory(asked, {"A": patients}, seed, exact=exact)[0]["A"]
    if found.summary:
        check(asked.analyses[0], "A", found.summary, None, [])
    return found


def run(samples, asked=DESIGN.study, seed=0, exact=False):
    named = {f"site {at}": patients for at, patients in enumerate(samples)}
    transcript = answer_in_memory(asked, named, seed, exact=exact)
    return combine(asked.analyses[0], list(named), transcript, seed, HEADLINE_ALONE)


def risks_of(conclusion):
    return np.array([[p.risk.estimate for p in curve.points] for curve in conclusion.particulars["curves"]])


@pytest.mark.parametrize("case", R["curves"][:4], ids=lambda case: str([*case.values()][:2]))
def test_an_exact_answer_equals_r(case):
    outcome = TIMED["outcome"] | ({"competing_value": "2"} if case["competing"] else {})
    asked = study(TIMED | {"outcome": outcome}, times=R["grid"], horizon=R["horizon"])
    patients = sample(case["time"], **({} if case["competing"] else {"competing": None}))
    summary = reply(replace(patients, x=patients.x[:, :1]), asked, exact=True).summary
    for ours, theirs in zip(summary.arms, case["arms"], strict=True):
        assert_allclose(ours.risks, theirs["risk"])
        assert_allclose(from_triangle(ours.covariance).diagonal() ** 0.5, theirs["se"])
    reference, treated = case["arms"]
    risk, mean = summary.estimates.values()
    assert risk.value == pytest.approx(treated["risk"][2] - reference["risk"][2])
    assert risk.se == pytest.approx(np.hypot(treated["se"][2], reference["se"][2]))
    lost = treated["time_lost"] - reference["time_lost"]
    assert mean.value == pytest.approx(lost if case["competing"] else -lost)
    assert [*summary.estimates][1].endswith("time lost" if case["competing"] else "survival")


def test_the_noise_is_unbiased_and_counted_in_the_variance():
    patients = DESIGN.hospital(np.random.default_rng(0), 120, 0.3, 0)
    exact = reply(patients, exact=True).summary
    noisy = [reply(patients, seed=seed).summary for seed in range(400)]
    for name, truth in exact.estimates.items():
        errors, variances = np.transpose(
            [(s.estimates[name].value - truth.value, s.estimates[name].se ** 2) for s in noisy]
        )
        assert kstest(errors / errors.std(), "norm").pvalue > 0.01
        assert variances.mean() - truth.se**2 == pytest.approx(np.mean(errors**2), rel=0.2)


@pytest.mark.parametrize("exact", [True, False])
def test_a_site_without_events_answers_and_does_not_seem_precise(exact):
    summary = reply(DESIGN.hospital(np.random.default_rng(0), 200, 1e-9, 0), exact=exact).summary
    assert summary.estimates["arm=1: risk"].se > 0.015


def test_a_site_whose_follow_up_ends_early_gives_what_it_can():
    rng = np.random.default_rng(0)
    summary = reply(DESIGN.hospital(rng, 5000, 0.99, 0, end=100)).summary
    assert [len(arm.risks) for arm in summary.arms] == [3, 3] and len(summary.omitted) == 2
    assert reply(DESIGN.hospital(rng, 500, 0.3, 0, end=10)).refusal == "rare_terms"


def test_a_site_where_all_have_the_event_gives_its_whole_curve():
    time = np.tile(np.arange(1.0, 41), 2)
    summary = reply(Sample(np.arange(80)[:, None] // 40 * 1.0, np.ones(80), time=time), exact=True).summary
    assert_allclose(summary.arms[0].risks, [0.35, 0.75, 1, 1])


def test_unequal_allocation_does_not_part_the_curves():
    rng = np.random.default_rng(0)
    sites = [
        DESIGN.hospital(rng, 20_000, base, 0, share) for base, share in ((0.1, 0.1), (0.3, 0.5), (0.5, 0.9))
    ]
    assert_allclose(risks_of(run(sites)), [0.3 * np.sqrt(np.divide(TIMES, 180))] * 2, atol=0.015)


def test_a_sick_site_that_ends_early_does_not_pull_the_curve_down():
    rng = np.random.default_rng(0)
    late, early = (
        replace(DESIGN, lost=1e-9).hospital(rng, 40_000, *site) for site in ((0.1, 0), (0.7, 0, 0.5, 100))
    )
    at_90, survived = 1 - 0.4 * 0.5**0.5, 0.9 / (1 - 0.1 * 0.5**0.5)
    assert_allclose(risks_of(run([late, early]))[:, 2:], [[1 - at_90, 1 - at_90 * survived]] * 2, atol=0.007)


def test_the_chains_variance_is_the_delta_methods():
    rng = np.random.default_rng(0)
    free, shares = np.sort(rng.uniform(0.3, 1, (4, 4)))[:, ::-1], np.tri(4) * [[1], [2], [3], [4]]
    shares, roots = shares / shares.sum(axis=0), rng.normal(size=(4, 4, 4))
    covariances = roots @ roots.transpose(0, 2, 1)
    risks, errors = _chained(free, covariances, shares)
    moves = [
        _chained(free + 1e-7 * np.outer(np.eye(4)[s], root), covariances, shares)[0] - risks
        for s in range(4)
        for root in roots[s].T
    ]
    assert_allclose(errors, np.linalg.norm(moves, axis=0) / 1e-7, rtol=1e-4)


@pytest.mark.parametrize("seed", range(20))
def test_curves_are_monotone_and_in_range_however_noisy(seed):
    rng, design = (
        np.random.default_rng(seed),
        RiskDesign("", times=tuple(np.linspace(7.5, 180, 24)), lost=0.9),
    )
    bases, ends = rng.choice([1e-9, 0.5, 5], 3), rng.uniform(20, 250, 3)
    sites = [design.hospital(rng, 60, base, 0, 0.5, end) for base, end in zip(bases, ends, strict=True)]
    curves = run(sites, design.study, seed).particulars["curves"]
    assert len(curves) == 2
    for curve in curves:
        rows = np.array([(p.risk.lower, p.risk.estimate, p.risk.upper) for p in curve.points if p.risk])
        assert rows.min() >= 0 and rows.max() <= 1
        assert (np.diff(rows, axis=0) >= 0).all() and (np.diff(rows, axis=1) >= 0).all()
        assert (np.diff([curve.patients, *(point.at_risk for point in curve.points), 0]) <= 0).all()


def test_pooling_weights_do_not_follow_the_events():
    rng, design = np.random.default_rng(0), replace(DESIGN, lost=1e-9)
    sites = [design.hospital(rng, 400, base, 0) for base in (0.01, 0.2, 0.9)]
    arm = np.arange(400)[:, None] % 2 * 1.0
    for target in run([replace(site, x=arm) for site in sites], exact=True).targets:
        assert_allclose([site.weight for site in target.sites], target.sites[0].weight)


def test_a_site_that_lacks_an_arm_gives_the_other_differences_and_stays_out_of_the_curves():
    rng, asked = np.random.default_rng(0), study(arm=ARM | {"levels": ["0", "1", "2"]}, times=[30])
    sites = [DESIGN.hospital(rng, 300, 0.3, 0) for _ in range(4)]
    sites = [
        replace(s, x=np.eye(3)[rng.integers(3 if at else 2, size=300), 1:]) for at, s in enumerate(sites)
    ]
    result = run(sites, asked)
    assert [target.counts.contributing for target in result.targets] == [4, 4, 3, 3]
    assert [curve.points[0].risk.sites for curve in result.particulars["curves"]] == [3, 3, 3]


def test_targets_and_bands_cover_with_a_bare_majority():
    rng, design = np.random.default_rng(0), RiskDesign("", sites=5, sizes=(80, 300), competing=0.3)
    covered = np.array([[hit for _, hit in design.trial(rng, 8).values()] for _ in range(100)], float)
    assert covered.mean(axis=0).min() >= 0.88 and covered.mean() > 0.93


@pytest.mark.parametrize("label", ["Horizons of 28 and 30", "About 10 left at risk"])
def test_one_patient_is_hidden_unless_answers_are_exact(label):
    case, rng = next(c for c in audit_survival.CASES if c.label == label), np.random.default_rng(0)
    assert max(audit_survival.audit(case, rng, 400, 200)) < 0.8
    assert audit_survival.audit(case, rng, 400, 4, exact=True)[0] == 1


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({}, "give the grid"),
        ({"times": [30, 14]}, "rising order"),
        ({"times": [*range(1, 26)]}, "24"),
        ({"times": [*range(1, 25)], "horizon": 0.5}, "list fewer"),
        ({"times": [30], "model": {"family": "logistic", "outcome": {"column": "y"}}}, "has no `time`"),
        ({"model": {"family": "gaussian", "outcome": {"column": "y"}}}, "outcome is an event"),
        ({"times": [30], "model": TIMED | {"outcome": TIMED["outcome"] | {"horizon": 28}}}, "censored at 28"),
        ({"times": [30], "model": TIMED | {"outcome": TIMED["outcome"] | {"entry": "in"}}}, "time zero"),
        ({"times": [30], "arm": ARM | {"levels": [*"abcdefghi"]}}, "up to 8 groups"),
        ({"times": [30], "arm": {"column": "time", "cuts": [5]}}, "part of the outcome"),
    ],
)
def test_a_study_that_cannot_run_is_refused_in_words(fields, message):
    with pytest.raises(InputError, match=message):
        study(**fields)


@pytest.mark.parametrize(
    "change",
    [
        lambda s: s["arms"].pop(),
        lambda s: s["arms"].__setitem__(0, None),
        lambda s: s["arms"][0]["at_risk"].pop(),
        lambda s: s["arms"][0]["followed"].pop(),
        lambda s: s["arms"][0].update(time_lost=None),
        lambda s: s["arms"][0]["covariance"][1].__setitem__(0, 9),
        lambda s: s["estimates"].popitem(),
    ],
)
def test_an_answer_that_does_not_suit_the_study_is_refused(change):
    summary = reply(DESIGN.hospital(np.random.default_rng(0), 200, 0.3, 0)).summary
    change(fields := json.loads(summary.model_dump_json()))
    with pytest.raises(InputError, match="does not suit"):
        check(DESIGN.study.analyses[0], "A", summary.parse(fields, "It"), None, [])


@pytest.mark.parametrize(("largest", "shown"), [(400, True), (4000, False)])
def test_sites_are_not_shown_a_curve_that_is_nearly_one_sites(largest, shown):
    rng = np.random.default_rng(0)
    curves = run([DESIGN.hospital(rng, n, 0.3, 0) for n in (largest, 400, 80, 80, 80)]).particulars["curves"]
    assert [bool(curve.for_sites().points) for curve in curves] == [shown, shown]
