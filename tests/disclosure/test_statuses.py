"""A code, or a blank in an answer, must be the same with and without one or two telling patients."""

import numpy as np
import pytest

from tests.disclosure.analyst import SURVIVAL, described, flag, hospital, model, status

SEEDS = range(15)
DRUG = {"targets": ["drug=1"]}


def statuses(analyst, tables, model, **fields):
    return [status(answer) for answer in analyst.ask(tables, model, **fields)]


def test_a_code_does_not_show_whether_an_adjusters_one_patient_died(analyst):
    twins = flag("drug"), flag("drug") | {"name": "again"}
    asked = model(*twins, flag("transplant"), family="cox", outcome=SURVIVAL, estimator="ml")
    lived, died = ([hospital(seed, transplant=1, days=30, died=died) for seed in SEEDS] for died in (0, 1))
    assert statuses(analyst, lived, asked, **DRUG) == statuses(analyst, died, asked, **DRUG)


def test_a_number_that_is_constant_in_a_subgroup_does_not_show_where_its_exception_is(analyst):
    tables = [hospital(seed, transplant=1, male=1) for seed in SEEDS]
    asked, sexes = model(flag("drug"), "transplant"), ([{"column": "male", "one_of": [s]}] for s in "01")
    women, men = (statuses(analyst, tables, asked, include=sex, **DRUG) for sex in sexes)
    assert women == men


def test_a_number_that_the_hospital_did_not_measure_still_stops_the_fit(analyst):
    (answer,) = analyst.ask([hospital(0, lactate=0)], model(flag("drug"), "lactate"), **DRUG)
    assert answer["reason"] == "constant_covariate"


def test_a_code_does_not_count_the_few_who_have_an_outcome(analyst):
    tables = [hospital(0, transfused=0) for _ in range(3)]
    tables[1]["transfused"][0], tables[2]["transfused"][:2] = 500, (500, 250)
    asked = model(flag("drug"), family="gaussian", outcome={"column": "transfused"})
    assert [answer["reason"] for answer in analyst.ask(tables, asked)] == ["too_few_events"] * 3


@pytest.mark.parametrize("gain", [0, 12])
def test_an_outcome_that_a_covariate_gives_for_all_but_one_is_declined(analyst, gain):
    tables = [hospital(seed, later=gain) for seed in SEEDS]
    tables = [table | {"later": table["later"] + table["pressure"]} for table in tables]
    asked = model(flag("drug"), "pressure", family="gaussian", outcome={"column": "later"})
    assert {answer.get("reason") for answer in analyst.ask(tables, asked, **DRUG)} == {"dominated"}


@pytest.mark.parametrize("exceptions", [0, 1])
def test_an_exposure_that_the_strata_give_for_all_but_one_is_withheld(analyst, exceptions):
    tables = [hospital(seed, diabetes=1, days=30, died=seed % 2) for seed in SEEDS]
    tables = [table | {"drug": np.append(1 - exceptions, table["diabetes"][1:])} for table in tables]
    asked = model(flag("drug"), "age", family="cox", outcome=SURVIVAL, strata="diabetes")
    assert {answer.get("reason") for answer in analyst.ask(tables, asked, **DRUG)} == {"rare_terms"}


@pytest.mark.parametrize("at_risk", [0, 1])
def test_an_exposure_with_one_patient_at_risk_is_withheld(analyst, at_risk):
    tables = [hospital(seed) for seed in SEEDS]
    for seed, table in enumerate(tables):
        left = table["drug"] == 1
        table["days"][left], table["died"][left] = 0.5, 0
        table["days"][left.argmax()], table["died"][left.argmax()] = 0.5 + 30 * at_risk, at_risk * seed % 2
    asked = model(flag("drug"), "age", family="cox", outcome=SURVIVAL)
    assert {answer.get("reason") for answer in analyst.ask(tables, asked, **DRUG)} == {"rare_terms"}


@pytest.mark.parametrize("family", ["logistic", "risk_ratio", "poisson", "gaussian"])
def test_an_exposure_that_one_patients_weight_decides_is_withheld(analyst, family):
    tables = [hospital(seed, drug=1) for seed in SEEDS]
    tables = [table | {"weight": np.append(1, np.where(table["drug"], 1e-4, 1)[1:])} for table in tables]
    answers = analyst.ask(tables, model(flag("drug"), "age", family=family, weights="weight"), **DRUG)
    assert {answer.get("reason") for answer in answers} == {"rare_terms"}


def test_a_missing_test_of_hazards_does_not_show_one_death_on_another_day(analyst):
    def tables(day):
        made = [hospital(seed, died=1) for seed in SEEDS]
        return [t | {"days": np.append(day, np.where(t["died"], 1, 30)[1:])} for t in made]

    asked = model(flag("drug"), "age", family="cox", outcome=SURVIVAL)
    assert statuses(analyst, tables(1), asked, **DRUG) == statuses(analyst, tables(2), asked, **DRUG)


def test_units_cannot_measure_the_exact_variance_against_the_least_that_is_usable(analyst):
    def scaled(scale):
        covariates = {"column": "age", "scale": 1e-15}, {"column": "pressure", "scale": scale}
        return model(*covariates, interactions=[["age", "pressure"]])

    targets = {"targets": ["age:pressure"]}
    (plain,) = analyst.ask([hospital(0)], scaled(1), **targets)
    edge = 1e-30 / plain["cov"][0][0] ** 0.5
    below, above = analyst.ask_each(hospital(0), [scaled(edge * by) for by in (0.9999, 1.0001)], **targets)
    assert (below["status"], above["status"]) == ("declined", "ok")


def test_a_study_cannot_pass_off_one_patients_days_as_patients(analyst):
    analyst.configure('identifier = "id"')
    rows = np.arange(2400)
    table = hospital(0, n=2400) | {"id": rows // 40, "day": rows % 40, "age": 40 + rows // 40}
    daily = model("days", family="gaussian", outcome={"column": "pressure"}, patient="day")
    (answer,) = analyst.ask([table], daily, include=[{"column": "age", "min": 99}])
    assert answer.get("reason") == "too_few_patients"


def test_an_offset_that_could_stop_the_fit_gets_one_code_whoever_died(analyst):
    lived, died = ([hospital(seed, shift=-2000, days=70, died=died) for seed in SEEDS] for died in (0, 1))
    asked = model(flag("drug"), "age", family="cox", outcome=SURVIVAL, offset={"column": "shift"})
    assert statuses(analyst, lived, asked) == statuses(analyst, died, asked)


@pytest.mark.parametrize("family", ["logistic", "poisson"])
def test_a_separated_adjuster_does_not_make_the_agent_fail(analyst, family):
    tables = [hospital(seed, n=100, transplant=1, died=0) for seed in range(40)]
    asked = model(flag("drug"), "age", flag("transplant"), family=family, estimator="ml", variance="robust")
    assert {answer.get("reason") for answer in analyst.ask(tables, asked, **DRUG)} == {None}


@pytest.mark.parametrize("pressure", [320, 2000])
def test_table_one_does_not_show_which_subgroup_holds_an_outlier(analyst, pressure):
    analyst.configure("accept.far_values = true")
    tables, spreads = [hospital(seed, pressure=pressure, male=1) for seed in range(40)], []
    for table in tables:
        table["pressure"][1] = np.nan
    for sex in "01":
        include = [{"column": "male", "one_of": [sex]}]
        answers = analyst.ask(tables, model(flag("drug"), "pressure"), include=include, **DRUG)
        spreads.append([described(answer, "pressure")["sd"] or 0 for answer in answers])
    assert any(spreads[0]) == (pressure == 320)  # the other outlier is most of the column's variance
    assert 0.2 < np.less.outer(*spreads).mean() + np.equal.outer(*spreads).mean() / 2 < 0.8
    assert np.std(spreads[1]) <= 2 * np.std(spreads[0])
