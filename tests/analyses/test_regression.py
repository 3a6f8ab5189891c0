from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

from rifl.analyses.kind import SiteRound
from rifl.analyses.regression import combination
from rifl.analyses.regression import site as site_step
from rifl.errors import FitError, InputError
from rifl.models.families import FAMILIES
from rifl.models.sample import Sample
from rifl.pipeline.prepared import Prepared
from rifl.simulation.in_memory import run_in_memory
from rifl.study.study import Study
from rifl.wire.outbound import Reply

AGE = {"column": "age"}
ARM = {"column": "arm", "type": "categorical", "levels": ["A", "B", "C"]}
SEX = {"column": "sex", "type": "categorical", "levels": ["F", "M"]}


def study(*covariates, family="logistic", **model):
    outcome = {"column": "y"} | ({"time": "t"} if family == "cox" else {})
    return Study.parse(
        {"name": "s", "model": {"family": family, "outcome": outcome, "covariates": covariates, **model}},
        "study",
    )


def arms(a, b, c, seed=0):
    """Columns age, arm=B and arm=C."""
    rng, arm = np.random.default_rng(seed), np.repeat([0, 1, 2], [a, b, c])
    x = np.column_stack([rng.normal(60, 10, len(arm)), arm == 1, arm == 2])
    return Sample(x, (rng.random(len(arm)) < 0.4).astype(float), time=rng.exponential(size=len(arm)))


def release(study, sample):
    return site_step.answer(SiteRound(study.analyses[0], "site"), Prepared.of(sample)).summary


def refusal(study, sample):
    with pytest.raises(FitError) as raised:
        release(study, sample)
    return raised.value.reason


def check(study, summary):
    combination.check(study.analyses[0], "site", summary, None, [])


@pytest.mark.parametrize(
    ("sizes", "omitted"),
    [
        ((40, 40, 5), {}),
        ((40, 40, 4), {"arm=C": "too_few_patients"}),
        ((40, 0, 40), {"arm=B": "level_absent"}),
        ((0, 40, 40), {"arm=B": "reference_absent", "arm=C": "reference_absent"}),
        ((4, 40, 40), {"arm=B": "too_few_patients", "arm=C": "too_few_patients"}),
    ],
)
@pytest.mark.parametrize("family", ["logistic", "cox", "gaussian", "poisson", "risk_ratio"])
def test_rare_terms_are_withheld_from_the_whole_model(family, sizes, omitted):
    sample = arms(*sizes)
    summary = release(study(AGE, ARM, family=family), sample)
    assert summary.omitted == omitted
    assert summary.terms == tuple(term for term in ("age", "arm=B", "arm=C") if term not in omitted)
    assert summary.coef[0] == pytest.approx(FAMILIES[family].fit(sample, bias_reduced=True).coef[0])
    assert (summary.proportional_hazards_p is not None) == (family == "cox")


def test_minimums():
    model, sample = study(AGE, ARM), arms(10, 10, 10)
    assert release(model, sample).n == 30
    assert refusal(model, sample.take(np.s_[:29])) == "too_many_terms"
    assert refusal(model, sample.take(np.s_[:19])) == "too_few_patients"
    assert refusal(model, sample.take(np.s_[:0])) == "too_few_patients"
    assert refusal(model, replace(sample, y=1.0 * (np.arange(30) < 4))) == "too_few_events"
    assert refusal(model, replace(sample, y=1.0 * (np.arange(30) >= 4))) == "too_few_events"
    assert refusal(model, replace(sample, weights=np.append(1e6, np.ones(29)))) == "too_few_patients"
    assert (
        refusal(study(AGE, ARM, family="poisson"), replace(sample, y=50.0 * (np.arange(30) < 4)))
        == "too_few_events"
    )


def test_minimums_count_patients_not_rows():
    sample = arms(40, 40, 4)
    rows = replace(sample, patient=np.arange(84)).take(np.repeat(np.arange(84), 3))
    summary = release(study(AGE, ARM), rows)
    assert (summary.n, summary.events, summary.omitted) == (84, sample.y.sum(), {"arm=C": "too_few_patients"})
    assert refusal(study(AGE, ARM), replace(rows, patient=rows.patient % 19)) == "too_few_patients"


def test_a_numeric_column_must_vary_in_enough_patients():
    sample = arms(40, 40, 40)
    sample.x[4:, 0] = 7
    assert release(study(AGE, ARM), sample).omitted == {"age": "too_few_patients"}
    assert refusal(study(AGE), replace(sample, x=sample.x[:, :1])) == "rare_terms"
    sample.x[:, 0] = 7
    assert refusal(study(AGE, ARM), sample) == "constant_covariate"


def test_a_rare_cell_of_an_interaction_withholds_the_terms_that_rest_on_it():
    sample = arms(60, 60, 60)
    male = (np.arange(180) % 2 == 0) | (np.arange(180) > 126)  # three women in arm C
    x = np.column_stack([sample.x, male, sample.x[:, 1:] * male[:, None]])
    summary = release(study(AGE, ARM, SEX, interactions=[("arm", "sex")]), replace(sample, x=x))
    assert summary.omitted == {"arm=C": "too_few_patients", "arm=C:sex=M": "too_few_patients"}


@pytest.mark.parametrize("covariate", [SEX, {"column": "sex"}])
@pytest.mark.parametrize(("events", "declined"), [(0, False), (1, True), (2, True), (3, False), (28, True)])
def test_a_small_cell_is_declined_with_only_categorical_covariates(covariate, events, declined):
    y = np.append(np.arange(30) < events, np.arange(50) < 20).astype(float)
    sample = Sample(np.repeat([1.0, 0.0], [30, 50])[:, None], y)
    if declined:
        assert refusal(study(covariate), sample) == "small_cell"
    else:
        assert release(study(covariate), sample).n == 80


def test_separation_and_duplicates_have_their_own_reasons():
    sample = arms(40, 40, 40)
    sample.y[80:] = 0
    assert release(study(AGE, ARM, estimator="ml"), sample).omitted == {"arm=C": "separation"}
    assert release(study(AGE, ARM), sample).omitted == {}
    ages = Sample(sample.x[:, [0, 0]], 1.0 * (sample.x[:, 0] > 60))
    assert refusal(study(AGE, {"column": "years"}), ages) == "collinear"
    assert refusal(study(AGE, estimator="ml"), replace(ages, x=ages.x[:, :1])) == "separation"


@pytest.mark.parametrize(
    "change",
    [
        {"terms": ("age", "arm=B", "arm=B")},
        {"omitted": {"other": "separation"}},
        {"coef": (0.0,)},
        {"cov": ((1.0,), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))},
        {"cov": np.zeros((3, 3)).tolist()},
        {"cov": np.ones((3, 3)).tolist()},
        {"cov": np.triu(np.ones((3, 3))).tolist()},
        {"coef": (1e300, 0.0, 0.0)},
        {"n": 0},
        {"events": 0},
    ],
)
def test_an_unusable_summary_is_refused_by_name(change):
    model = study(AGE, ARM)
    summary = release(model, arms(40, 40, 40))
    check(model, summary)
    with pytest.raises(InputError, match="site"):
        check(model, summary.model_validate(summary.model_dump() | change))


def test_terms_match_by_name():
    model = study(AGE, ARM)
    summary = release(model, arms(40, 40, 40))
    backwards = {
        "terms": summary.terms[::-1],
        "coef": summary.coef[::-1],
        "cov": np.flip(summary.cov).tolist(),
    }
    answers = {"a": Reply(summary=summary), "b": Reply(summary=summary.model_copy(update=backwards))}
    evidence = combination.gather(model.analyses[0], ["a", "b"], answers)
    assert_allclose(*evidence.estimates)
    assert_allclose(*evidence.covariances)


def test_only_absences_that_follow_from_margins_leave_the_count():
    samples = {f"site {seed}": arms(60, 60, 60, seed) for seed in range(6)}
    samples |= {"tiny": arms(3, 3, 3), "no C": arms(60, 60, 0), "silent": None, "separated": arms(60, 60, 60)}
    samples["separated"].y[120:] = 0
    conclusion, _ = run_in_memory(study(AGE, ARM, estimator="ml"), samples, seed=0, exact=True)
    counts = [(t.counts.contributing, t.counts.ineligible, t.counts.missing) for t in conclusion.targets]
    assert counts == [(8, 1, 1), (8, 1, 1), (6, 2, 2)]


def test_a_study_that_nobody_answers_concludes():
    conclusion, _ = run_in_memory(study(AGE, ARM), dict.fromkeys("abc"), seed=0)
    assert {target.status for target in conclusion.targets} == {"too_few_sites"}


@pytest.mark.parametrize("n", [300, 9000])
@pytest.mark.parametrize(("untreated", "withheld"), [(1, True), (4, True), (5, False)])
def test_terms_that_together_single_out_a_few_patients_are_withheld(n, untreated, withheld):
    rng, row = np.random.default_rng(n), np.arange(n)
    x = np.column_stack([rng.lognormal(0, 2, n), row < 100, (row < 100) & (row >= untreated)])
    spec = study(AGE, {"column": "diabetes"}, {"column": "treated"}, family="gaussian")
    omitted = release(spec, Sample(x, rng.normal(size=n))).omitted
    assert omitted == (dict.fromkeys(["diabetes", "treated"], "too_few_patients") if withheld else {})


@pytest.mark.parametrize("family", ["logistic", "cox", "poisson", "gaussian"])
def test_a_site_weighs_what_it_knows_of_each_target(family):
    samples = {
        "even": arms(200, 200, 200),
        "few in C": arms(295, 295, 10, 1),
        "few in B": arms(295, 10, 295, 2),
    }
    conclusion, _ = run_in_memory(study(AGE, ARM, family=family), samples, seed=0, exact=True)
    age, b, c = ({site.name: site.weight for site in target.sites} for target in conclusion.targets)
    assert max(age.values()) < 0.4
    assert b["few in B"] < 0.06 and c["few in C"] < 0.06 and min(b["few in C"], c["few in B"]) > 0.5
