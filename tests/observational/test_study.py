import json

import pytest
from typer.testing import CliRunner

from rifl.cli.main import app
from rifl.errors import InputError
from rifl.study.features import FEATURES, required
from rifl.study.study import Study
from rifl_agent.storage.policy import Policy
from tests.disclosure.analyst import flag, model
from tests.observational.hospitals import QUICK, STAGE, hospital, imputed, propensity, reply, weighted
from tests.paper.offline import drafts, study_of

AUXILIARY = {"auxiliary": [{"column": "earlier", "knots": [-1, 0, 1]}]}


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"model": imputed(missing="mice")}, 'write "drop" or "impute"'),
        ({"model": imputed(missing={"imputations": 1})}, "missing.imputations"),
        ({"model": imputed(missing={"auxiliary": [{"column": "died"}]})}, "already in `outcome`"),
        (
            {
                "model": imputed(
                    flag("drug"),
                    *(f"x{j}" for j in range(150)),
                    propensity=propensity(*(f"z{j}" for j in range(900))),
                )
            },
            "up to 1,000 terms",
        ),
        (
            {"model": imputed(*(f"x{j}" for j in range(41)), missing={"imputations": 100, "sweeps": 50})},
            "lower one",
        ),
        ({"model": model("age", propensity=propensity())}, "list 'drug' in the model's `covariates`"),
        ({"model": model(STAGE, propensity=propensity("age") | {"treatment": "stage"})}, "two `levels`"),
        ({"model": model(flag("drug"), propensity={"treatment": "drug"})}, "list the confounders"),
        ({"model": weighted("age", "drug")}, "is the treatment"),
        ({"model": weighted("age", "died")}, "already in `outcome`"),
        ({"model": weighted("age", "age")}, "propensity: .*appears twice"),
        ({"model": weighted(interactions=[["age", "sex"]])}, "propensity: .*'sex' is not a covariate"),
        ({"model": weighted() | {"variance": "model"}}, "remove `variance`"),
        ({"model": weighted(), "analysis": "risk", "arm": STAGE}, "weights compare the levels of 'drug'"),
        ({"model": imputed(), "analysis": "highdim"}, "remove `model.missing`.*highdim"),
        ({"model": imputed(family="gaussian"), "analysis": "maximin"}, "remove `model.missing`.*maximin"),
        (
            {
                "model": model(flag("drug"), "age", propensity=propensity()),
                "analysis": {"kind": "tate", "target_site": "A", "treatment": "drug"},
            },
            "remove `model.propensity`.*tate",
        ),
    ],
)
def test_a_wrong_step_is_refused_in_words(fields, words):
    with pytest.raises(InputError, match=words):
        study_of(**fields)


def test_steps_are_features_and_survive_being_sent():
    study = study_of(model=weighted() | {"missing": AUXILIARY})
    assert {"imputation", "propensity", "spline"} <= required(study) <= FEATURES
    assert not {"imputation", "propensity"} & required(study_of(model=model("age")))
    assert Study.parse(study.model_dump_json(exclude_defaults=True), "The study") == study


def test_a_policys_columns_cover_those_that_only_a_step_reads():
    study = study_of(model=weighted("age") | {"missing": AUXILIARY})
    (objection,) = Policy(columns=("drug", "died")).objections(study, "here")
    assert objection == "`columns` does not list age and earlier"


def test_a_step_cannot_read_the_identifier():
    table = hospital(1) | {"id": range(400)}
    for asked in (weighted("id"), imputed(missing={"auxiliary": [{"column": "id"}]})):
        assert reply(asked, table, identifier="id").refusal == "not_permitted"


def test_analyses_and_subgroups_inherit_the_steps_or_drop_them():
    analyses = [
        {"name": "Main", "subgroups": [{"column": "age", "cuts": [65]}, STAGE], "targets": ["drug=1"]},
        {"name": "Crude", "model": {"missing": "drop", "propensity": False}},
        {"name": "Table 1", "analysis": "description"},
    ]
    found = drafts(study_of(model=weighted() | {"missing": QUICK}, analyses=analyses), hospital(2, 1200))
    assert [draft.reply.refusal for draft in found] == [None] * 8
    assert [bool(draft.reply.steps) for draft in found] == [True, False, False] + [True] * 5
    assert "stage=1" in found[3].reply.steps.balance and "stage=1" not in found[5].reply.steps.balance


def test_a_long_imputation_shows_its_progress(monkeypatch, caplog):
    monkeypatch.setattr("rifl_agent.data.cohort.LOG_SECONDS", 0)
    with caplog.at_level("INFO"):
        reply(imputed(), hospital(3))
    assert caplog.messages[-1] == "Imputing: 4 of 5 done."


def simulate(*options):
    quick = ["--sites", "3", "--agreeing", "3", "--replications", "2", "--workers", "1", "--json"]
    return CliRunner().invoke(app, ["simulate", *quick, *options])


def test_a_consortium_with_confounding_and_gaps_can_be_planned():
    options = "--weights", "ate", "--missing", "0.3", "--patients", "2000"
    imputing, dropping = (json.loads(simulate(*options, *more).stdout) for more in ([], ["--complete-cases"]))
    assert [found["cells"][0]["methods"][0]["coverage"] for found in (imputing, dropping)] == [1, 0]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        (["--complete-cases"], "--missing 0.2"),
        (["--missing", "0.2", "--terms", "1"], "need adjusters"),
        (["--weights", "ate", "--scatter", "0.1"], "no scatter"),
        (["--weights", "ate", "--analysis", "tate"], "leave out --"),
    ],
)
def test_a_plan_that_cannot_be_simulated_says_why(options, words):
    done = simulate(*options)
    assert done.exit_code and words in done.output + str(done.exception)
