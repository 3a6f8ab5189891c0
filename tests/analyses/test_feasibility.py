import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from typer.testing import CliRunner

from rifl.cli.main import app
from rifl.errors import InputError
from rifl.study.drafts import feasibility_of
from rifl.study.study import Study
from rifl_agent.release.drafting import Drafter
from rifl_agent.storage.config import Config
from rifl_agent.storage.policy import Policy
from rifl_agent.storage.source import Source
from rifl_agent.sync import history
from tests.harness import MODEL, patients, study

RULE = '[[policy.approve]]\nanalyses = ["feasibility", "regression"]\n'
RANGED = MODEL | {"covariates": [MODEL["covariates"][0], {"column": "age", "range": [18, 110]}]}
TABLE = patients(1)
GAPPY = TABLE.with_columns(age=pl.when(pl.col("id") % 4 > 0).then("age"))


@pytest.fixture
def ask(tmp_path):
    def ask(table, *, exact=True, secret=b"secret", **fields):
        table.write_csv(path := tmp_path / "site.csv")
        config = Config(datasets={"default": Source(path=path)}, policy=Policy(exact=exact))
        asked = feasibility_of(study(**{"model": RANGED} | fields))
        return Drafter(asked, "here", config, Path(), secret).drafts()[0].reply.summary

    return ask


def spoilt(column, value, rows=1):
    cell = pl.when(pl.int_range(pl.len()) < rows).then(pl.lit(value))
    return TABLE.with_columns(cell.otherwise(pl.col(column).cast(str)).alias(column))


def test_exact_counts_are_the_tables(ask):
    found = ask(GAPPY, include=[{"column": "age", "min": 60}])
    complete = GAPPY.filter(pl.col("age") >= 60)
    assert (found.n, found.complete, found.events) == (
        len(complete) + 100,
        len(complete),
        complete["died"].sum(),
    )
    assert found.compared == tuple((complete["drug"] == level).sum() for level in ("no", "yes"))
    assert [column.missing for column in found.columns.values()] == [0, 100, 0]


@pytest.mark.parametrize(
    ("table", "verdicts"),
    [
        (TABLE.drop("age"), {"age": "absent"}),
        (TABLE.select("id"), dict.fromkeys(["drug", "age", "died"], "absent")),
        (spoilt("age", "old"), {"age": "unreadable"}),
        (spoilt("age", "5", 100), {"age": "values"}),
        (spoilt("drug", "maybe").drop("died"), {"drug": "codes", "died": "absent"}),
    ],
)
def test_a_column_that_does_not_fit_stops_no_other(ask, table, verdicts):
    found = ask(table)
    assert {name: c.verdict for name, c in found.columns.items() if c.verdict != "fits"} == verdicts
    assert (found.events is None) == ("died" in verdicts)
    assert (found.n is None) == (len(verdicts) == 3)


@pytest.mark.parametrize("patients", [0, 1])
def test_a_criterion_that_is_coded_otherwise_shows_but_its_one_patient_does_not(ask, patients):
    table = TABLE.with_columns(stroke=pl.Series(["Y"] * patients + ["ja"] * (400 - patients)))
    found = ask(table, exact=False, include=[{"column": "stroke", "one_of": ["Y"]}])
    assert (found.columns["stroke"].verdict, found.n) == ("codes", None)


def test_a_verdict_is_the_same_in_every_cohort_and_small_ones_get_no_count(ask):
    table = spoilt("drug", "maybe")
    few, many = (
        ask(table, exact=False, include=[{"column": "id", **bound}])
        for bound in ({"max": 70_000_003}, {"min": 70_000_004})
    )
    assert few.columns["drug"].verdict == many.columns["drug"].verdict == "codes"
    assert (few.n, few.columns["age"].missing) == (None, None) and many.n > 380


def test_counts_are_unbiased_and_noisy_and_a_new_name_gains_nothing(ask):
    exact = ask(GAPPY)
    noisy = [ask(GAPPY, exact=False, secret=bytes([key])) for key in range(60)]
    for count in (
        lambda s: s.n,
        lambda s: s.complete,
        lambda s: s.events,
        lambda s: s.columns["age"].missing,
        lambda s: s.compared[1],
    ):
        errors = np.array([count(one) - count(exact) for one in noisy])
        assert abs(errors.mean()) < 1 and errors.std() > 1.5
    renamed = RANGED | {
        "covariates": [RANGED["covariates"][0], {"column": "AGE", "range": [18, 110], "scale": 2}]
    }
    again = ask(GAPPY, exact=False, secret=bytes([0]), model=renamed)
    assert [*again.columns.values(), again.events] == [*noisy[0].columns.values(), noisy[0].events]


def test_a_draft_is_asked_about_once_with_its_subgroups():
    sex = {"column": "sex", "levels": ["F", "M"]}
    draft = study(
        majority={"undecided": True},
        targets=["drug=yes"],
        analyses=[{"name": "Main", "subgroups": [sex]}, {"name": "Same", "majority": {}}],
    )
    asked = feasibility_of(draft)
    asked.require_decided()
    assert [analysis.name for analysis in asked.analyses] == ["Main", "Other columns"]
    assert Study.parse(asked.to_bytes(), "") == asked
    with pytest.raises(InputError, match="a study of its own"):
        study(analyses=[{"name": "Main"}, {"name": "Check", "analysis": "feasibility"}])


def test_confounders_and_auxiliary_columns_are_asked_about():
    steps = {
        "propensity": {"treatment": "drug", "covariates": [{"column": "nodes"}]},
        "missing": {"auxiliary": [{"column": "weight"}]},
    }
    asked = feasibility_of(study(model=MODEL | steps, targets=["drug=yes"]))
    assert [[c.column for c in one.model.covariates] for one in asked.analyses] == [
        ["drug", "age", "nodes"],
        ["weight"],
    ]


def test_the_analyst_gets_sites_by_columns_and_a_forecast_that_the_study_bears_out(hospitals, tmp_path):
    for seed in range(3):
        hospitals.add(RULE, table=patients(seed, n=900))
    faulty = hospitals.add(RULE, table=spoilt("drug", "CANARY").rename({"age": "CANARY age"}))
    names = [site.folder.name for site in hospitals.sites]
    created = hospitals.client.create_study(feasibility_of(study(names)))
    hospitals.run()
    result = hospitals.client.wait(created.id, timeout=100)
    assert "CANARY" not in result.model_dump_json()
    text = " ".join(result.summary().split())
    assert f"{names[3]} codes absent" in text and "As the data stand: 3 sites" in text
    assert "Once mended: 4 sites" in result.to_html()
    hospitals.run()
    assert [*history.result(faulty, None).findings.analyses[0].by_site] == names[3:]

    (saved := tmp_path / "feasibility.json").write_text(result.model_dump_json())
    planned = json.loads(CliRunner().invoke(app, ["plan", str(saved), "--json"]).stdout)
    real = hospitals.client.create_study(study(names[:3], targets=["drug=yes"]))
    hospitals.run()
    errors = np.array([site.se for site in hospitals.client.wait(real.id, timeout=100).targets[0].sites])
    assert planned["pooled_se"] == pytest.approx((errors**-2).sum() ** -0.5, rel=0.1)
